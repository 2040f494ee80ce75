"""A short run of `make chaos`, and proof that its verdicts can fail."""

from tests import gpus
from tests.chaos import load, verdicts
from tests.chaos.run import run
from tests.device_manifests import claim

FAULTS = [
    "drop_the_reply_to_a_binding",
    "miss_pod_deletions",
    "kill_the_leader_after_a_claim_write",
    "deliver_a_binding_late",
    "throttle_writes",
    "pause_the_leader_past_the_lease",
    "restart_the_api_server",
    "rotate_the_token",
    "drop_the_reply_to_a_claim_write",
    "miss_claim_deletions",
]


def test_nothing_breaks_under_faults(cluster, proxy, audit_log):
    assert run(cluster, proxy, FAULTS, seed=0) == []
    assert len(audit_log.bindings()) > 30
    assert audit_log.overlaps() == []


def test_each_broken_promise_is_found():
    def state(*pods, claims=()):
        nodes, slices = (
            [each for each in load.cluster_objects() if each["kind"] == kind][:1]
            for kind in ("Node", "ResourceSlice")
        )
        for pod in pods:
            pod["metadata"]["uid"], pod["status"] = pod["metadata"]["name"], {}
        return verdicts.State(nodes, list(pods), slices, list(claims))

    def member(name, cores, **spec):
        metadata = {"labels": {verdicts.GANG: "g"}, "annotations": {verdicts.GANG_SIZE: "2"}}
        return load.plain(name, cores, False, metadata, **spec)

    half, taken = load.plain("half", 4, nodeName="n0"), gpus.allocated(claim("c"), "n0", "gpu-0")
    assert state(half, load.plain("more", 5, nodeName="n0")).overcommitments()
    assert state(claims=[taken, taken]).overcommitments()
    assert state(half, load.plain("large", 5), member("a", 3), member("b", 3)).loose_ends() == []
    for broken, words in [
        (state(half, load.plain("small", 4, has_gpu=True)), "small fits"),
        (state(half, member("a", 2), member("b", 2)), "g fits"),
        (state(member("a", 5, nodeName="n0"), member("b", 5)), "1 of 2 bound"),
        (state(claims=[taken]), "allocated to nobody"),
    ]:
        (problem,) = broken.loose_ends()
        assert words in problem
