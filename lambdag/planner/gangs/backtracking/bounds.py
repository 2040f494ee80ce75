"""Says when a partial arrangement cannot be completed, which is what keeps the search short."""

from collections.abc import Sequence

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.planner.gangs.backtracking.arrangement import UNDECIDED, Arrangement
from lambdag.planner.gangs.backtracking.members import Group
from lambdag.planner.gangs.backtracking.packing import Bins, PackingBound, as_keys
from lambdag.planner.gangs.backtracking.spread import spread_bounds
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.steps import Steps

_WORK_PER_LIMIT = 30


class Bounds:
    """Checks that every pod that is left could have a node. It never rules out what can be done."""

    def __init__(self, placer: GangPlacer, arrangement: Arrangement) -> None:
        self._arrangement = arrangement
        # The counts of a spread include the victims, so they bound nothing for a preemptor.
        cluster = placer.filters.cluster
        self._spreads = [] if placer.evicts else list(spread_bounds(cluster, arrangement))
        size_of, members = arrangement.size_of, arrangement.members
        self._by_size = np.argsort(size_of, kind="stable")
        self._size_starts = np.unique(size_of[self._by_size], return_index=True)[1]
        conflicts = self._conflicts_on_a_node()
        arrangement.slots[conflicts.diagonal()] = arrangement.slots[conflicts.diagonal()].clip(0, 1)
        self._packing = PackingBound(arrangement.requests.astype(np.float64), conflicts)
        self._loners = [  # Kinds of which a domain takes one pod in all.
            (holders & avoided, codes)
            for (_, holders, avoided), codes in zip(
                members.conflicts, arrangement.conflict_codes, strict=True
            )
            if (holders & avoided).any()
        ]
        by_codes: dict[int, list[Group]] = {}
        for group in members.groups[1:]:
            if not any(each.codes is group.codes for each in list(group.upwards())[1:-1]):
                by_codes.setdefault(id(group.codes), []).append(group)
        self._limits = [_DomainBound(arrangement, groups) for groups in by_codes.values()]
        self._heaviest = np.zeros(0)

    def survey(self) -> Steps[None]:
        """Weigh the nodes before any pod is chosen."""
        self._heaviest = (yield from self._weigh_nodes()).total

    def hold(self, *, is_thorough: bool) -> Steps[bool]:
        """A thorough check costs about ten plain ones, and makes the later plain ones sharper."""
        arrangement, packing = self._arrangement, self._packing
        if not (self._each_kind_fits() and all(map(self._has_domains, self._loners))):
            return False
        nodes = yield from self._weigh_nodes()
        items = np.bincount(arrangement.size_of, arrangement.left).astype(np.float64)
        if not (yield from packing.may_fit(items, nodes, is_thorough=is_thorough)):
            return False
        for spread in self._spreads:
            yield _WORK_PER_LIMIT
            if not spread.holds():
                return False
        for limit in self._limits:
            yield _WORK_PER_LIMIT
            weights = packing.weights[arrangement.size_of] * arrangement.left[:, None]
            if not (yield from limit.holds(weights, nodes, is_thorough=is_thorough)):
                return False
        return True

    def may_add(self, count: int, kinds: Sequence[int]) -> bool:
        """Whether so many more pods of these kinds might fit, beside those chosen."""
        arrangement = self._arrangement
        weights = self._packing.weights[arrangement.size_of]
        more = count * weights[list(kinds)].min(axis=0, initial=np.inf) if count > 0 else 0
        return bool((arrangement.left @ weights + more <= self._heaviest).all())

    def _conflicts_on_a_node(self) -> Mask:
        """[size, size]: no pod of the one can share any node with a pod of the other."""
        arrangement, starts = self._arrangement, self._size_starts
        members = arrangement.members
        pairs = np.diag([len(kind.pods) == 1 for kind in members.kinds])
        for (_, holders, avoided), codes in zip(
            members.conflicts, arrangement.conflict_codes, strict=True
        ):
            if (codes >= 0).all():
                pairs[np.ix_(holders, avoided)] = pairs[np.ix_(avoided, holders)] = True
        pairs = np.logical_and.reduceat(pairs[self._by_size], starts)
        return np.logical_and.reduceat(pairs[:, self._by_size], starts, axis=1)

    def _each_kind_fits(self) -> bool:
        arrangement = self._arrangement
        kinds = np.flatnonzero(np.count_nonzero(arrangement.open, axis=1) < arrangement.left)
        slots = arrangement.slots[arrangement.size_of[kinds]] * arrangement.open[kinds]
        return bool((slots.sum(axis=1) >= arrangement.left[kinds]).all())

    def _has_domains(self, loners: tuple[Mask, Ints]) -> bool:
        kinds, codes = loners
        if (count := self._arrangement.left[kinds].sum()) < 2:
            return True
        codes = codes[self._arrangement.open[kinds].any(axis=0)]
        return bool((codes < 0).any() or np.count_nonzero(np.bincount(codes)) >= count)

    def _weigh_nodes(self) -> Steps[Bins]:
        arrangement = self._arrangement
        is_open = np.logical_or.reduceat(arrangement.open[self._by_size], self._size_starts)
        most = (arrangement.slots * is_open).T
        return (yield from self._packing.weigh(arrangement.free.astype(np.float64), most))


