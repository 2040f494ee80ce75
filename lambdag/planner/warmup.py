"""Compiles the kernels before the first real pod has to wait for them."""

from lambdag.model.config import Config
from lambdag.model.node import Node
from lambdag.model.peers import Peers, Spread, Term
from lambdag.model.pod import Pod
from lambdag.model.selectors import NOTHING, PodMatch
from lambdag.planner import events
from lambdag.planner.scheduler import Scheduler
from lambdag.scoring.profiles import Tier
from lambdag.scoring.ranking import SCORERS


def warm_up() -> None:
    """Plan a toy cluster, so that each kernel is compiled for the types it will really get."""
    scheduler = Scheduler(Config(), (Tier(dict.fromkeys(SCORERS, 1.0)),))
    nodes = [Node(name, {"zone": name}, (), False, (("cpu", 1),)) for name in ("a", "b")]
    scheduler.handle(events.NodesListed(nodes), 0.0)
    nobody = PodMatch(NOTHING, frozenset())
    peers = Peers(anti_affinity=(Term("zone", nobody),), hard_spread=(Spread("zone", nobody, 1),))
    for name, cpu in (("fits", 1), ("too-large", 2)):
        pod = Pod(uid=name, namespace="", name=name, requests=(("cpu", cpu),), peers=peers)
        scheduler.handle(events.PendingPodSeen(pod), 0.0)
    scheduler.handle(events.Plan(2), 0.0)
