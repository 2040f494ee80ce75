"""Which nodes, and which kinds of member, could swap places. What fails for one fails for all."""

import itertools

import numpy as np

from lambdag.kernels.jit import Ints
from lambdag.planner.gangs.backtracking.arrangement import Arrangement
from lambdag.planner.gangs.backtracking.packing import as_keys, numbered


class Symmetry:
    """Compares nodes and kinds as the arrangement stands when it is asked."""

    def __init__(self, arrangement: Arrangement) -> None:
        self._arrangement = arrangement
        members, rows = arrangement.members, arrangement.rows
        self._are_all_distinct = members.have_own_ties()
        divisions = [
            *arrangement.conflict_codes,
            *(arrangement.labels(t.topology_key) for a in members.affinities for t in a.terms),
            *(group.codes[rows] for group in members.groups if group.codes is not None),
        ]
        divisions = list({each.tobytes(): each for each in divisions}.values())
        spreads = {each.topology_key for p in members.samples for each in p.inter_pod.hard_spread}
        self._fixed = [*map(arrangement.labels, spreads), *(codes < 0 for codes in divisions)]
        # Whole domains can swap too, as long as they nest. These go from narrow to wide.
        self._levels: list[Ints] = []
        for codes in sorted(divisions, key=lambda each: -len(np.unique(each))):
            if len(np.unique(codes)) < len(codes):
                nests = not self._levels or _is_within(self._levels[-1], codes)
                (self._levels if nests else self._fixed).append(codes)

    def equal_nodes(self, node: int) -> Ints:
        arrangement = self._arrangement
        if self._are_all_distinct:
            return np.array([node])
        is_open = np.packbits(arrangement.open, axis=0)
        partners = arrangement.near + arrangement.near_first
        state = np.vstack([is_open, arrangement.free.T, *partners, *self._fixed])
        if not self._levels:
            return np.flatnonzero((state == state[:, node, None]).all(axis=0))
        colours = numbered(as_keys(state.T))
        for codes in self._levels:  # A node's colour comes to include those of its whole domain.
            order = np.lexsort((colours, codes))
            _, starts, domain_of = np.unique(codes[order], return_index=True, return_inverse=True)
            spans = itertools.pairwise([*starts.tolist(), len(order)])
            in_order = colours[order]
            of_domains = numbered([in_order[start:end].tobytes() for start, end in spans])
            colours[order] = numbered(as_keys(np.column_stack([in_order, of_domains[domain_of]])))
        return np.flatnonzero(colours == colours[node])

    def equal_kinds(self, kind: int) -> list[int]:
        """The kind, and its likes in the groups that have the same pods and nodes left."""
        is_open, left, kinds = self._arrangement.open, self._arrangement.left, [kind]
        for group in self._arrangement.members.kinds[kind].group.upwards():
            own, found = slice(group.kinds.start, group.kinds.stop), list(kinds)
            state = left[own].tobytes(), is_open[own].tobytes()
            for other in group.outer.inner if group.outer else ():
                theirs = slice(other.kinds.start, other.kinds.stop)
                is_twin = other is not group and other.outline == group.outline
                if is_twin and (left[theirs].tobytes(), is_open[theirs].tobytes()) == state:
                    kinds += [each - own.start + theirs.start for each in found]
        return kinds


def _is_within(narrow: Ints, wide: Ints) -> bool:
    return len(set(zip(narrow.tolist(), wide.tolist(), strict=True))) == len(np.unique(narrow))
