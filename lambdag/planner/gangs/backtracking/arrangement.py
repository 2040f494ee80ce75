"""A partial arrangement in one domain: the nodes that are still open to each kind of member.

It only guides the search. Each pod is also placed in the transaction, under the real filters.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from lambdag.cluster.changes import PodQuery
from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pods.inter_pod import InterPodRules
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.backtracking import room
from lambdag.planner.gangs.backtracking.members import Group, Members, label_codes
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.steps import Steps

UNDECIDED = -1


class Arrangement:
    """The state of the search, with a trail by which it is undone. Call `survey` first.

    Its nodes are those of `rows`, numbered from 0.
    """

    def __init__(self, placer: GangPlacer, members: Members) -> None:
        self.members = members
        self.size_of = members.sizes()  # By kind.
        self._placer = placer
        self._cluster = placer.filters.cluster
        self._trail: list[tuple[NDArray[Any], Any, Any]] = []
        self._numbers = {group: number for number, group in enumerate(members.groups)}
        self._codes = np.full(len(members.groups), UNDECIDED)
        self._pods: list[list[Pod]] = []
        self.left = np.zeros(len(members.kinds), np.int64)  # By kind, the pods to place.

    def survey(self, rows: Ints) -> Steps[None]:
        """Read what these nodes have for the members."""
        members, masks = self.members, []
        for pod in members.samples:
            masks.append(self._may_take(pod, rows))
            yield 2 * self._placer.work_per_try
        is_usable = np.any(masks, axis=0)
        self.rows: Ints = rows[is_usable]
        self.open: Mask = np.array(masks)[:, is_usable][members.signatures]  # [kind, node]
        self.labels = functools.cache(lambda key: label_codes(self._cluster, key)[self.rows])
        self._read_room()
        self._read_partners()
        self.conflict_codes = [
            np.arange(len(self.rows)) if each.key is None else self.labels(each.key)
            for each in members.conflicts
        ]
        for group in members.groups:
            self._apply_limit(group)
        self._trail.clear()
        yield len(members.groups) + self.open.size // 1000

    def start(self, pods: Iterable[Pod], *, are_all: bool = True) -> None:
        """Undo everything, and begin with these pods. Unless they `are_all`, more may join."""
        self.undo(0)
        chosen = {pod.uid for pod in pods}
        self._pods = [[p for p in kind.pods if p.uid in chosen] for kind in self.members.kinds]
        self.left = np.array([len(each) for each in self._pods])
        self.close(np.flatnonzero(self.left == 0), np.arange(len(self.rows)))
        if are_all:
            self._confine_to_partners()

    def waiting(self, kind: int) -> list[Pod]:
        """Its pods that have no node yet, in order of rank."""
        return self._pods[kind][len(self._pods[kind]) - self.left[kind] :]

    def code_of(self, group: Group) -> int:
        """The code of the domain that it is in, or `UNDECIDED`."""
        return int(self._codes[self._numbers[group]])

    def place(self, kind: int, node: int) -> None:
        """Follow a pod that has been placed, and close what that rules out for the others."""
        size, members = self.size_of[kind], self.members
        has_claims = self._placer.filters.cluster.needs_devices(self.waiting(kind)[0])
        self._set(self.left, kind, self.left[kind] - 1)
        self._set(self.free, node, self.free[node] - self.requests[size])
        slots = np.minimum(self.slots[:, node], self._copies(self.free[node : node + 1])[:, 0])
        slots[size] = min(slots[size], self.slots[size, node] - 1)
        if has_claims:
            self._limit_by_devices(slots, node)
        self._set(self.slots, (slice(None), node), slots)
        self.close(np.flatnonzero(slots[self.size_of] <= 0), [node])
        if not self.left[kind]:
            self.close([kind], np.arange(len(self.rows)))
        for (_, holders, avoided), codes in zip(
            members.conflicts, self.conflict_codes, strict=True
        ):
            if (holders[kind] or avoided[kind]) and codes[node] >= 0:
                kinds = (avoided & holders[kind]) | (holders & avoided[kind])
                self.close(np.flatnonzero(kinds), np.flatnonzero(codes == codes[node]))
        for group in members.kinds[kind].group.upwards():
            if group.codes is not None and self.code_of(group) == UNDECIDED:
                self._decide(group, int(group.codes[self.rows[node]]))
        for number, affinity in enumerate(members.affinities):
            if affinity.partners[kind]:
                self._add_partner(number, node)
        self._confine_to_partners()

    def close(self, kinds: Sequence[int] | Ints, nodes: Sequence[int] | Ints) -> None:
        """Put no more pods of these kinds on these nodes."""
        kinds, nodes = np.asarray(kinds, np.int64), np.asarray(nodes, np.int64)
        at_kind, at_node = np.nonzero(self.open[kinds[:, None], nodes])
        if len(at_kind):
            self._set(self.open, (kinds[at_kind], nodes[at_node]), False)

    def mark(self) -> int:
        return len(self._trail)

    def undo(self, mark: int) -> None:
        while len(self._trail) > mark:
            array, index, before = self._trail.pop()
            array[index] = before

    def _set(self, array: NDArray[Any], index: Any, value: Any) -> None:
        self._trail.append((array, index, array[index].copy()))
        array[index] = value

    def _may_take(self, pod: Pod, rows: Ints) -> Mask:
        """It leaves out affinity and spread, since other members can open a node for those."""
        lasting = InterPodRules(anti_affinity=pod.inter_pod.anti_affinity)
        pod_filters = self._placer.filters.for_pod(replace(pod, inter_pod=lasting))
        if (cleared := self._placer.cleared) is not None:
            return cleared.may_take(pod_filters, rows)
        return pod_filters.feasible()[rows]

    def _read_room(self) -> None:
        placer, kinds = self._placer, self.members.kinds
        samples = [kinds[at].pods[0] for at in np.unique(self.size_of, return_index=True)[1]]
        counts = np.bincount(self.size_of, [len(kind.pods) for kind in kinds]).astype(np.int64)
        self.requests, self.free = room.requests_and_free(placer, samples, counts, self.rows)
        self.slots: Ints = np.minimum(self._copies(self.free), counts[:, None])  # [size, node]
        self._claimants = [size for size, p in enumerate(samples) if self.members.own_devices(p)]
        for size in self._claimants:
            self.slots[size] = self._device_slots(samples[size], self.rows, self.slots[size])
        self.open &= self.slots[self.size_of] > 0

    def _copies(self, free: Ints) -> Ints:
        """[size, node]: how often each request fits."""
        copies = np.full((len(self.requests), len(free)), MAX_AMOUNT)
        for amounts, has in zip(self.requests.T, free.T, strict=True):
            asks = amounts > 0
            copies[asks] = np.minimum(copies[asks], has // amounts[asks, None])
        return copies

    def _limit_by_devices(self, slots: Ints, node: int) -> None:
        """Pods of one size take devices that others counted on."""
        for size in self._claimants:
            kinds = np.flatnonzero((self.size_of == size) & (self.left > 0))
            if len(kinds) and slots[size] > 0:
                pod = self.waiting(kinds[0])[0]
                slots[size] = self._device_slots(pod, self.rows[[node]], slots[[size]]).item()

    def _device_slots(self, pod: Pod, rows: Ints, most: Ints) -> Ints:
        match = self._placer.filters.for_pod(pod).devices
        return most if match is None else room.device_slots(self._placer, match, rows, most)

    def _apply_limit(self, group: Group) -> None:
        if (codes := group.codes) is None:
            return
        self.close(group.kinds, np.flatnonzero(codes[self.rows] < 0))
        for code in {codes.item(row) for row in group.sub_gang.bound_rows if row < len(codes)}:
            self._decide(group, code)

    def _decide(self, group: Group, code: int) -> None:
        assert group.codes is not None
        self._set(self._codes, self._numbers[group], code)
        self.close(group.kinds, np.flatnonzero(group.codes[self.rows] != code))

    def _read_partners(self) -> None:
        cluster, affinities = self._cluster, self.members.affinities
        self.near: list[Mask] = []  # For each affinity, [term, node]: its domain has a partner.
        self.near_first: list[Mask] = []  # The same, as of the very first partner.
        self.has_partner = np.zeros(len(affinities), np.bool_)  # Anywhere in the cluster.
        for number, (terms, holders, _) in enumerate(affinities):
            tally = cluster.selector_counts.count(PodQuery(tuple(term.pods for term in terms)))
            self.near.append(near := np.zeros((len(terms), len(self.rows)), np.bool_))
            self.near_first.append(near.copy())
            for at, term in enumerate(terms):
                taken = label_codes(cluster, term.topology_key)[tally.rows[tally.counts > 0]]
                near[at] = np.isin(codes := self.labels(term.topology_key), taken[taken >= 0])
                self.has_partner[number] |= (taken >= 0).any()
                self.open[holders] &= codes >= 0

    def _add_partner(self, number: int, node: int) -> None:
        is_first = not self.has_partner[number]
        for at, term in enumerate(self.members.affinities[number].terms):
            codes = self.labels(term.topology_key)
            if codes[node] >= 0 and not self.near[number][at, node]:
                self._set(self.near[number], (at, np.flatnonzero(codes == codes[node])), True)
                self._set(self.has_partner, number, True)
        if is_first:
            self._set(self.near_first[number], slice(None), self.near[number])

    def _confine_to_partners(self) -> None:
        """Close the domains that have no partner, once no pod can bring one there."""
        for number, (_, holders, partners) in enumerate(self.members.affinities):
            pioneers = partners & ~holders if self.has_partner[number] else partners
            if self.left[holders].any() and not self.left[pioneers].any():
                self.close(np.flatnonzero(holders), np.flatnonzero(~self.near[number].all(axis=0)))
