"""Keeps the room that opens in one domain for one gang, so that small jobs cannot starve it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.cluster.pods.reservations import Purpose, Reservation
from lambdag.cluster.topology.domains import Domains, NodeSet
from lambdag.cluster.topology.tree import ROOT
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.choices import Choices
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import Pod
from lambdag.model.values.quantity import Resources
from lambdag.planner.gangs.capacity import count_slots
from lambdag.planner.gangs.device_room import DeviceRoom
from lambdag.planner.gangs.sub_gangs import SubGang

_DOMAINS_TO_TRY = 256  # A label can have a value for each node.


class GangReservation:
    """Reserves what one gang needs: free room first, then the nodes that are closest to empty."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self.gang: GangId | None = None
        self.domain_name = ""
        self.is_ready = False  # All that it holds is free.
        self.reserved: dict[str, Reservation] = {}  # By the uid of its placeholder.

    def start(
        self,
        gang: GangId,
        sub_gang: SubGang,
        last_domain: str,
        yielding: Sequence[Reservation] = (),
    ) -> bool:
        """Choose a domain. False if none would hold the gang, even when its jobs have ended.

        It may take the room of the lone pods' reservations in `yielding`.
        """
        cluster, others = self._cluster, self._reserved_for_others(sub_gang, yielding)
        domains = sub_gang.domains(cluster).widest()  # The widest fill soonest.
        lacking, may_hold = np.zeros(len(domains), np.int64), np.ones(len(domains), np.bool_)
        devices = self._device_room(yielding)
        waits = np.zeros(len(domains))
        for pod_set in _divided(sub_gang.pod_sets, sub_gang):
            now, later = self._slots(pod_set[0], others)
            devices.limit(pod_set[0], now, later)
            may_hold &= domains.totals(later) >= len(pod_set)
            lacking += (lacks := np.maximum(len(pod_set) - domains.totals(now), 0))
            waits = np.maximum(waits, self._expected_waits(domains, lacks, later - now))
        order = np.lexsort((lacking, waits))
        domains = domains.take(order[may_hold[order]])
        name_of = partial(cluster.topology.name_of, domains)
        best = range(min(len(domains), _DOMAINS_TO_TRY))
        for index in sorted(best, key=lambda each: name_of(each) == last_domain):
            self.gang, self.domain_name = gang, name_of(index)
            self._anchor = cluster.table.names[domains[index].rows[0]]
            self.adjust(sub_gang, yielding)
            if self.gang is not None:
                return True
        return False

    def adjust(self, sub_gang: SubGang, yielding: Sequence[Reservation] = ()) -> None:
        """Follow the room that has opened. It ends if the domain can no longer hold the gang."""
        cluster = self._cluster
        if (domain := self._domain(sub_gang)) is None:
            return self.end()
        wanted: dict[str, Reservation] = {}
        reserved, self.is_ready = self._reserved_for_others(sub_gang, yielding), True
        devices = self._device_room(yielding)
        nodes_of = {sub_gang: domain}
        rows_by_side: tuple[list[int], list[int]] = [], []  # The second are kept apart.
        for number, (pod_set, parts) in enumerate(_pieces(sub_gang, [sub_gang])):
            pod, count, side = pod_set[0], len(pod_set), pod_set[0].uid in sub_gang.kept_apart
            now, later = self._slots(pod, reserved)
            for key in set(sub_gang.kept_apart.values()):
                codes = cluster.attributes.label(key).codes()
                is_near = np.isin(codes, codes[rows_by_side[not side]]) & (codes != MISSING)
                now[is_near] = later[is_near] = 0
            devices.limit(pod, now, later)
            for outer, part in itertools.pairwise(parts):
                if part not in nodes_of:
                    nodes_of[part] = self._nodes(part, nodes_of[outer], pod, now, later)
            rows = nodes_of[parts[-1]].rows
            if later[rows].sum() < count:
                return self.end()
            self.is_ready &= bool(now[rows].sum() >= count)
            columns, amounts = cluster.tensors.request(pod.requests)
            picks, prefix = (
                list(self._picks(rows, now, later, count)),
                f"{self.gang} piece {number}",
            )
            rows_by_side[side].extend(picked := [row for _, row in picks])
            reserved[columns] += np.outer(amounts, np.bincount(picked, minlength=reserved.shape[1]))
            for copy, row in picks:
                uid = f"{prefix} copy {copy} on {cluster.table.names[row]}"
                choices = Choices(devices=devices.keep(uid, row))
                wanted[uid] = Reservation(Purpose.GANG, self._placeholder(uid, pod), row, choices)
        for uid in [uid for uid in self.reserved if uid not in wanted]:
            self._cluster.end_reservation(uid)
        for uid, reservation in wanted.items():
            if self.reserved.get(uid) != reservation:
                cluster.set_reservation(reservation)
        self.reserved = wanted
        return None

    def end(self) -> None:
        for uid in self.reserved:
            self._cluster.end_reservation(uid)
        self.gang, self.reserved = None, {}

    def _expected_waits(self, domains: Domains, lacking: Ints, taken: Ints) -> Floats:
        """For each domain, the mean run times until `lacking` of the slots in `taken` are free.

        The next of n jobs ends after 1/n of a run time, so a few large jobs leave sooner than
        many small ones. The logarithm is close to the sum of those fractions.
        """
        by_row = self._cluster.job_counts.jobs(len(taken)) * (taken > 0)
        jobs = np.maximum(domains.totals(by_row), 1)
        ending = np.ceil(jobs * lacking / np.maximum(domains.totals(np.maximum(taken, 0)), 1))
        waits: Floats = np.log((jobs + 0.5) / (np.maximum(jobs - ending, 0) + 0.5))
        return waits

    def _domain(self, sub_gang: SubGang) -> NodeSet | None:
        """Our domain, found by one of its nodes, since numbers change with the tree."""
        if self._cluster.node(self._anchor) is None:
            return None
        row = self._cluster.table.rows[self._anchor]
        domains = sub_gang.domains(self._cluster).holding([row]).widest()
        return domains[0] if len(domains) else None

    def _nodes(self, part: SubGang, outer: NodeSet, pod: Pod, now: Ints, later: Ints) -> NodeSet:
        """Those to reserve on. A subgroup with a hard limit gets the emptiest domain for it."""
        if not part.limit.is_hard:
            return outer
        is_inside = np.isin(np.arange(len(now)), outer.rows)
        number = part.set_numbers.get
        count = sum(number(each.uid) == number(pod.uid) for each in part.pods)
        domains = part.domains(self._cluster, outer.enclosing)
        domains = domains.take(domains.totals(later * is_inside) >= count)
        if not len(domains):
            return NodeSet(outer.rows[:0], ROOT)
        rows, enclosing = domains[int(domains.totals(now * is_inside).argmax())]
        return NodeSet(rows[is_inside[rows]], enclosing)

    def _device_room(self, yielding: Sequence[Reservation]) -> DeviceRoom:
        uids = {*self.reserved, *(each.pod.uid for each in yielding)}
        return DeviceRoom(self._filters.allocator, uids)

    def _reserved_for_others(self, sub_gang: SubGang, yielding: Sequence[Reservation]) -> Ints:
        cluster, priority = self._cluster, min(pod_set[0].priority for pod_set in sub_gang.pod_sets)
        reserved = cluster.reservations.added_to(np.zeros_like(cluster.tensors.used), priority)
        rows: defaultdict[Resources, list[int]] = defaultdict(list)
        for own in (*self.reserved.values(), *yielding):
            rows[own.pod.requests].append(own.row)
        for requests, own_rows in rows.items():
            columns, amounts = cluster.tensors.request(requests)
            counts = np.bincount(own_rows, minlength=reserved.shape[1])
            reserved[columns] -= np.outer(amounts, counts)
        return np.maximum(reserved, 0)

    def _slots(self, pod: Pod, reserved: Ints) -> tuple[Ints, Ints]:
        """By node, how many such pods fit: now, and when its jobs have ended."""
        cluster, pod_filters = self._cluster, self._filters.for_pod(pod)

        def beside(used: Ints) -> Ints:
            taken = used + np.minimum(reserved, MAX_AMOUNT - used)
            return count_slots(pod_filters, pod_filters.with_static_result(), taken)

        return beside(cluster.tensors.used), beside(cluster.placed.long_running_usage())

    def _picks(self, rows: Ints, now: Ints, later: Ints, count: int) -> Iterator[tuple[int, int]]:
        """The slots to reserve, each as a number within its node and that node's row."""
        by_row = self._cluster.placed.by_row
        busy = rows[later[rows] > now[rows]].tolist()
        busy.sort(key=lambda row: len(by_row.get(row, ())) / (later[row] - now[row]))
        free = ((copy, row) for row in rows[now[rows] > 0].tolist() for copy in range(now[row]))
        coming = ((copy, row) for row in busy for copy in range(now[row], later[row]))
        return itertools.islice(itertools.chain(free, coming), count)

    def _placeholder(self, uid: str, pod: Pod) -> Pod:
        name = self.gang.name if self.gang else ""
        return Pod(
            uid=uid,
            namespace=pod.namespace,
            name=name,
            priority=pod.priority,
            requests=pod.requests,
        )


def _pieces(gang: SubGang, parts: list[SubGang]) -> Iterator[tuple[list[Pod], list[SubGang]]]:
    """The sets of equal pods in the last of `parts`, each with the sub-gangs around it."""
    for part in parts[-1].parts:
        yield from _pieces(gang, [*parts, part])
    for pod_set in _divided(parts[-1].pod_sets_of(parts[-1].loose_pods), gang):
        yield pod_set, parts


def _divided(pod_sets: list[list[Pod]], gang: SubGang) -> Iterator[list[Pod]]:
    """The pod sets, with the members that are kept apart as sets of their own."""
    for pods, side in itertools.product(pod_sets, (True, False)):
        if own := [pod for pod in pods if (pod.uid in gang.kept_apart) is side]:
            yield own
