"""All filters together: where a pod may go."""

import copy
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from lambdag.claims.dra import obstacles, resource_claims
from lambdag.claims.dra.allocator import Allocator
from lambdag.claims.dra.match import DeviceMatch
from lambdag.claims.volumes import volume_claims
from lambdag.claims.volumes.match import VolumeMatch
from lambdag.cluster.changes import Change, PodQuery
from lambdag.cluster.pods.reservations import Reservation, ReservedGroup
from lambdag.cluster.state import Cluster
from lambdag.filters import registry
from lambdag.filters.ended import EndedPods
from lambdag.filters.filter import Filter, FixedFilter, NodeDryRun
from lambdag.filters.inputs import FilterInput
from lambdag.filters.plugins import (
    devices,
    resources,
)
from lambdag.filters.signatures import footprint_seen_by
from lambdag.filters.static import StaticFilterResult, StaticFilters
from lambdag.kernels import fit
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.api.wire import Toleration
from lambdag.model.pods.pod import Pod
from lambdag.model.storage.storage import VolumeChoice
from lambdag.model.values import selectors
from lambdag.model.values.taints import MOVE_KEY

_MOVE_TOLERATION = Toleration(MOVE_KEY, "Exists")


class Filters:
    """What the filters keep from one pod to the next."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.static = StaticFilters(cluster)
        self.allocator = Allocator(cluster)
        self.past_move_taint: set[str] = set()  # The uids of the running plan's pods.
        self.ended: EndedPods | None = None

    def reconfigure(self) -> None:
        self.static = StaticFilters(self.cluster)

    def looking_past(self, has_ended: Callable[[Pod], bool]) -> "Filters":
        """A copy for one trial, in which these pods keep no other out of their domain."""
        filters = copy.copy(self)
        filters.ended = EndedPods(self.cluster.placed, has_ended)
        return filters

    def for_pod(self, pod: Pod) -> "PodFilters":
        return PodFilters(self, pod)


class PodFilters:
    """The filters, prepared for one pod. They are valid until the cluster changes."""

    def __init__(self, filters: Filters, pod: Pod) -> None:
        self.cluster = cluster = filters.cluster
        self.static = filters.static
        self._ended = filters.ended
        self._allocator = filters.allocator
        self.pod = pod
        self._constraints = constraints = pod.constraints
        if pod.uid in filters.past_move_taint:
            tolerations = (*constraints.tolerations, _MOVE_TOLERATION)
            self._constraints = replace(constraints, tolerations=tolerations)
        # If set, it rules out every node.
        self.cause = pod.unsupported or _conflict(pod)
        if pod.pvcs and self.cause is None:
            self.cause = volume_claims.find_problem(cluster.storage, pod)
        self.devices: DeviceMatch | None = None
        if cluster.needs_devices(pod) and self.cause is None:
            self.cause = resource_claims.find_problem(cluster, pod)
            self.devices = None if self.cause else DeviceMatch(filters.allocator, pod)
        self._reserved: list[ReservedGroup] = []
        if cluster.reservations.by_uid:
            self._reserved += cluster.reservations.groups_against(pod, footprint_seen_by(pod))
        self.allows_moves = True  # Whether the batch optimizer may give it another node.
        self._volumes: VolumeMatch | None = None
        self._today: list[Filter] = []
        self._local: list[Filter] = []
        self._spanning: list[Filter] = []  # As of today, with no nominee counted beyond its node.
        self._with_nominees: list[Filter] = []
        if self.cause is None:
            self._prepare()
        self.filters = self._today + self._with_nominees

    def _prepare(self) -> None:
        cluster, pod = self.cluster, self.pod
        if pod.pvcs:
            claims = (cluster.storage.claims[use.key] for use in pod.pvcs)
            if unbound := [each for each in claims if not each.bound]:
                self._volumes = VolumeMatch(cluster, unbound)
        given = FilterInput(
            cluster, pod, self._volumes, self._reserved, (), self.devices, self._ended
        )
        for plugin in registry.concerning(pod):
            for filter_ in plugin.prepare(given):
                self.allows_moves &= plugin.allows_moves
                self._today.append(filter_)
                (self._spanning if plugin.spans_nodes else self._local).append(filter_)
        if self._reserved and (nominees := [group for group in self._reserved if group.is_ours]):
            self._with_nominees = self._spanning_nodes(nominees)

    def with_static_result(self, result: StaticFilterResult = StaticFilterResult.ELIGIBLE) -> Mask:
        if self.cause is not None:
            return np.zeros(len(self.cluster.table), np.bool_)
        if result is StaticFilterResult.ELIGIBLE:
            return self.static.eligible(self._constraints)
        return np.equal(self.static.results(self._constraints), int(result))

    def feasible(self, result: StaticFilterResult = StaticFilterResult.ELIGIBLE) -> Mask:
        """The nodes with this static result that pass every other filter."""
        mask = self.with_static_result(result)
        for filter_ in self.filters:
            self._keep_passing(filter_, mask)
        return mask

    def feasible_given_room(self) -> Mask:
        """The nodes that pass every filter but the fit of the pod's requests and devices."""
        mask = self.with_static_result()
        for filter_ in self.filters:
            if not isinstance(filter_, resources.Fit | devices.DeviceFit):
                self._keep_passing(filter_, mask)
        return mask

    def feasible_after_moves(self) -> Mask:
        """The nodes that moves could open. They must have the devices for its own claims."""
        mask = self.feasible_given_room()
        if self.devices is not None and self.pod.resource_claims:
            self.devices.keep_fitting(mask)
        return mask

    def rejections(self) -> Iterator[tuple[Filter, Mask]]:
        """Each filter that is the first to fail some eligible node, with those nodes."""
        mask, lacks_devices = self.with_static_result(), None
        for filter_ in self.filters:
            before = mask.copy()
            self._keep_passing(filter_, mask)
            if isinstance(filter_, resources.Fit):
                # As in kube-scheduler, a lack of devices is the last thing to be reported.
                lacks_devices = filter_.lacks_only_devices()
                mask |= False if lacks_devices is None else before & lacks_devices
            if (failed := before & ~mask).any():
                yield filter_, failed
        if lacks_devices is not None and (failed := mask & lacks_devices).any():
            yield FixedFilter({devices.NO_DEVICES: failed}), failed

    def failures(self, among: Mask) -> Iterator[tuple[Filter, Mask]]:
        """Each filter with all of these nodes that it fails, whatever else they fail."""
        for filter_ in self.filters:
            self._keep_passing(filter_, passing := among.copy())
            yield filter_, among & ~passing

    def fault(self) -> str | None:
        """An error that the search for devices meets. It stops the pod on every node."""
        if self.devices is None:
            return None
        mask = self.with_static_result()
        for filter_ in self.filters:
            if isinstance(filter_, devices.DeviceFit):
                row = filter_.failing_row(mask)
                return None if row is None else self.devices.fault_on(row)
            self._keep_passing(filter_, mask)
        return None

    def kept_out_devices(self, row: int | None = None) -> dict[str, Ints]:
        """By cause: the nodes whose devices for the pod are kept out.

        It asks of this row, or else of the nodes that lack nothing but room.
        """
        if self.cause is not None or not obstacles.may_concern(self.cluster, self.pod):
            return {}
        rows = np.flatnonzero(self.feasible_given_room()) if row is None else np.array([row])
        return obstacles.find(self._allocator, self.pod, rows)

    def resolvable(self) -> Mask:
        """The nodes where evicting pods of lower priority may make room. It misses none."""
        mask = self.with_static_result()
        mask &= self.fault() is None
        for filter_ in self.filters:
            filter_.keep_resolvable(mask)
        return mask

    def is_out_of_reach(self, row: int) -> bool:
        """Whether the node fails a filter that no pod's leaving can change."""
        fixed = (filter_ for filter_ in self.filters if not filter_.depends_on_pods)
        return not (self._is_eligible(row) and NodeDryRun(fixed, row, ()).passes())

    def reserved_on(self, row: int) -> list[Pod]:
        """The pods whose reserved room on this node the pod must leave alone."""
        return [each.pod for each in self.cluster.reservations.against(self.pod, row)]

    def still_holds(self, row: int) -> bool:
        """Whether a pod that already has its room on this node could be given it today."""
        if self.devices is not None and not self.devices.has_all_claims():
            return False
        if self.pod.extended_requests and not self._has_extended_claim(row):
            return False
        # Our own later nominations allowed for this pod; another scheduler's could not.
        reservations = self.cluster.reservations.against(self.pod, row)
        unaware = [each.pod for each in reservations if not each.purpose.is_ours]
        filters = [each for each in self._today if not isinstance(each, devices.DeviceFit)]
        return self._passes(NodeDryRun(filters, row, unaware), row, without=[self.pod])

    def _has_extended_claim(self, row: int) -> bool:
        """Whether a placed pod has just the claim that its extended resources need there today."""
        cluster, allocations = self.cluster, self.cluster.allocations
        key = cluster.placements[self.pod.uid].pod.extended_claim
        if (wanted := cluster.extended.claim_on(self.pod, row)) is None:
            return not key
        if (claim := allocations.find(key)) is None or claim.terminating:
            return False
        choice, inventory = allocations.choice_for(claim), cluster.inventory
        if choice is None or choice.allocation is None:
            return False
        return (
            claim.spec.options == wanted.spec.options
            and self.pod.uid in allocations.users(claim)
            and not inventory.is_overdrawn(
                inventory.tensors().free_devices, choice.allocation.results
            )
        )

    def blocking_reservations(self) -> Iterator[Reservation]:
        """The reservations without which their nodes would take the pod."""
        if not self._reserved:
            return
        mask, tensors = self.with_static_result(), self.cluster.tensors
        fit.keep_fitting(
            tensors.allocatable, tensors.used, *tensors.request(self.pod.requests), mask
        )
        for filter_ in self._today:
            if not isinstance(filter_, resources.Fit):
                filter_.keep_passing(mask)
        found = {row for group in self._reserved for row in group.rows[mask[group.rows]].tolist()}
        rows = sorted(found, key=self.cluster.table.names.__getitem__)
        for row in rows:
            yield from self.cluster.reservations.against(self.pod, row)

    def will_fit(self, row: int, is_gone: Callable[[Pod], bool]) -> bool:
        """Whether it fits once these pods have left, from any node, and our nominees are bound."""
        nominees = [group for group in self._reserved if group.is_ours]
        spanning = self._with_nominees if nominees else self._spanning
        if gone := self._gone_elsewhere(row, is_gone):
            spanning = self._spanning_nodes(nominees + gone)
        dry_run = NodeDryRun(self._local + spanning, row, self.reserved_on(row))
        return self._passes(dry_run, row, without=filter(is_gone, self.cluster.placed.on(row)))

    def _gone_elsewhere(self, row: int, is_gone: Callable[[Pod], bool]) -> list[ReservedGroup]:
        """The pods that its affinity or spread counts today and should not, each as minus one."""
        cluster, gone = self.cluster, dict[str, ReservedGroup]()
        for match in self.pod.inter_pod.counted if self.cause is None else ():
            query = PodQuery((match,), preemptible_by=self.pod.priority)
            for other in set(cluster.selector_counts.count(query).rows.tolist()) - {row}:
                for pod in filter(is_gone, cluster.placed.on(other)):
                    gone[pod.uid] = ReservedGroup(pod, True, np.array([other]), np.array([-1]))
        return list(gone.values())

    def _spanning_nodes(self, assumed: list[ReservedGroup]) -> list[Filter]:
        """The filters that look beyond one node, with these pods counted as placed."""
        given = FilterInput(
            self.cluster, self.pod, self._volumes, assumed=assumed, ended=self._ended
        )
        plugins = (each for each in registry.concerning(self.pod) if each.spans_nodes)
        filters = [each for plugin in plugins for each in plugin.prepare(given)]
        for filter_ in filters:
            filter_.counts_reserved = False
            filter_.change_keys = (*filter_.change_keys, Change.NOMINATIONS)
        return filters

    def volume_choices(self, row: int) -> tuple[VolumeChoice, ...]:
        return () if self._volumes is None else self._volumes.choices(row)

    def _is_eligible(self, row: int) -> bool:
        return self.cause is None and (
            self.static.results(self._constraints).item(row) == StaticFilterResult.ELIGIBLE
        )

    def _passes(self, dry_run: NodeDryRun, row: int, without: Iterable[Pod]) -> bool:
        for pod in without:
            dry_run.shift(pod, -1)
        return self._is_eligible(row) and dry_run.passes()

    def _keep_passing(self, filter_: Filter, mask: Mask) -> None:
        if not self._reserved:
            filter_.keep_passing(mask)
            return
        reserved_rows: set[int] = set()
        for group in self._reserved:
            if filter_.is_affected_by(group.pod):
                reserved_rows.update(group.rows[mask[group.rows]].tolist())
        filter_.keep_passing(mask)
        for row in reserved_rows:
            mask[row] = NodeDryRun([filter_], row, self.reserved_on(row)).passes()


def _conflict(pod: Pod) -> str | None:
    terms = pod.constraints.affinity
    if terms and selectors.named_nodes(terms) == frozenset():
        return "pod affinity terms conflict"
    return None
