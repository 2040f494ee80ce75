"""Runs the demo's workload under each scheduler in turn, and then rescues kube-scheduler's."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lambdag.config.config import Config
from lambdag.config.document import HEADER
from lambdag.config.profiles import KUBE_PACKING
from lambdag.demo import rescue, workload
from lambdag.inputs.config_file import load_config
from lambdag.inputs.files import documents
from lambdag.inputs.live.cluster import read_cluster
from lambdag.kube.client.credentials import find_target
from lambdag.model.api.wire import Json
from lambdag.model.pods.pod import KUBE_SCHEDULER
from lambdag.offline import usage
from lambdag.offline.simulate import Outcome
from lambdag.sandbox import manifests
from lambdag.sandbox.client import PODS
from lambdag.sandbox.control_plane import Sandbox, open_sandbox


class Comparison(NamedTuple):
    """What each scheduler made of the workload, and what moves made of kube-scheduler's result."""

    theirs: Outcome
    packed: Outcome  # By kube-scheduler too, but tuned to pack.
    ours: Outcome
    rescued: Outcome
    moves: int


def compare(
    config_path: Path | None, say: Callable[[str], None], compile_kernels: Callable[[], None]
) -> Comparison:
    config = load_config(config_path)
    (document,) = documents.read_documents(config_path) if config_path else [HEADER]
    say("Starting a sandbox: real etcd and kube-apiserver, on this machine only")
    with open_sandbox() as sandbox:
        client, own_config = sandbox.client, sandbox.workspace.folder / "config.json"
        own_config.write_text(json.dumps(document | rescue.SETTINGS))
        client.create_all(workload.nodes())

        def submit(title: str, scheduler_name: str) -> None:
            # The waiting pods go first, or they would be bound as the others leave.
            client.request("DELETE", f"{PODS}?fieldSelector=spec.nodeName%3D")
            client.delete_now(PODS)
            say(f"Scheduling {workload.POD_COUNT} pods with {title}")
            for pod in workload.pods(scheduler_name):
                client.create(pod)

        compile_kernels()  # Or the operator would, with only its log to show for the wait.
        submit("lambdag", config.scheduler_name)
        operator, _ = sandbox.start_lambdag(f"--config={own_config}")
        operator.wait_until(client.all_pods_decided)
        ours = _measure(sandbox, config)

        def under_kube_scheduler(title: str, profile: Json) -> Outcome:
            submit(title, KUBE_SCHEDULER)
            program = sandbox.start_kube_scheduler({"profiles": [profile]})
            program.wait_until(client.all_pods_decided)
            program.kill()
            return _measure(sandbox, config)

        packing = manifests.packing_profile(workload.GPU)
        packed = under_kube_scheduler(f"kube-scheduler tuned to pack ({KUBE_PACKING})", packing)
        theirs = under_kube_scheduler("kube-scheduler", {})

        say("Putting kube-scheduler's pods under Deployments and PodDisruptionBudgets")
        rescue.hand_to_controllers(sandbox, operator, config.scheduler_name)
        moves = rescue.rebalance(sandbox, own_config, say)
        return Comparison(theirs, packed, ours, _measure(sandbox, config), moves)


def _measure(sandbox: Sandbox, config: Config) -> Outcome:
    snapshot = read_cluster(find_target(sandbox.kubeconfig, None))
    placed = sum(bool(pod.node_name) for pod in snapshot.pods)
    return Outcome(placed, len(snapshot.pods) - placed, 0, usage.measure(snapshot, config, {}))
