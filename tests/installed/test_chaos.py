"""A short run of `make chaos`, and proof that its verdicts can fail."""

from lambdag.model.pods.eviction_mark import CONDITION
from tests import gpus
from tests.chaos import evictions, load, verdicts
from tests.chaos.run import run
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
    assert len(audit_log.bindings()) > 30
    assert audit_log.overlaps() == []


def test_each_broken_promise_is_found():
    def state(*pods, claims=(), stand_ins=()):
        nodes, slices = (
            [each for each in load.cluster_objects() if each["kind"] == kind][:1]
            for kind in ("Node", "ResourceSlice")
        )
        for pod in pods:
            pod["metadata"] |= {"uid": pod["metadata"]["name"], "resourceVersion": "1"}
            pod.setdefault("status", {})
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
