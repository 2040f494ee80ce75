"""The offline commands, on a job of which only the leader exists."""

from lambdag.sandbox.manifests import pod
from tests import jobs
from tests.audited import as_json
from tests.commands.test_rebalance import MOVABLE, replica
from tests.commands.test_simulate import simulate
from tests.helpers import GPU, lambdag
from tests.networks import LEAF, WHOLE, leaf_nodes
from tests.objects import manifest

# In a snapshot, no pod is made up for a controller.
HEADER = manifest("lambdag.io/v1", "Snapshot", "cluster", hasLocalVolumes=True)
NODES = [HEADER, *leaf_nodes("a", 1), *leaf_nodes("b", 2)]
JOB = jobs.job_set("x", jobs.entry("w", 1, 2), exclusive=LEAF)
JOB.owner["metadata"]["uid"] = "u"
LEADER = JOB.pods[0]
BOUND = LEADER | {"spec": LEADER["spec"] | {"nodeName": "b-0"}}


def test_the_leader_goes_where_its_followers_fit_and_they_are_not_shown(write):
    path = write([*NODES, JOB.owner, LEADER, pod("p", WHOLE), pod("q", WHOLE)])
    report = simulate(path)
    assert report["placements"] == {"default/x-w-0-0": "b-0", "default/p": "a-0"}
    assert list(report["unschedulable"]) == ["default/q"]
    text = lambdag("explain", "x-w-0-0", path).stdout
    assert "would go to b-0" in text
    assert "future" not in text


def test_rebalance_counts_a_leader_only_with_its_followers(write):
    report = as_json("rebalance", write([*NODES, JOB.owner, LEADER]))
    assert report["placements"] == {"default/x-w-0-0": "b-0"}
    report = as_json("rebalance", write([*NODES[:3], JOB.owner, LEADER]))
    assert "1 pod that its controller has yet to make" in report["blocked"]["default/x-w-0-0"]


def test_rebalance_leaves_held_room_alone(write):
    cluster = [*NODES, JOB.owner, BOUND, replica("web-0", {GPU: 1}, "a-0"), pod("p", WHOLE)]
    report = as_json("rebalance", write(cluster))
    assert (report["moves"], report["placements"]) == ([], {})
    cluster.remove(JOB.owner)
    assert list(as_json("rebalance", write(cluster))["placements"]) == ["default/p"]


def test_a_gang_with_stages_is_not_moved_as_a_whole(write):
    source = jobs.template({GPU: 1}, annotations=MOVABLE)
    nodes, moves = leaf_nodes("a", 2), []
    for in_order in (False, True):
        entries = (jobs.entry(name, 1, 1, source) for name in ("ps", "w"))
        job = jobs.job_set("x", *entries, in_order=in_order)
        pods = [
            each | {"spec": each["spec"] | {"nodeName": f"a-{number}"}}
            for number, each in enumerate(job.pods)
        ]
        report = as_json("rebalance", write([*nodes, job.owner, *pods, pod("p", WHOLE)]))
        moves.append(len(report["moves"]))
    assert moves == [2, 0]
    assert "makes its pods in stages" in report["blocked"]["default/p"]
