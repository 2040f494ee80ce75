"""Seeded histories in which writes lag and fail, the informer lags, and the planner restarts."""

import itertools
import random
from collections import Counter, deque

import pytest
from msgspec.structs import replace

from lambdag.model import catalog
from lambdag.model.dra.claims import FINALIZER, Consumer
from lambdag.planner import actions, events
from tests import gpus
from tests.device_manifests import claim, resource_slice, want
from tests.unit.device_harness import Devices, claimant
from tests.unit.harness import node, seen

SLICES = [
    gpus.gpus("whole", 4, model="whole"),
    resource_slice("shared", [gpus.shared(name, 8, model="shared") for name in "ab"]),
    resource_slice("", [gpus.gpu("remote", model="remote")], "fabric", allNodes=True),
]
WANTS = [
    gpus.model("whole"),
    gpus.model("whole", count=2),
    gpus.model("remote"),
    *(gpus.model("shared", share={"memory": f"{size}Gi"}) for size in (2, 5)),
    [gpus.model("whole", count=3), want()],
]


class World:
    """`claims` and `pods` are the API server's. The planner hears of claims through `informer`."""

    def __init__(self, seed):
        self.chance, self.versions = random.Random(seed), itertools.count(1)
        self.claims, self.pods, self.counts = {}, {}, Counter()
        self.restart()

    def restart(self):
        self.informer, self.writes = deque(), []
        self.harness = Devices(
            *SLICES, nodes=[node(name, {"cpu": 5}) for name in ("whole", "shared")]
        )
        self.harness.send(events.ObjectsListed(catalog.RESOURCE_CLAIMS, dict(self.claims)))
        for each in self.pods.values():
            self.send((events.BoundPodSeen if each.node_name else events.PendingPodSeen)(each))

    def send(self, event):
        self.writes += self.harness.send(event)

    def store(self, found):
        self.claims[found.key] = found = replace(found, version=str(next(self.versions)))
        self.informer.append(events.ObjectSeen(catalog.RESOURCE_CLAIMS, found.key, found))
        return found

    def add_pod(self):
        chance, name = self.chance, f"p{next(self.versions)}"
        names = [f"{name}-{index}" for index in range(chance.choice([1, 1, 2]))]
        for each in names:
            self.store(seen(claim(each, chance.choice(WANTS))).value)
        names += [chance.choice(list(self.claims)).partition("/")[2]] * (chance.random() < 0.2)
        gang = {
            "labels": {"lambdag.io/gang": chance.choice("gh")},
            "annotations": {"lambdag.io/gang-size": "2"},
        }
        metadata = gang if chance.random() < 0.2 else None
        self.pods[name] = claimant(
            name, *names, priority=chance.choice([0, 0, 5]), metadata=metadata
        )
        self.send(events.PendingPodSeen(self.pods[name]))

    def delete(self, uid):
        if self.pods.pop(uid, None):
            self.send(events.BoundPodGone(uid))

    def run_controller(self):
        for key in self.claims:
            for gone in [
                each.uid for each in self.claims[key].consumers if each.uid not in self.pods
            ]:
                self.store(self.claims[key].released_by(gone))

    def write(self, may_fail):
        action = self.writes.pop(self.chance.randrange(len(self.writes)))
        fails, scheduler = may_fail and self.chance.random() < 0.15, self.harness.scheduler
        self.counts[type(action)] += 1
        match action:
            case actions.ClaimDevices():
                self.send(self.reserve(action, fails))
            case actions.ReleaseDevices(pod, _, claims):
                if fails or pod.uid not in self.pods or self.pods[pod.uid].node_name:
                    return self.send(events.DevicesKept(pod.uid, claims))
                for each in (each for each in claims if self.claims[each.key] == each):
                    self.store(each.released_by(pod.uid))
            case actions.Bind(pod, node_name):
                if fails or not scheduler.recheck.assumption_holds(pod.uid):
                    return self.send(events.BindFailed(pod, "denied" if fails else None))
                self.pods[pod.uid] = replace(pod, node_name=node_name)
                self.send(events.BoundPodSeen(self.pods[pod.uid]))
            case actions.MarkUnschedulable(pod, victims=victims) if victims:
                for index, victim in enumerate(victims):
                    if not scheduler.recheck.eviction_holds(pod, victim):
                        return self.send(
                            events.VictimsSpared(pod.uid, frozenset(v.uid for v in victims[index:]))
                        )
                    self.counts["victims"] += 1
                    self.delete(victim.uid)
        return None

    def reserve(self, action, fails):
        versions = {}
        for choice in action.choices:
            found = self.claims[choice.claim.key]
            if not found.is_reserved_for(action.pod.uid):
                if fails and choice is action.choices[-1]:
                    return events.DevicesWritten(action, versions, "denied")
                allocation = found.allocation or (choice.planned and choice.allocation)
                if (
                    allocation != choice.allocation
                    or not self.harness.scheduler.recheck.devices_hold(action)
                ):
                    break
                consumers = (*found.consumers, Consumer(action.pod.uid, action.pod.name))
                found = self.store(
                    replace(
                        found, allocation=allocation, consumers=consumers, finalizers=(FINALIZER,)
                    )
                )
            versions[found.key] = found.version
        return events.DevicesWritten(action, versions)

    def plan(self):
        self.harness.now += self.chance.choice([0, 0, 2, 11])
        self.send(events.Plan(self.chance.choice([1, 50]), work=self.chance.choice([25, 4000])))

    def step(self):
        roll = self.chance.random()
        if roll < 0.07:
            self.add_pod()
        elif roll < 0.11 and self.pods:
            self.delete(self.chance.choice(list(self.pods)))
        elif roll < 0.115:
            self.restart()
        elif roll < 0.17:
            self.run_controller()
        elif roll < 0.4:
            self.plan()
        elif roll < 0.7 and self.informer:
            self.send(self.informer.popleft())
        elif self.writes:
            self.write(may_fail=True)

    def come_to_rest(self):
        for _ in range(30):
            self.harness.now += 11
            self.plan()
            while self.harness.is_busy():
                self.send(events.Plan(50))
            self.run_controller()
            while self.informer or self.writes:
                self.send(self.informer.popleft()) if self.informer else self.write(may_fail=False)

    def check(self):
        taken = Counter()
        for result in (
            r for c in self.claims.values() if c.allocation for r in c.allocation.results
        ):
            taken[result.pool, result.device] += (
                dict(result.consumed)["memory"] / 8000 / 2**30 if result.consumed else 1
            )
        assert max(taken.values(), default=0) <= 1
        for each in (each for each in self.pods.values() if each.node_name):
            for found in (self.claims[use.key] for use in each.resource_claims):
                assert found.is_reserved_for(each.uid)
                assert {r.pool.name for r in found.allocation.results} <= {each.node_name, "fabric"}


@pytest.mark.parametrize("first_seed", range(0, 24, 8))
def test_no_device_is_given_twice_or_left_to_nobody_and_no_pod_that_fits_waits(first_seed):
    counts = Counter()
    for seed in range(first_seed, first_seed + 8):
        world = World(seed)
        for _ in range(600):
            world.step()
            world.check()
        world.come_to_rest()
        world.check()
        for found in world.claims.values():
            assert bool(found.allocation) == bool(found.consumers), seed
            assert all(world.pods[each.uid].node_name for each in found.consumers), seed
        counts += world.counts
        waiting = [each for each in world.pods.values() if not (each.node_name or each.gang)]
        world.restart()
        assert not any(
            world.harness.scheduler.filters.for_pod(each).feasible().any() for each in waiting
        ), seed
    assert min(counts[each] for each in (actions.Bind, actions.ReleaseDevices, "victims")) > 5
