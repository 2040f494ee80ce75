"""No gang stays half evicted: the planner and the evictor, against a fake API server."""

import asyncio
import copy
import json
from collections import Counter

import pytest

from lambdag.kube.client.api import ApiError, Backoff
from lambdag.kube.watch.kinds import read_pod
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.pods.eviction_mark import CONDITION, EvictionMark
from lambdag.model.workloads import succeeded
from lambdag.operator.writers.evictor import Evictor
from lambdag.operator.writers.fan_out import REQUESTS_PER_JOB
from lambdag.operator.writers.guard import WriteGuard
from lambdag.operator.writers.turns import Tenants
from lambdag.planner import actions, events, queries
from lambdag.sandbox.manifests import node, pod
from tests import gpus, jobs
from tests.device_manifests import claim
from tests.extended import BACKING
from tests.helpers import GPU
from tests.networks import gang, in_volcano_group, volcano_group
from tests.objects import owned_by, priority_class, workload
from tests.unit.gang_harness import Gangs, placed

EARLY, LATE = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"
ONE = {"cpu": 1}


class Killed(BaseException):
    pass


class World:
    """Pods that outlive the planner. `before` sees each request, and may raise."""

    def __init__(self, *manifests):
        self.others = [each for each in manifests if each["kind"] != "Pod"]
        self.pods, self.requests, self.before = {}, [], lambda method, name: None
        self.in_flight = self.most_in_flight = 0
        self.restart()
        self.create(*(each for each in manifests if each["kind"] == "Pod"))

    def create(self, *manifests, at=EARLY):
        for manifest in map(copy.deepcopy, manifests):
            manifest["metadata"]["creationTimestamp"] = at
            self.pods[manifest["metadata"]["name"]] = manifest
            self.harness.add(manifest)

    def delete(self, name):
        del self.pods[name]
        self.harness.delete(name).send(events.PendingPodGone(name))

    def restart(self):
        self.harness = Gangs(*self.others, *self.pods.values())
        guard = WriteGuard(
            self.harness.scheduler, lambda: asyncio.sleep(0), lambda _: asyncio.sleep(0)
        )
        self.evictor = Evictor(self, guard, Tenants(), self.harness.send, *[lambda _: None] * 2)

    def run(self, after=0):
        """Plans, and carries out the evictions."""
        jobs = {
            actions.MarkUnschedulable: self.evictor.preempt,
            actions.EvictStaleGang: self.evictor.evict_gang,
            actions.FinishEviction: self.evictor.finish,
            actions.CancelEviction: self.evictor.cancel,
        }

        async def carry_out():
            wanted = [a for a in self.harness.actions if getattr(a, "victims", type(a) in jobs)]
            await asyncio.gather(*(jobs[type(each)](each) for each in wanted))

        outcomes = self.harness.plan(after=after)
        asyncio.run(carry_out())
        return outcomes

    def run_until_killed(self, requests):
        """False if it needed no more requests than that."""
        limit = len(self.requests) + requests

        def kill(*_):
            if len(self.requests) >= limit:
                raise Killed

        self.before = kill
        try:
            self.run()
        except* Killed:
            limit = None
        self.before = lambda *_: None
        return limit is None

    def left_of(self, prefix):
        return sorted(name for name in self.pods if name.startswith(prefix))

    def marked(self):
        return [name for name, each in self.pods.items() if CONDITION in json.dumps(each)]

    async def get_if_present(self, path):
        found = self.pods.get(path.split("/")[6])
        return found and self._reply(found)

    async def request(self, method, path, body, params=None):
        if path.endswith("/resourceclaims"):
            assert params == {"dryRun": "All"}
            return self.before("TRY", "claim")
        name = path.split("/")[6]
        method = "TRY" if body.get("dryRun") else method
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await asyncio.sleep(0)
        self.in_flight -= 1
        self.before(method, name)
        self.requests.append((method, name))
        if (found := self.pods.get(name)) is None:
            raise ApiError("not found", 404)
        if method == "DELETE":
            self.delete(name)
        elif method == "PATCH" and found["spec"].get("nodeName"):
            (new,) = body["status"]["conditions"]
            old = found.get("status", {}).get("conditions", [])
            kept = [each for each in old if each["type"] != new["type"]]
            found["status"] = {"conditions": kept + [new] * ("$patch" not in new)}
            self.harness.send(events.BoundPodSeen(read_pod(self._reply(found))))
        return self._reply(found)

    def _reply(self, found):
        identity = {"uid": found["metadata"]["name"], "resourceVersion": "1"}
        return json.dumps(found | {"metadata": found["metadata"] | identity}).encode()


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(Backoff, "wait", lambda *_: asyncio.sleep(0))


