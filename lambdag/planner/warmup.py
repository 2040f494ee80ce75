"""Compiles the kernels before the first real pod has to wait for them."""

from lambdag.model import scorers
from lambdag.model.config import Config
from lambdag.model.membership import GangId, Membership, Source
from lambdag.model.network_settings import TopologySettings
from lambdag.model.node import Node
from lambdag.model.peers import Peers, Spread, Term
from lambdag.model.pod import Pod
from lambdag.model.profiles import Profile, tier
from lambdag.model.selectors import NOTHING, PodMatch
from lambdag.planner import events
from lambdag.planner.scheduler import Scheduler


def warm_up() -> None:
    """Plan a toy cluster, so that each kernel is compiled for the types it will really get.

    That is every kernel, since a reloaded config may name any scorer.
    """
    every = [kind() for kind in scorers.BY_NAME.values()]
    every.append(scorers.LambdaGPhi(form="two-resource"))
    profile = Profile((tier(*every), tier(scorers.Balance())), moves_per_pod=1)
    scheduler = Scheduler(
        Config(
            accelerators=("gpu",),
            topology=TopologySettings(labels=("zone",)),
            profiles={"default": profile},
        )
    )
    nodes = [Node(name, {"zone": name}, (), False, (("cpu", 1), ("gpu", 1))) for name in "ab"]
    scheduler.handle(events.NodesListed(nodes), 0.0)
    nobody = PodMatch(NOTHING, frozenset())
    peers = Peers(anti_affinity=(Term("zone", nobody),), hard_spread=(Spread("zone", nobody, 1),))
    for name, request in (("a", ("cpu", 1)), ("b", ("gpu", 1)), ("left-over", ("cpu", 2))):
        pod = Pod(uid=name, namespace="", name=name, requests=(request,), peers=peers)
        scheduler.handle(events.PendingPodSeen(pod), 0.0)
    member = Membership(GangId(Source.LABEL, "", "gang"), size=1)
    scheduler.handle(
        events.PendingPodSeen(Pod(uid="m", namespace="", name="m", member=member)), 0.0
    )
    scheduler.handle(events.Plan(4), 0.0)
