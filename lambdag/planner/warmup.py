"""Compiles the kernels before the first real pod has to wait for them."""

from msgspec.structs import replace

from lambdag.config import scorers
from lambdag.config.config import Config
from lambdag.config.network_settings import TopologySettings
from lambdag.config.profiles import Profile, tier
from lambdag.model import catalog
from lambdag.model.api.owner import Owner
from lambdag.model.dra import devices
from lambdag.model.dra.claims import ResourceClaim
from lambdag.model.dra.requests import spec_from_wire
from lambdag.model.gangs.sources.label import LabelSource
from lambdag.model.gangs.spec import GangId, Membership
from lambdag.model.node import HOSTNAME, Node
from lambdag.model.pods.inter_pod import AffinityTerm, InterPodRules, Spread
from lambdag.model.pods.mark_keys import MOVABLE
from lambdag.model.pods.pod import NodeConstraints, Pod, ResourceClaimUse
from lambdag.model.values.selectors import NOTHING, PodMatch, from_labels
from lambdag.planner import events
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.moves.search.request import MoveRequest
from lambdag.planner.placement import fitting
from lambdag.planner.scheduler import Scheduler
from lambdag.planner.steps import finish

_MEMBER = Membership(GangId(LabelSource.name, "", "gang"), size=1)


def warm_up(*, with_devices: bool = True) -> None:
    """Plan a toy cluster, so that each kernel is compiled for the types it will really get.

    That is every kernel, since a reloaded config may name any scorer. Those for devices take the
    longest, and only a cluster that has slices or claims needs them.
    """
    every = [kind() for kind in scorers.BY_NAME.values()]
    every.append(scorers.LambdaGPhi(form="two-resource"))
    profile = Profile((tier(*every), tier(scorers.Balance())), moves_per_pod=1)
    scheduler = Scheduler(
        Config(
            accelerators=("gpu", devices.accelerator_name("*")),
            topology=TopologySettings(labels=("zone",)),
            profiles={"default": profile},
        )
    )
    nodes = [Node(name, {"zone": name}, (), False, (("cpu", 1), ("gpu", 1))) for name in "ab"]
    scheduler.handle(events.NodesListed(nodes), 0.0)
    nobody = PodMatch(NOTHING, frozenset())
    spreads = Spread("zone", nobody, 1), Spread(HOSTNAME, nobody, 1)
    rules = InterPodRules(
        anti_affinity=(AffinityTerm("zone", nobody),), hard_spread=spreads[:1], soft_spread=spreads
    )
    for name, request in (("a", ("cpu", 1)), ("b", ("gpu", 1)), ("left-over", ("cpu", 2))):
        pod = Pod(uid=name, namespace="", name=name, requests=(request,), inter_pod=rules)
        scheduler.handle(events.PendingPodSeen(pod), 0.0)
    scheduler.handle(
        events.PendingPodSeen(Pod(uid="m", namespace="", name="m", member=_MEMBER)), 0.0
    )
    if with_devices:
        _add_claim(scheduler)
    scheduler.handle(events.Plan(5), 0.0)
    _place_on_equal_nodes()
    _fit_beside_a_nominee(nodes)
    _plan_a_move(nodes)


def _place_on_equal_nodes() -> None:
    """Pods that differ only in their amounts, and enough of them that the nodes are grouped."""
    scheduler, size, names = Scheduler(Config()), (("cpu", 99),), "abcdefgh"
    scheduler.handle(events.NodesListed([Node(name, {}, (), False, size) for name in names]), 0.0)
    for cpu, name in enumerate(names, start=1):
        pod = Pod(uid=name, namespace="", name=name, requests=(("cpu", cpu),))
        scheduler.handle(events.PendingPodSeen(pod), 0.0)
    scheduler.handle(events.Plan(8), 0.0)


def _fit_beside_a_nominee(nodes: list[Node]) -> None:
    scheduler, pod = Scheduler(Config()), Pod(uid="a", namespace="", name="a")
    scheduler.handle(events.NodesListed(nodes), 0.0)
    scheduler.handle(events.UnboundPodSeen(replace(pod, uid="b", nominated_node="a")), 0.0)
    fitting.find_rows(scheduler.filters, [replace(pod, requests=(("cpu", 1),))], [])
    scheduler.filters.for_pod(pod).feasible()


def _plan_a_move(nodes: list[Node]) -> None:
    """Search for room for a pod that may run only where another does."""
    scheduler, owner = Scheduler(Config()), Owner("Kind", "/owner")
    scheduler.handle(events.NodesListed(nodes), 0.0)
    pod = Pod(uid="a", namespace="", name="a", requests=(("cpu", 1),))
    running = replace(pod, node_name="a", controller=owner, annotations={MOVABLE: "true"})
    scheduler.handle(events.BoundPodSeen(running), 0.0)
    constraints = NodeConstraints(selector=from_labels({"zone": "a"}))
    request = MoveRequest(goal="pending", waiting=[replace(pod, uid="b", constraints=constraints)])
    finish(
        scheduler.move_search.run(request, Protections(scheduler.cluster, 0.0, assumes_opt_in=True))
    )


def _add_claim(scheduler: Scheduler) -> None:
    """Add a second member to the gang, with a claim."""
    pool, nodes = devices.PoolId("driver", "a"), devices.NodeSelection("a")
    device = devices.Device(pool, "gpu", nodes, {}, (), (), (), False, False, (), ())
    spec = spec_from_wire({"devices": {"requests": [{"exactly": {"deviceClassName": "gpu"}}]}})
    for kind, value in (
        (catalog.DEVICE_CLASSES, devices.DeviceClass(("true",))),
        (catalog.SLICES, devices.Slice(pool, 0, 1, nodes, (device,), {})),
        (catalog.RESOURCE_CLAIMS, ResourceClaim(key="gpu", uid="gpu", spec=spec)),
    ):
        scheduler.handle(events.ObjectSeen(kind, "gpu", value), 0.0)
    pod = Pod(
        uid="d", namespace="", name="d", member=_MEMBER, resource_claims=(ResourceClaimUse("gpu"),)
    )
    scheduler.handle(events.PendingPodSeen(pod), 0.0)