def running(name, count, size=None, on="n"):
    return gang(name, count, size=size, requests=ONE, nodeName=on)


def contested(count=4, size=None):
    urgent = pod("urgent", {"cpu": count}, priority=1)
    return World(node("n", {"cpu": count, "pods": 9999}), *running("g", count, size), urgent)


def marked(manifests, first="gone", by="lambda-g"):
    mark = EvictionMark("PreemptionByScheduler", by, first, EARLY)
    condition = {"type": CONDITION, "reason": mark.reason, "message": mark.message}
    return [each | {"status": {"conditions": [condition]}} for each in manifests]


@pytest.mark.parametrize("preemptor_stays", [False, True])
def test_a_kill_at_any_request_leaves_the_gang_whole_or_gone(preemptor_stays):
    endings = Counter()
    while (world := contested()).run_until_killed(endings.total()):
        has_begun = len(world.left_of("g")) < 4
        if not preemptor_stays:
            world.delete("urgent")
        world.restart()
        world.run()
        world.run(after=10)
        assert len(world.left_of("g")) == (0 if has_begun or preemptor_stays else 4)
        assert not world.marked()
        endings[has_begun] += 1
    assert endings[True] >= 3 and endings[False] >= 8


def test_a_kill_in_a_release_leaves_no_member_bound():
    (*bound, waiting), endings = gang("g", 4, requests=ONE), Counter()
    for each in bound:
        each["spec"]["nodeName"] = "n"
    for each in (*bound, waiting):
        each["metadata"] |= owned_by("ReplicaSet", "g", uid="g")
    owner = workload("ReplicaSet", "g", waiting, replicas=4)
    while True:
        world = World(node("n", {"cpu": 3}), owner, *bound, waiting)
        world.run()
        world.harness.now += 121
        if not world.run_until_killed(endings.total()):
            break
        has_begun = len(world.left_of("g")) < 4
        world.restart()
        world.run()
        assert len(world.left_of("g")) == (1 if has_begun else 4) and not world.marked()
        endings[has_begun] += 1
    assert endings[True] and endings[False]


def test_errors_that_outlast_the_retries_only_delay_the_rest():
    world = contested()

    def fail(method, _):
        if method == "DELETE" and len(world.left_of("g")) < 4:
            raise ApiError("unavailable", 503)

    world.before = fail
    world.run()
    world.delete("urgent")
    world.run(after=10)
    assert len(world.left_of("g")) == 3
    world.before = lambda *_: None
    world.run(after=10)
    assert not world.pods


def test_nobody_is_deleted_if_the_preemptor_goes_while_the_marks_are_written():
    world = contested()
    world.before = lambda *_: world.marked() and "urgent" in world.pods and world.delete("urgent")
    world.run()
    assert len(world.marked()) == 4
    world.run()
    assert len(world.left_of("g")) == 4 and not world.marked()


def test_nobody_is_deleted_once_the_victims_have_gained_priority():
    group = volcano_group("g", 1, priorityClassName="high")
    member = pod("g-0", ONE, in_volcano_group("g"), nodeName="n")
    world = World(node("n", ONE), group, member, pod("urgent", ONE, priority=1))
    world.before = lambda *_: world.harness.having(priority_class("high", 5))
    world.run()
    assert ("TRY", "g-0") in world.requests and world.left_of("g") == ["g-0"]


def test_replacements_are_spared_and_do_not_save_the_rest():
    *old, new = running("g", 4)
    world = World(node("n", {"cpu": 4}), *marked(old))
    world.create(new, at=LATE)
    world.run()
    assert world.left_of("g") == ["g-3"]


def test_a_replacement_is_not_bound_beside_members_that_must_go():
    world = World(node("n", {"cpu": 4}), *marked(running("g", 3, size=4)))
    world.create(gang("g", 4, requests=ONE)[3], at=LATE)
    assert not placed(world.run())


def test_a_gang_that_has_only_lost_spares_goes_on():
    world = World(node("n", {"cpu": 4}), *marked(running("g", 3, size=3)))
    world.run()
    assert len(world.left_of("g")) == 3 and not world.marked()


def test_the_rest_of_a_job_goes_though_its_first_victim_was_a_whole_stage():
    job = jobs.mpi_job("g", 2, worker=jobs.template(ONE, nodeName="n"), is_launcher_last=True)
    world = World(node("n", {"cpu": 4}), job.owner, *marked(job.stages[0]))
    world.run()
    assert not world.left_of("g")


def test_a_first_victim_that_has_succeeded_was_not_evicted():
    done, *rest = running("g", 4, size=5)
    world = World(node("n", {"cpu": 4}), *marked(rest, first="g-0"))
    done["metadata"]["uid"] = "g-0"
    member = succeeded.member_from_wire(wire.decode(done, succeeded.WireSucceededPod))
    world.harness.send(events.ObjectSeen(catalog.SUCCEEDED_MEMBERS, member.key, member))
    world.run()
    assert len(world.left_of("g")) == 3 and not world.marked()