class _DomainBound:
    """The same bound one level up: groups with one hard limit are items, and domains are bins."""

    def __init__(self, arrangement: Arrangement, groups: list[Group]) -> None:
        assert groups[0].codes is not None
        self._arrangement = arrangement
        self._groups = groups
        self._codes, self._bin_of = np.unique(
            groups[0].codes[arrangement.rows], return_inverse=True
        )
        self._group_of = np.full(len(arrangement.left), -1)  # By kind.
        for number, group in enumerate(groups):
            self._group_of[group.kinds] = number
        self._kinds = np.flatnonzero(self._group_of >= 0)
        self._starts = np.searchsorted(self._kinds, [group.kinds.start for group in groups])
        self._packings: dict[tuple[bytes, ...], PackingBound] = {}

    def holds(self, weights: Floats, nodes: Bins, *, is_thorough: bool) -> Steps[bool]:
        """`weights` are those of each kind's waiting pods. Each weighting is a resource here."""
        arrangement, bins, types = self._arrangement, len(self._codes), len(nodes.types)
        by_type = np.bincount(self._bin_of * types + nodes.type_of, minlength=bins * types)
        free = by_type.reshape(bins, types) @ nodes.heaviest
        requests = np.add.reduceat(weights[self._kinds], self._starts)
        codes = np.array([arrangement.code_of(group) for group in self._groups])
        is_waiting = requests.any(axis=1)
        begun = is_waiting & (codes != UNDECIDED)
        np.subtract.at(free, np.searchsorted(self._codes, codes[begun]), requests[begun])
        if (free < 0).any():
            return False
        if not len(groups := np.flatnonzero(is_waiting & ~begun)):
            return True
        keys = as_keys(requests[groups])
        examples = dict(sorted(zip(keys, groups.tolist(), strict=True)))
        sizes = np.array(list(map(examples.__getitem__, keys)))
        most, counts = np.zeros((bins, len(examples)), np.int64), []
        for size, example in enumerate(examples.values()):
            kinds = np.isin(self._group_of, alike := groups[sizes == example])
            most[self._bin_of[arrangement.open[kinds].any(axis=0)], size] = len(alike)
            counts.append(len(alike))
            yield 5
        if (packing := self._packings.get(key := tuple(examples))) is None:
            packing = self._packings[key] = PackingBound(requests[list(examples.values())])
        domains = yield from packing.weigh(free, np.minimum(most, _copies(free, packing.requests)))
        items = np.array(counts, np.float64)
        return (yield from packing.may_fit(items, domains, is_thorough=is_thorough))


def _copies(free: Floats, requests: Floats) -> Ints:
    """[bin, size]: how often each request fits."""
    copies = [(free[:, each > 0] / each[each > 0]).min(axis=1) for each in requests]
    return np.array(copies).T.astype(np.int64)
