"""Places a gang's pods one by one within a domain, under every filter."""

from collections.abc import Mapping, Sequence

import numpy as np

from lambdag.cluster.changes import ChangeKey, PodQuery
from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.state import Cluster
from lambdag.cluster.transaction import Assignment, Transaction
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.gangs.spec import MAX_SIZE, GangId
from lambdag.model.pods.inter_pod import AffinityTerm
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs import capacity, distribute
from lambdag.planner.gangs.cleared import ClearedNodes
from lambdag.planner.placement.place_pod import assign, avoid_failed_nodes, work_on_nodes
from lambdag.planner.queue.queue import QueuedPod
from lambdag.planner.steps import Steps
from lambdag.scoring.profiles import Profiles

_WORK_PER_TRY = 20
_SPARE_TRIES = 6000


class GangPlacer:
    """Places members in a transaction. With `cleared`, they may take the room of victims."""

    def __init__(
        self,
        filters: Filters,
        profiles: Profiles,
        transaction: Transaction,
        entries: Mapping[str, QueuedPod],
    ) -> None:
        self.filters = filters
        self.profiles = profiles
        self.transaction = transaction
        self.cleared: ClearedNodes | None = None
        # If set, no pod is placed outside it. It can hold a hard limit, so only ever narrow it.
        self.allowed_nodes: Mask | None = None
        self.places_spares = True  # Or else only the members that a minimum needs.
        self.tries = 0
        self.spare_tries = _SPARE_TRIES  # For backtracking. All domains and trials share them.
        self.failure = ""  # Of the last pod that found no node at all.
        self.change_keys: set[ChangeKey] = set()
        self._cluster = filters.cluster
        self._tree = filters.cluster.topology.tree
        self._entries = entries

    @property
    def evicts(self) -> bool:
        return self.cleared is not None

    @property
    def work_per_try(self) -> int:
        return _WORK_PER_TRY + work_on_nodes(self._cluster)

    def bound(self) -> capacity.CapacityBound:
        used = None if self.cleared is None else self.cleared.used()
        return capacity.CapacityBound(
            self.filters, evicts=self.evicts, used=used, allowed_nodes=self.allowed_nodes
        )

    def place_all(
        self, pod_sets: list[list[Pod]], domain: int, near: list[int] | None, spare: int
    ) -> Steps[bool]:
        """Place the pods close to the rows in `near`, unless that is None.

        False as soon as more than `spare` have found no node.
        """
        put_off, missed = list[Pod](), 0
        for pod_set in self.largest_first(pod_sets):
            previous = None
            for pod, leaf in zip(pod_set, self.leaves(pod_set, domain, near), strict=True):
                row = yield from self.place(pod, self.choices(pod, previous, leaf, domain))
                if row is None and (pod.inter_pod.affinity or pod.inter_pod.hard_spread):
                    put_off.append(pod)  # A later member may open a node for it.
                elif row is None and (missed := missed + 1) > spare:
                    return False
                elif row is not None and near is not None:
                    near.append(previous := row)
        for pod in put_off:
            leaf = self._tree.lowest_common(near or ())
            row = yield from self.place(pod, self.choices(pod, None, leaf, domain))
            if row is None and (missed := missed + 1) > spare:
                return False
        return True

    def place(self, pod: Pod, choices: Sequence[Ints]) -> Steps[int | None]:
        """Place the pod on the best node of the first choice that has one. The last holds all."""
        yield self.work_per_try
        self.tries += 1
        if self.allowed_nodes is not None:
            choices = [rows[self.allowed_nodes[rows]] for rows in choices]
        pod_filters = self.filters.for_pod(pod)
        if self.cleared is not None:
            if (assignment := self.cleared.assign(pod_filters, self.profiles, choices)) is not None:
                self.transaction.place(assignment)
            return assignment and assignment.row
        feasible = pod_filters.feasible()
        if not feasible[choices[-1]].any():
            self.change_keys |= capacity.change_keys_of(pod_filters)
            if not feasible.any():
                self.failure = f"For {pod.name}, {diagnosis.why_unschedulable(pod_filters)}"
            return None
        if (queued := self._entries[pod.uid]).failed_nodes:
            within = feasible & np.isin(np.arange(len(feasible)), choices[-1])
            feasible = avoid_failed_nodes(self._cluster, queued, within)
        for choice in choices:
            if len(rows := choice[feasible[choice]]):
                return self._place_on_best(pod_filters, rows)
        return None

    def _place_on_best(self, pod_filters: PodFilters, rows: Ints) -> int:
        pod = pod_filters.pod
        assignment = Assignment(pod, int(rows[0]))
        if len(rows) > 1 or pod_filters.devices or pod.pvcs:
            context = self.profiles.context(pod, pod_filters.devices)
            row = self.profiles.pipeline(pod).best_of(context, rows).row
            assignment = assign(pod_filters, context, row)
        self.transaction.place(assignment)
        return assignment.row

    def have_partners(self, pods: list[Pod]) -> bool:
        """Whether the required affinity of those that are placed holds, as the Bindings need.

        A pod that is its own partner may go anywhere if it is the first. Once there are others,
        one of them must be near it.
        """
        counts, placed = self._cluster.selector_counts, self.transaction.assignments
        holders: dict[tuple[AffinityTerm, ...], list[Pod]] = {}
        for pod in pods:
            if pod.inter_pod.affinity and pod.uid in placed:
                holders.setdefault(pod.inter_pod.affinity, []).append(pod)
        for terms, own in holders.items():
            query = PodQuery(tuple(term.pods for term in terms))
            rows = [placed[pod.uid].row for pod in own if counts.counts(query, pod)]
            tally, is_counted, is_alone = counts.count(query), False, False
            for term in terms:
                codes, code_limit = self._cluster.attributes.label(term.topology_key).domains()
                is_counted = is_counted | (codes[tally.rows] != MISSING)
                totals = np.bincount(codes[tally.rows], tally.counts, code_limit)
                is_alone |= bool((totals[codes[rows]] < 2).any())
            if is_alone and tally.counts[is_counted].sum() > 1:
                return False
        return True

    def largest_first(self, pod_sets: list[list[Pod]]) -> list[list[Pod]]:
        """Sort by the share that one pod takes of the cluster's scarcest resource or device."""
        if len(pod_sets) < 2:
            return pod_sets
        totals = np.maximum(self._cluster.topology.totals()[0][:, 0], 1)

        def size(pod_set: list[Pod]) -> float:
            columns, amounts = self._cluster.tensors.request(pod_set[0].requests)
            return max(float((amounts / totals[columns]).max(initial=0)), of_devices(pod_set[0]))

        def of_devices(pod: Pod) -> float:
            if not pod.resource_claims:  # The totals include devices behind extended resources.
                return 0.0
            slots = np.full(len(self._cluster.table), MAX_SIZE)
            capacity.limit_by_devices(self.filters.for_pod(pod), slots, when_idle=self.evicts)
            return 1 / max(int(slots.sum()), 1)

        return sorted(pod_sets, key=size, reverse=True)

    def members_by_domain(self, rows: Sequence[int]) -> Ints:
        return self._tree.totals(
            np.bincount(np.array(rows, np.int64), minlength=len(self._tree.leaf_of))
        )

    def leaves(self, pod_set: list[Pod], domain: int, near: list[int] | None) -> list[int | None]:
        """For each pod, the domain on whose own nodes it should go."""
        leaves: list[int | None] = []
        if near is not None:
            slots = self.bound().domain_slots(pod_set)
            shares = distribute.distribute(
                self._tree, domain, len(pod_set), slots, self.members_by_domain(near)
            )
            leaves = [share.domain for share in sorted(shares) for _ in range(share.pods)]
        return leaves + [None] * (len(pod_set) - len(leaves))

    def choices(self, pod: Pod, previous: int | None, leaf: int | None, domain: int) -> list[Ints]:
        """The nodes to try, ever wider, up to the whole domain."""
        tree, choices = self._tree, []
        if leaf is not None and domain in (path := list(tree.upwards(leaf))):
            # The next rank shares the node while there is room, unless it prefers otherwise.
            has_preferences = pod.inter_pod.preferred or pod.inter_pod.soft_spread
            if previous is not None and tree.leaf_of[previous] == leaf and not has_preferences:
                choices.append(np.array([previous]))
            choices += [tree.own_rows(leaf), *map(tree.rows, path[: path.index(domain)])]
        return [*choices, tree.rows(domain)]


def may_strand(cluster: Cluster, gang: GangId, waiting: Sequence[Pod]) -> bool:
    """Whether one of these pods could fail an assumed member's check before its Binding.

    That member is the first of its affinity, and needs a partner nearby once there is any.
    """
    counts = cluster.selector_counts
    for uid in cluster.gangs[gang].assumed_uids:
        if terms := (first := cluster.placements[uid].pod).inter_pod.affinity:
            query = PodQuery(tuple(term.pods for term in terms))
            if counts.counts(query, first) and counts.count(query).counts.sum() == 1:
                others = (pod for pod in waiting if pod.inter_pod.affinity != terms)
                if any(counts.counts(query, pod) for pod in others):
                    return True
    return False
