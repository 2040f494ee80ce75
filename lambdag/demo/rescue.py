"""Lets the pods in that kube-scheduler left waiting, with `lambdag rebalance` and `apply`."""

from collections.abc import Callable
from pathlib import Path

from lambdag.demo import workload
from lambdag.inputs.plan_file import load_plan
from lambdag.model.api.wire import Json
from lambdag.model.values.text import counted
from lambdag.sandbox.client import PODS, Client, collection_path
from lambdag.sandbox.control_plane import Sandbox
from lambdag.sandbox.processes import Program

# The demo's pods are seconds old.
SETTINGS = {"rebalance": {"minPodAgeSeconds": 0}}


def hand_to_controllers(sandbox: Sandbox, operator: Program, scheduler_name: str) -> None:
    """Has Deployments adopt the running pods, and make the waiting ones anew for lambdag."""
    client = sandbox.client
    client.request("DELETE", f"{PODS}?fieldSelector=spec.nodeName%3D")
    client.create_all(controllers := workload.controllers(scheduler_name))
    sandbox.start_kubelet()
    sandbox.start_controller_manager().wait_until(lambda: _is_at_rest(client, controllers[-1]))
    operator.wait_until(client.all_pods_decided)


def rebalance(sandbox: Sandbox, config_path: Path, say: Callable[[str], None]) -> int:
    """Returns how many running pods were evicted."""
    before, plan = _running(sandbox.client), sandbox.workspace.folder / "plan.yaml"
    say("Making a plan: lambdag rebalance --save plan.yaml")
    sandbox.run_lambdag("rebalance", f"--save={plan}", f"--config={config_path}")
    say(f"Making its {counted(len(load_plan(plan).moves), 'move')}: lambdag apply plan.yaml")
    sandbox.run_lambdag("apply", str(plan))
    return len(before - _running(sandbox.client))


def _is_at_rest(client: Client, any_budget: Json) -> bool:
    """Whether all pods exist, and each budget has counted the running ones as Ready."""
    statuses = [each["status"] for each in client.items(collection_path(any_budget))]
    expected, healthy = (
        sum(s[key] for s in statuses) for key in ("expectedPods", "currentHealthy")
    )
    return expected == len(client.items(PODS)) == workload.POD_COUNT and healthy == len(
        _running(client)
    )


def _running(client: Client) -> set[str]:
    return {pod["metadata"]["uid"] for pod in client.items(PODS, fieldSelector="spec.nodeName!=")}
