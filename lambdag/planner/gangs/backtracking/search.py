"""Places the most constrained member first, and takes back what leads nowhere.

Each step either puts a pod of some kind on a node, or rules out any more of that kind there. So no
arrangement is missed, and none is reached twice.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lambdag.cluster.transaction import Checkpoint
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.backtracking.arrangement import Arrangement
from lambdag.planner.gangs.backtracking.bounds import Bounds
from lambdag.planner.gangs.backtracking.members import Members
from lambdag.planner.gangs.backtracking.selections import Selections
from lambdag.planner.gangs.backtracking.symmetry import Symmetry
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.steps import Steps

_WORK_PER_CHECK = 40
_NODES_PER_UNIT = 10
_CELLS_PER_UNIT = 2000
# The scores choose every node until this many choices have been taken back, and one for each pod.
_SCORED_SETBACKS = 8
# After more than this, a choice further back was wrong, and the bounds are checked thoroughly.
_SETBACKS_IN_A_ROW = 1


class _Step(NamedTuple):
    """A pod that has been placed, and the way back."""

    kind: int
    node: int
    mark: int
    checkpoint: Checkpoint


class Backtracking:
    """One search in one domain. Call `survey` first. The caller sets the limit, and rolls back."""

    def __init__(self, placer: GangPlacer, members: Members, domain: int) -> None:
        self._placer = placer
        self._members = members
        self._domain = domain
        self._tree = placer.filters.cluster.topology.tree
        self._arrangement = Arrangement(placer, members)
        self._steps: list[_Step] = []

    def survey(self, rows: Ints) -> Steps[bool]:
        """Read the nodes that it may use. False if none is of any use."""
        members, arrangement = self._members, self._arrangement
        yield from arrangement.survey(rows)
        if not len(arrangement.rows):
            return False
        self._work_per_check = _WORK_PER_CHECK + len(arrangement.rows) // _NODES_PER_UNIT
        self._bounds = Bounds(self._placer, arrangement)
        self._symmetry = Symmetry(arrangement)
        self._node_of = dict(zip(arrangement.rows.tolist(), itertools.count()))
        by_size = self._placer.largest_first([[pod] for pod in members.samples])
        places = {pod.uid: place for place, (pod,) in enumerate(by_size)}
        self._smallness = np.array([places[pod.uid] for pod in members.samples])[members.signatures]
        self._group_sizes = np.array([len(kind.group.sub_gang.pods) for kind in members.kinds])
        self._spread = [at for at, k in enumerate(members.kinds) if k.pods[0].inter_pod.hard_spread]
        self._keeps_close = any(each.keeps_close for each in members.sub_gang.walk())
        # Of the nodes that a group may use, it gets only those of one domain.
        self._domain_counts = np.ones(len(members.kinds))
        for group in members.groups[1:]:
            if group.codes is not None and not group.sub_gang.bound_rows:
                self._domain_counts[group.kinds] = len(np.unique(group.codes[arrangement.rows]))
                yield 1 + len(arrangement.rows) // 100
        yield from self._bounds.survey()
        return True

    @property
    def work_per_try(self) -> int:
        """About what it takes to place one pod and check the bounds."""
        return 2 * self._work_per_check + self._placer.work_per_try

    def place(self, wanted: int) -> Steps[bool]:
        """Place at least so many members, and enough for the sub-gang. If not, place none."""
        return Selections(self._members, wanted, self._may_fit).try_each(self._place_all)

    def _may_fit(self, pods: list[Pod], more: int, kinds: set[int]) -> Steps[bool]:
        self._arrangement.start(pods, are_all=False)
        yield len(self._members.kind_of) // 8
        return self._bounds.may_add(more, list(kinds)) and (yield from self._bounds_hold())

    def _bounds_hold(self, *, is_thorough: bool = False) -> Steps[bool]:
        yield self._work_per_check + self._arrangement.open.size // _CELLS_PER_UNIT
        return (yield from self._bounds.hold(is_thorough=is_thorough))

    def _place_all(self, pods: list[Pod]) -> Steps[bool]:
        """First as the scores like it, and then node by node, which shows waste the soonest."""
        for order in self._founding_orders():
            is_placed = yield from self._search(pods, order, _SCORED_SETBACKS + len(pods))
            if is_placed or (is_placed is None and (yield from self._search(pods, order, None))):
                return True
        return False

    def _search(
        self, pods: list[Pod], order: Sequence[int], setbacks: int | None
    ) -> Steps[bool | None]:
        """None if the `setbacks` ran out. With no such limit, it fills one node at a time."""
        arrangement, transaction = self._arrangement, self._placer.transaction
        arrangement.start(pods)
        start, steps = transaction.checkpoint(), self._steps
        steps.clear()
        in_a_row = 0
        yield len(self._members.kind_of) // 8
        while arrangement.left.any() or not self._placer.have_partners(pods):
            is_thorough = in_a_row > _SETBACKS_IN_A_ROW or not (steps or in_a_row)
            may_go_on = arrangement.left.any() and (
                yield from self._bounds_hold(is_thorough=is_thorough)
            )
            if may_go_on and (yield from self._advance(order, fills_nodes=setbacks is None)):
                in_a_row = 0
                continue
            in_a_row += 1
            if not steps:
                return False
            if setbacks is not None and (setbacks := setbacks - 1) < 0:
                yield from transaction.rollback_in_steps(start)
                return None
            kind, node, mark, checkpoint = steps.pop()
            yield from transaction.rollback_in_steps(checkpoint)
            arrangement.undo(mark)
            arrangement.close(self._symmetry.equal_kinds(kind), self._symmetry.equal_nodes(node))
            yield self._work_per_check // 2 + len(self._members.groups) // 4
        return True

    def _advance(self, order: Sequence[int], *, fills_nodes: bool) -> Steps[bool]:
        """Place a pod, or rule out the nodes that refuse it. False if no pod can go next."""
        arrangement, ready = self._arrangement, self._ready_nodes(order)
        yield _WORK_PER_CHECK * (1 + len(self._spread))
        if (kind := self._most_constrained(ready, fills_nodes)) is None:
            return False
        is_ready, last = ready[kind].copy(), self._steps[-1].node if self._steps else None
        if fills_nodes and last is not None and is_ready[last]:
            is_ready[:] = False
            is_ready[last] = True
        checkpoint = self._placer.transaction.checkpoint()
        choices = self._choices(kind, arrangement.rows[is_ready])
        if (row := (yield from self._placer.place(arrangement.waiting(kind)[0], choices))) is None:
            arrangement.close([kind], np.flatnonzero(is_ready))
        else:
            self._steps.append(_Step(kind, self._node_of[row], arrangement.mark(), checkpoint))
            arrangement.place(kind, self._node_of[row])
        return True

    def _ready_nodes(self, order: Sequence[int]) -> Mask:
        """[kind, node]: where a pod can go next. Affinity and spread can open others later."""
        arrangement, affinities = self._arrangement, self._members.affinities
        ready = arrangement.open.copy()
        has_turn = np.zeros(len(ready), np.bool_)
        for number in order:
            _, holders, partners = affinities[number]
            founders = holders & partners & (arrangement.left > 0)
            if arrangement.has_partner[number]:
                ready[holders] &= arrangement.near[number].all(axis=0)
            elif founders.any():
                # A pod that is its own partner may go anywhere, but only ahead of the others.
                has_turn |= founders
                ready[(holders | partners) & ~has_turn | holders & ~partners] = False
            else:
                ready[holders] = False
        for kind in self._spread:
            if arrangement.left[kind]:
                pod_filters = self._placer.filters.for_pod(arrangement.waiting(kind)[0])
                mask = pod_filters.resolvable() if self._placer.evicts else pod_filters.feasible()
                ready[kind] &= mask[arrangement.rows]
        return ready

    def _founding_orders(self) -> Iterator[Sequence[int]]:
        """The orders in which to give each affinity its first pod, the founder.

        The order matters only where one founder would be a partner for another.
        """
        affinities, has_partner = self._members.affinities, self._arrangement.has_partner
        self._arrangement.undo(0)
        founders = np.array([each.holders & each.partners for each in affinities])
        founders[has_partner] = False
        rivals = [
            number
            for number, own in enumerate(founders)
            if own.any() and (affinities[number].partners & founders.any(axis=0) & ~own).any()
        ]
        others = [number for number in range(len(affinities)) if number not in rivals]
        return ([*first, *others] for first in itertools.permutations(rivals))

    def _most_constrained(self, ready: Mask, fills_nodes: bool) -> int | None:
        """The kind with the fewest nodes, and then the largest. A group that has begun goes on."""
        arrangement, members = self._arrangement, self._members
        options = np.count_nonzero(ready, axis=1).astype(np.float64)
        if not len(kinds := np.flatnonzero(options)):
            return None
        if self._steps:
            last = self._steps[-1]
            for group in members.kinds[last.kind].group.upwards():
                if len(own := kinds[(kinds >= group.kinds.start) & (kinds < group.kinds.stop)]):
                    kinds = own
                    break
            if fills_nodes and ready[kinds, last.node].any():
                kinds = kinds[ready[kinds, last.node]]
        keys = arrangement.left, self._smallness, -self._group_sizes, options / self._domain_counts
        return int(kinds[np.lexsort([each[kinds] for each in keys])[0]])

    def _choices(self, kind: int, rows: Ints) -> list[Ints]:
        """These nodes, with those first that keep the pod close to its group."""
        if len(rows) == 1 or not self._keeps_close:
            return [rows]
        group, arrangement = self._members.kinds[kind].group, self._arrangement
        pods, leaf_of = arrangement.waiting(kind), self._tree.leaf_of
        near = itertools.chain(  # The latest first.
            (arrangement.rows.item(s.node) for s in reversed(self._steps) if s.kind in group.kinds),
            (row for row in group.sub_gang.bound_rows if row < len(leaf_of)),
        )
        previous = next(near, None)
        leaf = None if previous is None else leaf_of.item(previous)
        if not (leaf_of[rows] == leaf).any():
            all_near = [] if previous is None else [previous, *near]
            leaf = self._placer.leaves(pods, self._domain, all_near)[0]
        choices = self._placer.choices(pods[0], previous, leaf, self._domain)
        return [each[np.isin(each, rows)] for each in choices]
