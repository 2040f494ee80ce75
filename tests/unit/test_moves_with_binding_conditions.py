"""A plan whose replacement needs a device with binding conditions."""

import pytest
from msgspec.structs import replace

from lambdag.model import catalog
from lambdag.model.dra.claims import TrueCondition
from lambdag.offline.api_server import reserving
from lambdag.planner import actions, events
from tests import device_manifests as dra
from tests import objects
from tests.binding_conditions import FAILED, READY, late
from tests.unit.move_harness import World, nodes, ours, replica

KEY = "default/web-new"


class SlowDriver(World):
    """The replacement's claim has only the conditions that the test sets."""

    def claim(self):
        return self.cluster.allocations.claims[KEY]

    def device(self):
        return self.claim().allocation.results[0].device

    def drive(self, name):
        allocation = self.claim().allocation
        said = replace(allocation, true_conditions=(TrueCondition(allocation.results[0], name),))
        self.send(
            events.ObjectSeen(catalog.RESOURCE_CLAIMS, KEY, replace(self.claim(), allocation=said))
        )

    def _write(self, action):
        if type(action) is actions.ReleaseDevices:
            for event in reserving.release(action, self.cluster):
                self.send(event)
        if not (type(action) is actions.ClaimDevices and action.choices[0].claim.key == KEY):
            return super()._write(action)
        seen, written = reserving.reserve(action, self.cluster)
        allocation = replace(seen.value.allocation, true_conditions=())
        self.send(replace(seen, value=replace(seen.value, allocation=allocation)))
        return written


def waiting(*devices):
    owned = dra.claim("web")
    owned["metadata"] |= objects.owned_by("Pod", "web-1", "web-1")
    manifests = [
        dra.device_class(),
        dra.resource_slice("a", [dra.device("0"), dra.device("1")]),
        dra.resource_slice("b", [*map(late, devices)]),
        owned,
        dra.claim("big", dra.want(count=2)),
    ]
    web = replica("web-1", 1, "", resourceClaims=dra.claiming("web"))
    world = SlowDriver(nodes(a=8), web, manifests=manifests)
    world.put_node(*nodes(b=8))
    world.put(
        ours("big", 8, resourceClaims=dra.claiming("big"), nodeSelector={objects.HOSTNAME: "a"})
    )
    world.run(2).submit(world.clearing(("web-1", "b"), big="a")).run(10)
    assert (world.device(), world.node_of("web-1-new"), world.node_of("big")) == ("x", "", "a")
    return world


@pytest.mark.parametrize("restarts", [False, True])
def test_the_replacement_keeps_its_device_and_is_bound_when_that_is_ready(restarts):
    world = waiting("x")
    before = world.claim()
    if restarts:
        world.restart()
    assert world.run(10).claim() is before
    world.drive(READY)
    assert (world.finish().phase, world.landings()) == ("Succeeded", {"web-1": "b"})


def test_after_a_failure_it_takes_another_device_of_its_node():
    world = waiting("x", "y")
    world.drive(FAILED)
    assert world.run(2).device() == "y"
    world.drive(READY)
    assert (world.finish().phase, world.landings()) == ("Succeeded", {"web-1": "b"})


def test_with_no_other_device_the_plan_stops_and_the_pod_is_scheduled_as_any_other():
    world = waiting("x")
    world.drive(FAILED)
    assert world.finish().phase == "Stopped"
    assert world.run(10).device() == "x"
    world.drive(READY)
    assert world.run(1).node_of("web-1-new") == "b"
