"""`lambdag capacity` on the sandbox."""

from lambdag.sandbox.manifests import node, pod
from tests.commands.capacity_checks import TYPE, report
from tests.helpers import lambdag


def test_the_live_answer_holds_on_a_snapshot(sandbox, cluster, tmp_path):
    waiting = (pod(f"web-{index}", {"cpu": 4}) for index in range(5))
    cluster.create(node("a", {"cpu": 8, "memory": "32Gi"}, {TYPE: "m"}), *waiting)
    login, dump, saved = f"--kubeconfig={sandbox.kubeconfig}", tmp_path / "dump", tmp_path / "new"
    found = report("capacity", login, "--save", saved)
    assert (found["add"], found["fitWithoutNewNodes"]) == ({"m": 2}, 2)
    assert not any(cluster.placements().values())
    assert lambdag("snapshot", login, "--file", dump).returncode == 0
    after = report("simulate", dump, saved)
    assert (after["placements"], after["unschedulable"]) == (found["placements"], {})
