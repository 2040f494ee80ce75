"""What `lambdag simulate --drain` finds. In JSON it is a contract: add to it, change nothing."""

import msgspec

from lambdag.offline.drain import budgets
from lambdag.offline.drain.draining import Drain
from lambdag.offline.simulate import Simulation


class Move(msgspec.Struct):
    """An evicted pod, and the node of its replacement."""

    pod: str
    source: str = msgspec.field(name="from")
    destination: str = msgspec.field(name="to")


class Drained(msgspec.Struct, rename="camel"):
    """What becomes of the pods of the drained nodes. The last three give a reason for each."""

    nodes: list[str]
    moves: list[Move]
    pending: list[str]
    lost: dict[str, str]
    staying: dict[str, str]
    blocked_by: dict[str, str]  # By PodDisruptionBudget.


def drained(drain: Drain, result: Simulation) -> Drained:
    """`result` is a simulation of the drain's snapshot."""
    sources, placed = drain.sources, result.placements
    return Drained(
        drain.nodes,
        [Move(pod, sources[pod], node) for pod, node in placed.items() if pod in sources],
        [pod for pod in sources if pod not in placed],
        drain.lost,
        drain.staying,
        budgets.blocking(drain.evictions, placed.keys() | drain.staying.keys()),
    )
