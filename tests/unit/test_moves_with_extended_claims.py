"""A plan whose replacement needs a claim for extended resources."""

import pytest
from msgspec.structs import replace

from lambdag.offline.api_server import reserving
from lambdag.planner import actions, events
from tests import gpus, objects
from tests.extended import BACKING
from tests.helpers import GPU
from tests.unit.harness import pod
from tests.unit.move_harness import MOVABLE, OURS, Killed, World, nodes
from tests.unit.test_leftovers import old_claim


class Claims(World):
    """The first write of the replacement's claim meets this fault."""

    fault = None

    def _write(self, action):
        if type(action) is actions.ReleaseDevices:
            for event in reserving.release(action, self.cluster):
                self.send(event)
        if type(action) is actions.ClaimDevices and action.pod.name == "web-1-new" and self.fault:
            fault, self.fault = self.fault, None
            seen, *_ = reserving.reserve(action, self.cluster)
            self.send(seen)
            if fault == "kill":
                raise Killed
            return events.DevicesWritten(action, {seen.key: ""}, "no", lacks_status=True)
        return super()._write(action)


@pytest.mark.parametrize("fault", [None, "kill", "refusal"])
def test_a_replacement_lands_as_planned_once_its_old_claim_is_gone(fault):
    metadata = objects.owned_by("ReplicaSet", "web", "web") | {"annotations": MOVABLE}
    status = {"extendedResourceClaimStatus": {"resourceClaimName": "web-1-x"}}
    web = pod("web-1", {"cpu": 1, GPU: 1}, metadata, status=status, nodeName="n")
    manifests = [BACKING, gpus.gpus("n", 2), gpus.gpus("b", 1), old_claim("web-1")]
    world = Claims(nodes(n=8, b=8), web, manifests=manifests)
    world.fault, world.make = fault, lambda made: replace(made, extended_claim="")
    world.put(pod("big", {"cpu": 1, GPU: 2}, schedulerName=OURS))
    world.run(2).submit(world.clearing(("web-1", "b"), big="n"))
    assert (world.finish().phase, world.landings()) == ("Succeeded", {"web-1": "b"})
    assert (world.fault, world.node_of("big")) == (None, "n")
    owners = sorted(each.controller_uid for each in world.cluster.allocations.claims.values())
    assert owners == ["big", "web-1-new"]
