"""Seats a gang's pods one by one within a domain, under every rule."""

from collections.abc import Mapping, Sequence

import numpy as np

from lambdag.cluster.changes import ChangeKey
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.choices import Choices
from lambdag.model.pods.membership import MAX_SIZE
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs import capacity, distribute, sub_gangs
from lambdag.planner.gangs.journal import Journal, TrialSeat
from lambdag.planner.preemption.victims import VictimSearch
from lambdag.planner.queue.queue import QueuedPod
from lambdag.scoring.profiles import Profiles

# Each member chooses its victims among this many nodes.
_CANDIDATES_PER_MEMBER = 8


class GangPlacer:
    """With `victims`, a pod that finds no room evicts others."""

    def __init__(
        self,
        filters: Filters,
        profiles: Profiles,
        journal: Journal,
        entries: Mapping[str, QueuedPod],
        victims: VictimSearch | None = None,
    ) -> None:
        self.filters = filters
        self.profiles = profiles
        self.journal = journal
        self.evicts = victims is not None
        self.allowed_nodes: Mask | None = None  # If set, no pod is seated outside it.
        self.tries = 0
        self.failure = ""  # Of the last pod that found no node at all.
        self.change_keys: set[ChangeKey] = set()
        self._cluster = filters.cluster
        self._tree = filters.cluster.topology.tree
        self._entries = entries
        self._victims = victims

    def seat_all(
        self, pods: Sequence[Pod], domain: int, near: list[int] | None, spare: int
    ) -> bool:
        """Close to the rows in `near`, unless that is None.

        False as soon as more than `spare` have found no seat.
        """
        put_off, missed = list[Pod](), 0
        for kind in self.largest_first(sub_gangs.pod_sets_of(pods)):
            previous = None
            for pod, home in zip(kind, self._homes(kind, domain, near), strict=True):
                row = self.seat(pod, self._choices(pod, previous, home, domain))
                if row is None and (pod.inter_pod.affinity or pod.inter_pod.hard_spread):
                    put_off.append(pod)  # A later member may open a node for it.
                elif row is None and (missed := missed + 1) > spare:
                    return False
                elif row is not None and near is not None:
                    near.append(previous := row)
        for pod in put_off:
            home = self._tree.lowest_common(near or ())
            row = self.seat(pod, self._choices(pod, None, home, domain))
            if row is None and (missed := missed + 1) > spare:
                return False
        return True

    def seat(self, pod: Pod, choices: Sequence[Ints]) -> int | None:
        """On the best node of the first choice that has one. The last choice holds all others."""
        self.tries += 1
        if self.allowed_nodes is not None:
            choices = [rows[self.allowed_nodes[rows]] for rows in choices]
        pod_filters = self.filters.for_pod(pod)
        feasible = pod_filters.feasible()
        if not feasible[choices[-1]].any():
            if not self._evict_for(pod_filters, choices[-1]):
                self.change_keys |= capacity.change_keys_of(pod_filters)
                if not feasible.any():
                    self.failure = f"For {pod.name}, {diagnosis.why_unschedulable(pod_filters)}"
                return None
            pod_filters = self.filters.for_pod(pod)
            feasible = pod_filters.feasible()
        if failed_nodes := self._entries[pod.uid].failed_nodes:
            others = feasible & ~self._cluster.attributes.name.is_one_of(
                failed_nodes, np.arange(len(feasible))
            )
            feasible = others if others[choices[-1]].any() else feasible
        for choice in choices:
            if len(rows := choice[feasible[choice]]):
                return self._seat_on_best(pod_filters, rows)
        return None

    def _seat_on_best(self, pod_filters: PodFilters, rows: Ints) -> int:
        pod, row, devices = pod_filters.pod, int(rows[0]), Choices().devices
        if len(rows) > 1 or pod.resource_claims:
            context = self.profiles.context(pod, pod_filters.devices)
            row = self.profiles.pipeline(pod).best_of(context, rows).row
            devices = context.devices.choices(row)
        self.journal.seat(TrialSeat(pod, row, Choices(pod_filters.volume_choices(row), devices)))
        return row

    def largest_first(self, pod_sets: list[list[Pod]]) -> list[list[Pod]]:
        """By the share of the cluster that one pod takes of its scarcest resource or device."""
        if len(pod_sets) < 2:
            return pod_sets
        totals = np.maximum(self._cluster.topology.totals()[0][:, 0], 1)

        def size(kind: list[Pod]) -> float:
            columns, amounts = self._cluster.tensors.request(kind[0].requests)
            return max(float((amounts / totals[columns]).max(initial=0)), of_devices(kind[0]))

        def of_devices(pod: Pod) -> float:
            if not pod.resource_claims:
                return 0.0
            slots = np.full(len(self._cluster.table), MAX_SIZE)
            capacity.limit_by_devices(self.filters.for_pod(pod), slots, when_idle=self.evicts)
            return 1 / max(int(slots.sum()), 1)

        return sorted(pod_sets, key=size, reverse=True)

    def members_by_domain(self, rows: Sequence[int]) -> Ints:
        return self._tree.totals(
            np.bincount(np.array(rows, np.int64), minlength=len(self._tree.leaf_of))
        )

    def _homes(self, kind: list[Pod], domain: int, near: list[int] | None) -> list[int | None]:
        """For each pod, the domain on whose own nodes it should go."""
        homes: list[int | None] = []
        if near is not None:
            slots = capacity.CapacityBound(self.filters).domain_slots(kind[0])
            shares = distribute.distribute(
                self._tree, domain, len(kind), slots, self.members_by_domain(near)
            )
            homes = [share.domain for share in sorted(shares) for _ in range(share.pods)]
        return homes + [None] * (len(kind) - len(homes))

    def _choices(self, pod: Pod, previous: int | None, home: int | None, domain: int) -> list[Ints]:
        """Ever wider, up to the whole domain."""
        tree, choices = self._tree, []
        if home is not None and domain in (path := list(tree.upwards(home))):
            # The next rank shares the node while there is room, unless it has wishes of its own.
            has_wishes = pod.inter_pod.preferred or pod.inter_pod.soft_spread
            if previous is not None and tree.leaf_of[previous] == home and not has_wishes:
                choices.append(np.array([previous]))
            choices += [tree.own_rows(home), *map(tree.rows, path[: path.index(domain)])]
        return [*choices, tree.rows(domain)]

    def _evict_for(self, pod_filters: PodFilters, rows: Ints) -> bool:
        if self._victims is None:
            return False
        failed_nodes = self._entries[pod_filters.pod.uid].failed_nodes
        candidate = self._victims.best(pod_filters, failed_nodes, rows, _CANDIDATES_PER_MEMBER)
        if candidate is not None:
            self.journal.remove([*candidate.victims, *candidate.leaving])
        return candidate is not None
