"""Keeps the room that opens in one domain for one gang, so that small jobs cannot starve it."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from lambdag.cluster.tensors import MAX_AMOUNT
from lambdag.cluster.tree import Tree
from lambdag.kernels.jit import Ints
from lambdag.model.membership import GangId
from lambdag.model.pod import RESERVATION, Owner, Pod
from lambdag.planner.gangs.survey import count_slots
from lambdag.planner.gangs.units import Unit
from lambdag.rules.feasibility import Rules


class Reservation:
    """It holds no more than the gang needs: free room first, then the nodes closest to empty."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._cluster = rules.cluster
        self.gang: GangId | None = None
        self.domain_name = ""
        self.ends_at = math.inf
        self.holds: dict[str, tuple[Pod, str]] = {}  # By uid: a stand-in, and its node.

    def start(self, gang: GangId, unit: Unit, ends_at: float, shunned: str) -> bool:
        """False if no domain would hold the gang even when its jobs have ended."""
        tree = self._cluster.topology.tree
        domains = unit.domains(tree)
        domains = domains[~np.isin(tree.parents[domains], domains)]  # The widest fill soonest.
        lacking = np.zeros(len(tree), np.int64)
        for kind in unit.kinds:
            now, later = self._slots(kind[0], np.zeros_like(self._cluster.tensors.used))
            domains = domains[tree.totals(later)[domains] >= len(kind)]
            lacking += np.maximum(len(kind) - tree.totals(now), 0)
        names = [branch.name for branch in tree.branches]
        for domain in sorted(domains.tolist(), key=lambda d: (names[d] == shunned, lacking[d])):
            self.gang, self.domain_name, self.ends_at = gang, names[domain], ends_at
            self._anchor = self._cluster.table.names[tree.rows(domain)[0]], int(tree.tiers[domain])
            self.adjust(unit)
            if self.gang is not None:
                return True
        return False

    def adjust(self, unit: Unit) -> bool:
        """Follow the room that has opened. True if all that is held is now free."""
        cluster = self._cluster
        rows, gang = self._rows(cluster.topology.tree), self.gang
        wanted: dict[str, tuple[Pod, str]] = {}
        taken, is_ripe = np.zeros_like(cluster.tensors.used), True
        for number, kind in enumerate(unit.kinds):
            pod, count = kind[0], len(kind)
            now, later = self._slots(pod, taken)
            if later[rows].sum() < count:
                self.end()
                return False
            is_ripe &= bool(now[rows].sum() >= count)
            columns, amounts = cluster.tensors.request(pod.requests)
            for copy, row in self._picks(rows, now, later, count):
                taken[columns, row] += amounts
                uid = f"{gang} kind {number} copy {copy} on {cluster.table.names[row]}"
                wanted[uid] = self._stand_in(uid, pod), cluster.table.names[row]
        for uid in [uid for uid in self.holds if uid not in wanted]:
            cluster.end_hold(uid)
        for uid, held in wanted.items():
            if self.holds.get(uid) != held:
                cluster.hold(*held, is_ours=True)
        self.holds = wanted
        return is_ripe

    def end(self) -> None:
        for uid in self.holds:
            self._cluster.end_hold(uid)
        self.gang, self.ends_at, self.holds = None, math.inf, {}

    def _rows(self, tree: Tree) -> Ints:
        """Domains are numbered anew whenever the tree changes, so a node and a tier find ours."""
        node_name, tier = self._anchor
        row = self._cluster.table.rows.get(node_name)
        above = tree.upwards(int(tree.homes[row])) if row is not None else ()
        return next((tree.rows(d) for d in above if tree.tiers[d] == tier), np.zeros(0, np.int64))

    def _slots(self, pod: Pod, taken: Ints) -> tuple[Ints, Ints]:
        """By node, with `taken` in place of our own holds: now, and when its jobs have ended."""
        cluster, assessment = self._cluster, self._rules.assess(pod)
        held = cluster.awaited.added_to(np.zeros_like(taken), pod.priority)
        for stand_in, node_name in self.holds.values():
            if not stand_in.yields_to(pod.priority):
                columns, amounts = cluster.tensors.request(stand_in.requests)
                held[columns, cluster.table.rows[node_name]] -= amounts
        held, mask = np.maximum(held, 0) + taken, assessment.with_verdict()
        now, later = (
            count_slots(assessment, mask, used + np.minimum(held, MAX_AMOUNT - used))
            for used in (cluster.tensors.used, cluster.placed.lasting_usage())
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
