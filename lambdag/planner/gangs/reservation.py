"""Keeps the room that opens in one domain for one gang, so that small jobs cannot starve it."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.jit import Ints
from lambdag.model.pods.membership import GangId
from lambdag.model.pods.pod import RESERVATION, Owner, Pod
from lambdag.planner.gangs.capacity import count_slots
from lambdag.planner.gangs.device_room import DeviceRoom
from lambdag.planner.gangs.sub_gangs import SubGang, pod_sets_of


class GangReservation:
    """It holds no more than the gang needs: free room first, then the nodes closest to empty."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self.gang: GangId | None = None
        self.domain_name = ""
        self.ends_at = math.inf
        self.is_ready = False  # All that it holds is free.
        self.holds: dict[str, tuple[Pod, str]] = {}  # By uid: a stand-in, and its node.

    def start(self, gang: GangId, sub_gang: SubGang, ends_at: float, failed_nodes: str) -> bool:
        """False if no domain would hold the gang even when its jobs have ended."""
        tree = self._cluster.topology.tree
        domains = sub_gang.domains(tree)
        domains = domains[~np.isin(tree.parents[domains], domains)]  # The widest fill soonest.
        lacking, others = np.zeros(len(tree), np.int64), self._others_holds(sub_gang)
        devices = DeviceRoom(self._filters.allocator, self.holds)
        for kind in sub_gang.pod_sets:
            now, later = self._slots(kind[0], others)
            devices.limit(kind[0], now, later)
            domains = domains[tree.totals(later)[domains] >= len(kind)]
            lacking += np.maximum(len(kind) - tree.totals(now), 0)
        names = [branch.name for branch in tree.domains]
        for domain in sorted(
            domains.tolist(), key=lambda d: (names[d] == failed_nodes, lacking[d])
        ):
            self.gang, self.domain_name, self.ends_at = gang, names[domain], ends_at
            self._anchor = self._cluster.table.names[tree.rows(domain)[0]], int(tree.tiers[domain])
            self.adjust(sub_gang)
            if self.gang is not None:
                return True
        return False

    def adjust(self, sub_gang: SubGang) -> None:
        """Follow the room that has opened. It ends if the domain can no longer hold the gang."""
        cluster, domain = self._cluster, self._domain()
        wanted: dict[str, tuple[Pod, str]] = {}
        held, self.is_ready = self._others_holds(sub_gang), True
        devices, kept = DeviceRoom(self._filters.allocator, self.holds), {}
        pieces: list[tuple[list[Pod], SubGang | None]] = []
        pieces += [(kind, part) for part in sub_gang.parts for kind in part.pod_sets]
        pieces += [(kind, None) for kind in pod_sets_of(sub_gang.loose_pods)]
        for number, (kind, part) in enumerate(pieces):
            pod, count = kind[0], len(kind)
            now, later = self._slots(pod, held)
            devices.limit(pod, now, later)
            if part is None or kind is part.pod_sets[0]:
                rows = self._rows(domain, part, count, now, later)
            if later[rows].sum() < count:
                return self.end()
            self.is_ready &= bool(now[rows].sum() >= count)
            columns, amounts = cluster.tensors.request(pod.requests)
            for copy, row in self._picks(rows, now, later, count):
                held[columns, row] += amounts
                uid = f"{self.gang} piece {number} copy {copy} on {cluster.table.names[row]}"
                wanted[uid] = self._stand_in(uid, pod), cluster.table.names[row]
                kept[uid] = devices.keep(uid, row)
        for uid in [uid for uid in self.holds if uid not in wanted]:
            self._end_hold(uid)
        for uid, hold in wanted.items():
            cluster.allocations.hold(uid, kept[uid])
            if self.holds.get(uid) != hold:
                cluster.hold(*hold, is_ours=True)
        self.holds = wanted
        return None

    def end(self) -> None:
        for uid in self.holds:
            self._end_hold(uid)
        self.gang, self.ends_at, self.holds = None, math.inf, {}

    def _end_hold(self, uid: str) -> None:
        self._cluster.end_hold(uid)
        self._cluster.allocations.hold(uid, ())

    def _domain(self) -> int | None:
        """Domains are numbered anew whenever the tree changes, so a node and a tier find ours."""
        (node_name, tier), tree = self._anchor, self._cluster.topology.tree
        row = self._cluster.table.rows.get(node_name)
        above = tree.upwards(int(tree.leaf_of[row])) if row is not None else ()
        return next((domain for domain in above if tree.tiers[domain] == tier), None)

    def _rows(
        self, domain: int | None, part: SubGang | None, count: int, now: Ints, later: Ints
    ) -> Ints:
        """A subgroup with a hard limit gets the domain in ours that is closest to holding it."""
        tree = self._cluster.topology.tree
        if domain is not None and part is not None and part.highest_tier is not None:
            domains = part.domains(tree, domain)
            domains = domains[tree.totals(later)[domains] >= count]
            domain = int(domains[tree.totals(now)[domains].argmax()]) if len(domains) else None
        return np.zeros(0, np.int64) if domain is None else tree.rows(domain)

    def _others_holds(self, sub_gang: SubGang) -> Ints:
        cluster, priority = self._cluster, min(kind[0].priority for kind in sub_gang.pod_sets)
        held = cluster.reservations.added_to(np.zeros_like(cluster.tensors.used), priority)
        for stand_in, node_name in self.holds.values():
            columns, amounts = cluster.tensors.request(stand_in.requests)
            held[columns, cluster.table.rows[node_name]] -= amounts
        return np.maximum(held, 0)

    def _slots(self, pod: Pod, held: Ints) -> tuple[Ints, Ints]:
        """By node: now, and when its jobs have ended."""
        cluster, pod_filters = self._cluster, self._filters.for_pod(pod)
        now, later = (
            count_slots(
                pod_filters,
                pod_filters.with_static_result(),
                used + np.minimum(held, MAX_AMOUNT - used),
            )
            for used in (cluster.tensors.used, cluster.placed.long_running_usage())
        )
        return now, later

    def _picks(self, rows: Ints, now: Ints, later: Ints, count: int) -> Iterator[tuple[int, int]]:
        """Each is a number within its node, and that node's row."""
        by_row = self._cluster.placed.by_row
        busy = rows[later[rows] > now[rows]].tolist()
        busy.sort(key=lambda row: len(by_row.get(row, ())) / (later[row] - now[row]))
        free = ((copy, row) for row in rows[now[rows] > 0].tolist() for copy in range(now[row]))
        coming = ((copy, row) for row in busy for copy in range(now[row], later[row]))
        return itertools.islice(itertools.chain(free, coming), count)

    def _stand_in(self, uid: str, pod: Pod) -> Pod:
        name, owner = self.gang.name if self.gang else "", Owner(RESERVATION, str(self.gang))
        return Pod(
            uid=uid,
            namespace=pod.namespace,
            name=name,
            controller=owner,
            priority=pod.priority,
            requests=pod.requests,
        )