def test_marks_stay_while_the_informer_lags_behind_a_deletion():
    world = World(node("n", {"cpu": 4}), *marked(running("g", 4), first="g-0"))
    del world.pods["g-0"]
    world.run()
    assert len(world.marked()) == 3
    world.harness.delete("g-0")
    world.run()
    assert not world.pods


def test_a_mark_condemns_only_its_own_pod_and_only_for_its_scheduler():
    forged, *others = running("g", 3, size=4)
    theirs = marked(running("h", 2, size=4), by="another")
    world = World(node("n", {"cpu": 8}), *marked([forged]), *others, *theirs)
    world.run()
    assert sorted(world.pods) == ["g-1", "g-2", "h-0", "h-1"] and len(world.marked()) == 2


def test_a_preemptor_waits_for_the_rest_until_its_deletion_keeps_failing():
    nodes = node("n", {"cpu": 3}), node("m", {"cpu": 3})
    cheap = pod("cheap", {"cpu": 3}, nodeName="m", priority=-1)
    world = World(*nodes, *marked(running("g", 3, size=4)), cheap, pod("urgent", ONE, priority=1))

    def protect(method, name):
        if method in ("TRY", "DELETE") and name.startswith("g"):
            raise ApiError("protected", 403)

    world.before = protect
    assert "making room on n" in world.run()["urgent"]
    world.run(after=10)
    assert "cheap" in world.pods
    for _ in range(4):
        world.run(after=10)
    assert "cheap" not in world.pods


def test_spares_go_singly_and_a_subgroup_together():
    policy = {"name": "p", "matchLabelKeys": ["part"], "subGroupSize": 2}
    parts = {"a0": "a", "a1": "a", "b0": "b", "b1": "b", "x": None, "y": None}
    pods = [
        pod(name, ONE, in_volcano_group("g", **({"part": part} if part else {})), nodeName="n")
        for name, part in parts.items()
    ]
    scheduler = Gangs(
        node("n", ONE), volcano_group("g", 2, subGroupPolicy=[policy]), *pods
    ).scheduler

    def groups(*names):
        victims = [scheduler.cluster.placements[name].pod for name in names]
        found = queries.victim_groups(scheduler, victims, "")
        assert all((each.mark is None) == (len(each.pods) == 1) for each in found)
        return [[victim.name for victim in each.pods] for each in found]

    assert groups("x", "a0", "y", "a1") == [["x"], ["a0", "a1"], ["y"]]
    assert groups(*parts) == [list(parts)]


def test_a_large_eviction_is_linear_and_concurrent_and_holds_up_no_other():
    world = contested(300)
    world.harness.add(node("m", ONE))
    small = pod("small", ONE, priority=1, nodeSelector={"kubernetes.io/hostname": "m"})
    world.create(pod("low", ONE, nodeName="m"), small)
    world.run()
    assert sorted(world.pods) == ["small", "urgent"]
    assert Counter(Counter(n for _, n in world.requests if n.startswith("g")).values()) == {4: 300}
    assert REQUESTS_PER_JOB <= world.most_in_flight <= REQUESTS_PER_JOB + 1
    assert world.requests.index(("DELETE", "low")) < world.requests.index(("TRY", "g-150"))


@pytest.mark.parametrize("is_gang", [False, True])
@pytest.mark.parametrize("namespace", ["other", "default"])
def test_nobody_is_evicted_for_a_claim_that_admission_refuses(is_gang, namespace):
    """Unless the victim may be what uses up the quota."""
    held = gpus.allocated(claim("held"), "n", "gpu-0", "gpu-1", pod="resident")
    held["metadata"] |= {"namespace": namespace} | owned_by("Pod", "resident", "resident")
    resident = pod("resident", {GPU: 2}, {"namespace": namespace}, nodeName="n")
    resident["status"] = {"extendedResourceClaimStatus": {"resourceClaimName": "held"}}
    urgent = gang("g", 2, requests={GPU: 1}, priority=9)
    urgent = urgent if is_gang else [pod("g-0", {GPU: 2}, priority=9)]
    world = World(node("n", ONE), BACKING, gpus.gpus("n", 2), held, resident, *urgent)

    def refuse(_, name):
        if name == "claim":
            raise ApiError("exceeded quota", 403)

    world.before = refuse
    world.run()
    if namespace == "other":
        assert "exceeded quota" in world.run(after=10)["g-0"]
        assert "resident" in world.pods
        world.before = lambda *_: None
        world.run(after=10)
    assert "resident" not in world.pods
