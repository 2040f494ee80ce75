"""The room for a gang in one domain, as victims are evicted or put back."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from lambdag.cluster.topology.domains import NodeSet
from lambdag.filters.signatures import FOOTPRINT
from lambdag.kernels.jit import Ints
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.limits import Limit
from lambdag.planner.gangs.preempting.slots import Needs, NodeSlots
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.preemption.harm import Group
from lambdag.planner.steps import Steps

# Places the gang, and gives each member's row by uid.
Trial = Callable[[], Steps[dict[str, int] | None]]


class DomainRoom:
    """A `Room` that counts slots. With a `trial`, it also makes sure that the gang can be placed.

    A trial runs only when the pods put back are in the way of the last placement that it found.
    """

    def __init__(
        self, needs: Needs, domain: NodeSet, nodes: dict[int, NodeSlots], rows: dict[str, int]
    ) -> None:
        """`nodes` have the possible victims, none gone yet, and `rows` is by their uids."""
        self.trial: Trial | None = None
        self.placement: dict[str, int] = {}  # The last that a trial has found.
        self._needs = needs
        self._nodes = nodes
        self._rows = rows
        self._shifts: dict[Group, int] = {}
        # For the last placement, by node: its members and the pods that were gone.
        self._placed_on: dict[int, tuple[list[Pod], list[Pod]]] = {}
        self._blocked: set[int] = set()
        self._slots = [np.zeros_like(each) for each in needs.today]
        for at, slots in enumerate(self._slots):
            slots[domain.rows] = needs.today[at][domain.rows]
            slots[list(nodes)] = [node.slots(at) for node in nodes.values()]
        self._spare = [int(s.sum()) - n for s, n in zip(self._slots, needs.counts, strict=True)]
        limits = dict.fromkeys(each.limit for each in _needed_parts(needs.sub_gang))
        self._subgroups = [
            _SubgroupRoom(needs, limit, domain, self._slots[0]) for limit in limits if limit.is_hard
        ]
        # Bounds and prices follow the largest pods that lack room.
        self.main = next((at for at, spare in enumerate(self._spare) if spare < 0), 0)
        self.missing = max(-self._spare[self.main], 0)
        self._requests, slots = needs.samples[self.main].requests, self._slots[self.main]
        shortfall = [self.missing * needs.only_fit[self.main]]
        for name, amount in self._requests:
            left_over = (n.free[name] - slots.item(row) * amount for row, n in nodes.items())
            shortfall.append(self.missing * amount - sum(each for each in left_over if each > 0))
        self.shortfall: Sequence[int] = shortfall

    def shift(self, group: Group, sign: int) -> None:
        if not self._shifts.pop(group, 0):
            self._shifts[group] = sign

    def apply_shifts(self) -> Steps[None]:
        """`shift` only takes note, since a group can be a gang of thousands."""
        shifts, self._shifts, rows = self._shifts, {}, dict[int, None]()
        for group, sign in shifts.items():
            for pod in group.pods:
                self._nodes[row := self._rows[pod.uid]].shift(pod, sign)
                rows[row] = None
                yield 1
        for row in rows:
            yield self._recount(row)

    def fits(self) -> Steps[bool]:
        yield from self.apply_shifts()
        if min(self._spare) < 0 or any(each.spare < 0 for each in self._subgroups):
            return False
        if self.trial is None or (self.placement and not self._blocked):
            return True
        if (placement := (yield from self.trial())) is None:
            return False
        self.placement = placement
        self._placed_on, self._blocked = {}, set()
        for uid, row in placement.items():
            if row in self._nodes:
                members, _ = self._placed_on.setdefault(row, ([], self._nodes[row].gone()))
                members.append(self._needs.members[uid])
        return True

    def frees(self, pod: Pod) -> Sequence[int]:
        has = dict(pod.requests)
        slots = max((-(-has.get(name, 0) // n) for name, n in self._requests if n), default=0)
        return [slots, *(has.get(name, 0) for name, _ in self._requests)]

    def footprint(self, pod: Pod) -> Hashable:
        return self._rows[pod.uid], pod.requests if all(self._needs.only_fit) else FOOTPRINT(pod)

    def _recount(self, row: int) -> int:
        """Returns the work done."""
        node, (members, gone_then) = self._nodes[row], self._placed_on.get(row, ([], []))
        for at, slots in enumerate(self._slots):
            if change := node.slots(at) - slots.item(row):
                slots[row] += change
                self._spare[at] += change
                for subgroups in self._subgroups if at == 0 else ():
                    subgroups.add(row, change)
        if members and not node.still_holds(members, gone_then):
            self._blocked.add(row)
        else:
            self._blocked.discard(row)
        return sum(1 if is_plain else 8 for is_plain in self._needs.only_fit) + 8 * len(members)


class _SubgroupRoom:
    """The room for the subgroups that one hard limit binds, by the slots for their largest pods."""

    def __init__(self, needs: Needs, limit: Limit, domain: NodeSet, slots: Ints) -> None:
        largest = {pod.uid for pod in needs.pod_sets[0]}
        sizes = [
            size
            for part in _needed_parts(needs.sub_gang, limit)
            if part.limit.implies(limit)
            and (size := part.needed - sum(pod.uid not in largest for pod in part.pods)) > 0
        ]
        self._size = min(sizes, default=1)
        self._codes = limit.domains(needs.cluster).within(domain.enclosing).codes()
        rows = domain.rows[self._codes[domain.rows] >= 0]
        self._slots = np.bincount(self._codes[rows], slots[rows]).astype(np.int64)
        self.spare = int((self._slots // self._size).sum()) - len(sizes)

    def add(self, row: int, slots: int) -> None:
        if (code := self._codes.item(row)) >= 0:
            self.spare -= self._slots.item(code) // self._size
            self._slots[code] += slots
            self.spare += self._slots.item(code) // self._size


def _needed_parts(sub_gang: SubGang, outermost: Limit | None = None) -> Iterator[SubGang]:
    """Its parts, and theirs where none can be left out, but none inside one with that limit."""
    for part in sub_gang.parts:
        yield part
        if part.needed >= len(part.pods) and not (outermost and part.limit.implies(outermost)):
            yield from _needed_parts(part, outermost)
