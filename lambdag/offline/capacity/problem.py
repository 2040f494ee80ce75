"""The choice of nodes as a bin packing problem, in arrays.

Pods that are alike form a class. A bin is a kind of node to buy, or room that exists already.
Rules name classes by their index, and give each node's domain as a code, which is -1 for none.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lambdag.kernels.jit import Floats, Ints
from lambdag.model.pods.pod import Pod
from lambdag.offline.capacity.templates import Template


@dataclass(eq=False)
class PodClass:
    """Waiting pods that need the same room, on the same nodes and under the same rules."""

    pods: list[Pod]
    needs: dict[str, int]
    slots: Ints  # By node: at most how many of them fit. It ignores affinity and spreading.
    is_settled: bool = False  # The planner has already found them room on the existing nodes.


@dataclass(frozen=True, eq=False)
class Bin:
    """One node of any of `templates`. With none, the free room of `node_count` existing nodes."""

    row: int  # Of one such node.
    room: Floats  # By resource.
    slots: Ints  # By class.
    node_count: int = 1
    templates: tuple[Template, ...] = ()  # One for each zone that would do equally well.
    weight: float = 0

    def shares(self, needs: Floats) -> Floats:
        """[class, resource]: how much of the room a pod takes.

        What a claim takes is an estimate, so the slots that the filters counted overrule it.
        """
        shares = np.divide(needs, self.room, out=np.zeros_like(needs), where=self.room > 0)
        return np.minimum(shares, 1 / np.maximum(self.slots, 1)[:, None])


class Apart(NamedTuple):
    """Anti-affinity, or a host port. With no codes, each node is a domain."""

    avoiding: list[int]
    avoided: list[int]
    codes: Ints | None
    level: str = ""  # The label, if new nodes get new domains of it.


class Near(NamedTuple):
    """Affinity to pods that also wait. With no codes, each node is a domain."""

    classes: list[int]
    partners: list[int]
    codes: Ints | None
    is_met: Ints  # By node: 1 if a running pod is partner enough.


class Together(NamedTuple):
    """Pods that must be in one domain. With no codes, on one node."""

    classes: list[int]
    codes: Ints | None
    most_nodes: dict[Template, int]  # For those that come in new domains of a limited size.


class Spread(NamedTuple):
    """A topology spread constraint over domains that are wider than a node."""

    classes: list[int]
    codes: Ints
    running: dict[int, int]  # For each domain that exists: the pods that count in it.
    max_skew: int
    min_domains: int


class Gang(NamedTuple):
    """Pods of which either none is placed, or at least `needed`."""

    classes: list[int]
    needed: int


Rule = Apart | Near | Together | Spread | Gang


@dataclass(frozen=True)
class Problem:
    """What is to be packed, into what, and under which rules."""

    classes: list[PodClass]
    needs: Floats  # [class, resource]
    bins: list[Bin]  # Those to buy come first.
    rules: list[Rule]
    patterns: dict[object, Ints | None] = field(default_factory=dict)  # A cache of patterns.py's.

    @property
    def for_sale(self) -> list[Bin]:
        return [each for each in self.bins if each.templates]
