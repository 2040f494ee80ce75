"""The planner's harness, with an API server and a claim controller for ResourceClaims."""

from lambdag.model import catalog
from lambdag.offline.api_server import reserving
from lambdag.planner import actions, events
from tests.device_manifests import claim, claiming, device_class
from tests.unit.harness import Harness, node, pod


def claimant(name, *claim_names, requests=None, **fields):
    """By default its one claim has the pod's name."""
    return pod(name, requests, resourceClaims=claiming(*claim_names or [name]), **fields)


class Devices(Harness):
    def __init__(self, *manifests, nodes=None, **config):
        """By default there is a roomy node for each one that a slice names."""
        names = dict.fromkeys(each["spec"].get("nodeName") for each in manifests)
        if nodes is None:
            nodes = [node(name, {"cpu": 64, "memory": "256Gi"}) for name in names if name]
        super().__init__(*nodes, **config)
        self.cluster = self.scheduler.cluster
        self.having(device_class(), *manifests)

    def settle(self, *pods, after=0):
        """Like `plan`, but writes to claims land. Returns each pod's last node or message."""
        outcomes, self.history = self.plan(*pods, after=after), []
        while True:
            self.history += self.actions
            writes = (actions.ClaimDevices, actions.ReleaseDevices)
            if not (pending := [each for each in self.actions if type(each) in writes]):
                return outcomes
            for action in pending:
                self.carry_out(action)
            outcomes |= self.plan()

    def carry_out(self, action):
        is_claim = type(action) is actions.ClaimDevices
        assert not is_claim or self.scheduler.recheck.devices_hold(action)
        for event in (reserving.reserve if is_claim else reserving.release)(action, self.cluster):
            self.send(event)

    def ask(self, name, *requests, constraints=(), **fields):
        """Offers a pod with a claim of its own. Returns its devices, or else its message."""
        self.having(claim(name, *requests, constraints=list(constraints)))
        outcome = self.settle(claimant(name, **fields))[name]
        return self.devices(name) or outcome

    def claim(self, name):
        return self.cluster.objects.of(catalog.RESOURCE_CLAIMS)[f"default/{name}"]

    def devices(self, name):
        allocation = self.claim(name).allocation
        return allocation and [f"{r.pool.name}/{r.device}" for r in allocation.results]

    def leave(self, name, *, is_cleared=True):
        leaver = self.cluster.placements[name].pod
        self.send(events.BoundPodGone(name))
        if is_cleared:
            self.clear_up_after(leaver)
        return leaver

    def clear_up_after(self, leaver):
        for event in list(reserving.clear_up_after(leaver, self.cluster)):
            self.send(event)

    def of_type(self, kind):
        return [each for each in self.history if type(each) is kind]
