"""Runs the demo's workload under each scheduler in turn, on the same sandbox."""

from collections.abc import Callable
from pathlib import Path

from lambdag.config.config import Config
from lambdag.demo import workload
from lambdag.inputs.config_file import load_config
from lambdag.inputs.live.cluster import read_cluster
from lambdag.kube.client.credentials import find_target
from lambdag.offline import usage
from lambdag.offline.simulate import Outcome
from lambdag.sandbox.client import PODS
from lambdag.sandbox.control_plane import Sandbox, open_sandbox
from lambdag.sandbox.processes import Program


def compare(config_path: Path | None, say: Callable[[str], None]) -> dict[str, Outcome]:
    config = load_config(config_path)
    flags = [f"--config={config_path}"] if config_path else []
    say("Starting a sandbox: real etcd and kube-apiserver, on this machine only")
    with open_sandbox() as sandbox:
        sandbox.client.create_all(workload.nodes())
        contenders: list[tuple[str, str, Callable[[], Program]]] = [
            ("kube-scheduler", "default-scheduler", sandbox.start_kube_scheduler),
            ("lambdag", config.scheduler_name, lambda: sandbox.start_lambdag(*flags)[0]),
        ]
        results = {}
        for title, scheduler_name, start in contenders:
            pods = workload.pods(scheduler_name)
            say(f"Scheduling {len(pods)} pods with {title}")
            for pod in pods:
                sandbox.client.create(pod)
            program = start()
            program.wait_until(sandbox.client.all_pods_decided)
            program.kill()
            results[title] = _measure(sandbox, config)
            sandbox.client.delete_now(PODS)
        return results


def _measure(sandbox: Sandbox, config: Config) -> Outcome:
    snapshot = read_cluster(find_target(sandbox.kubeconfig, None))
    placed = sum(bool(pod.node_name) for pod in snapshot.pods)
    return Outcome(placed, len(snapshot.pods) - placed, 0, usage.measure(snapshot, config, {}))
