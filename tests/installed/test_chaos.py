"""A short run of `make chaos`, and proof that its verdicts can fail."""

from lambdag.model.pods.eviction_mark import CONDITION
from lambdag.sandbox.manifests import node, pod
from tests import gpus
from tests.chaos import evictions, load, moves, verdicts
from tests.chaos.run import run
from tests.cluster.departures import Departure, broken_budgets
from tests.device_manifests import claim

FAULTS = [
    "drop_the_reply_to_a_binding",
    "miss_pod_deletions",
    "kill_the_leader_after_a_claim_write",
    "deliver_a_binding_late",
    "pause_the_leader_past_the_lease",
    "kill_the_leader_in_an_eviction",
    "restart_the_api_server",
    "rotate_the_token",
    "drop_the_reply_to_a_claim_write",
    "miss_claim_deletions",
]


def test_nothing_breaks_under_faults(cluster, proxy, audit_log):
    problems, counts = run(cluster, proxy, FAULTS, seed=0)
    assert problems == []
    assert counts["Faults that left a gang half evicted"] == 1
    assert counts[moves.AUTOMATIC] and counts[moves.APPLIED]
    assert len(audit_log.bindings()) > 30
    assert audit_log.overlaps() == []


def test_each_broken_promise_is_found():
    def state(*pods, claims=(), stand_ins=()):
        nodes, slices = (
            [each for each in load.cluster_objects() if each["kind"] == kind][:1]
            for kind in ("Node", "ResourceSlice")
        )
        for each in pods:
            each["metadata"] |= {"uid": each["metadata"]["name"], "resourceVersion": "1"}
            each.setdefault("status", {})
        return verdicts.State(nodes, list(pods), slices, list(claims), list(stand_ins))

    def member(name, cores, **spec):
        metadata = {"labels": {verdicts.GANG: "g"}, "annotations": {verdicts.GANG_SIZE: "2"}}
        return load.plain(name, cores, False, metadata, **spec)

    half, taken = load.plain("half", 4, nodeName="n0"), gpus.allocated(claim("c"), "n0", "gpu-0")
    assert state(half, load.plain("more", 5, nodeName="n0")).overcommitments()
    collided = state(
        half, load.plain("theirs", 5, nodeName="n0", schedulerName="default-scheduler")
    )
    assert collided.collisions() and not collided.overcommitments()
    assert state(claims=[taken, taken]).overcommitments()
    assert state(half, load.plain("large", 5), member("a", 3), member("b", 3)).loose_ends() == []
    for broken, words in [
        (state(half, load.plain("small", 4, has_gpu=True)), "small fits"),
        (state(half, member("a", 2), member("b", 2)), "g fits"),
        (state(member("a", 5, nodeName="n0"), member("b", 5)), "1 of 2 bound"),
        (state(claims=[taken]), "allocated to nobody"),
        (state(half, load.plain("urgent", 8, priority=1)), "urgent fits"),
        (state(half, member("a", 4), member("b", 4, priority=1)), "g fits"),
        (state(half, load.plain("p", 8) | {"status": {"nominatedNodeName": "n0"}}), "not bound"),
        (state(half | {"status": {"conditions": [{"type": CONDITION}]}}), "still marked"),
        (state(stand_ins=[half]), "left over"),
    ]:
        (problem,) = broken.loose_ends()
        assert words in problem


def test_each_broken_promise_about_moves_is_found():
    def replica(name, ready="True", **metadata):
        metadata |= {"uid": name, "labels": {"app": "web"}}
        status = {"conditions": [{"type": "Ready", "status": ready}]}
        return pod(name, {}, metadata, nodeName="a") | {"status": status}

    def problems(*pods, tainted=(), **progress):
        nodes = [node(name, {}, taints=[{"key": "k"}] * (name in tainted)) for name in "ab"]
        return verdicts.left_by_moves(nodes, pods, progress, {"web": 1})

    web, held = replica("web"), pod("stand-in", {}) | {"status": {"nominatedNodeName": "b"}}
    assert problems(web, tainted="b", freed=["b"], phase="Succeeded") == []
    for (problem,), words in [
        (problems(web, phase="Running"), "still runs"),
        (problems(web, tainted="b"), "b is still tainted"),
        (problems(web, tainted="a", freed=["a"]), "a is still tainted"),
        (problems(web, held), "still holds room"),
        (problems(web, replica("old", deletionTimestamp="now")), "still terminating"),
        (problems(replica("web", ready="False")), "0 of 1 replicas"),
    ]:
        assert words in problem

    evicted = Departure("web-1", "web", was_evicted=True, ready_siblings=2)
    assert verdicts.wrong_moves([evicted], {"web-1"}) + broken_budgets([evicted], {"web": 3}) == []
    assert verdicts.wrong_moves([evicted], {"web-2"})
    assert verdicts.wrong_moves([evicted._replace(was_evicted=False)], {"web-1"})
    assert broken_budgets([evicted], {"web": 4})


def test_a_half_evicted_gang_is_found_behind_its_replacements():
    def member(uid):
        return load.plain(uid, 1, False, {"uid": uid, "labels": {load.JOB: "g"}}, nodeName="n0")

    pods = [member("a"), member("b")]
    ledger = evictions.Ledger(lambda **_: pods)
    ledger.note_deletion("a")
    assert not ledger.half_evicted()
    pods[0] = member("replacement")
    assert [each.job for each in ledger.half_evicted()] == ["g"]
    del pods[1]
    assert not ledger.half_evicted()


def test_wrong_and_endless_evictions_are_found():
    jobs = {"high": load.Job(1, 1), "low": load.Job(0, 1), "gang": load.Job(0, 4, is_gang=True)}

    def problems(*victims):
        by = {"reason": "Preempted", "related": {"name": "high", "uid": "1"}}
        events = [by | {"regarding": {"name": name}} for name in victims]
        return " ".join(evictions.wrong_victims(events, jobs))

    assert not problems("low", *(f"gang-{number}" for number in range(4)))
    assert "priority is no lower" in problems("high-2")
    assert "evicted 4 pods or gangs" in problems(*(f"low-{number}" for number in range(4)))
