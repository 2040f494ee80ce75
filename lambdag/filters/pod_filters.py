"""All hard rules together: where a pod may go."""

from collections.abc import Iterable, Iterator

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.claims.dra.allocator import Allocator
from lambdag.claims.dra.match import DeviceMatch
from lambdag.claims.volumes import volume_claims
from lambdag.claims.volumes.match import VolumeMatch
from lambdag.cluster import changes
from lambdag.cluster.state import Cluster
from lambdag.filters.filter import Check, Trial
from lambdag.filters.inputs import Case
from lambdag.filters.plugins import (
    attach_limits,
    conflicts,
    devices,
    pod_affinity,
    resources,
    spread,
    volumes,
)
from lambdag.filters.static import Eligibility, Verdict
from lambdag.kernels import fit
from lambdag.kernels.jit import Mask
from lambdag.model.pods.pod import Pod
from lambdag.model.storage.storage import VolumeChoice
from lambdag.model.values import selectors

# After eligibility, in kube-scheduler's order: a node reports the first that it fails.
RULES = (
    conflicts.host_ports,
    resources.resources,
    conflicts.inline_disks,
    conflicts.single_pod_claims,
    attach_limits.attach_limits,
    volumes.volume_binding,
    volumes.volume_zone,
    spread.topology_spread,
    pod_affinity.affinity,
    pod_affinity.anti_affinity,
    pod_affinity.existing_anti_affinity,
    pod_affinity.affinity_without_awaited,
    devices.free_devices,
    devices.allocated_claims,
)
# These look beyond one node, so they run again as if our own nominees were placed. Otherwise a
# pod elsewhere in a nominee's domain could make its evictions pointless.
_WIDE_RULES = (
    conflicts.single_pod_claims,
    spread.topology_spread,
    pod_affinity.affinity,
    pod_affinity.anti_affinity,
    pod_affinity.existing_anti_affinity,
    pod_affinity.affinity_without_awaited,
)


class Rules:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.eligibility = Eligibility(cluster)
        self.allocator = Allocator(cluster)

    def reconfigure(self) -> None:
        self.eligibility = Eligibility(self.cluster)

    def assess(self, pod: Pod) -> "Assessment":
        return Assessment(self, pod)


class Assessment:
    """The rules, prepared for one pod. Valid until the cluster changes."""

    def __init__(self, rules: Rules, pod: Pod) -> None:
        self.cluster = cluster = rules.cluster
        self.eligibility = rules.eligibility
        self.pod = pod
        # If set, it rules out every node.
        self.cause = pod.blocker or _conflict(pod)
        if pod.claims and self.cause is None:
            self.cause = volume_claims.find_problem(cluster.storage, pod)
        self.devices: DeviceMatch | None = None
        if pod.device_claims and self.cause is None:
            self.cause = resource_claims.find_problem(cluster, pod)
            self.devices = None if self.cause else DeviceMatch(rules.allocator, pod)
        self._awaited = list(cluster.awaited.facing(pod))
        self._volumes: VolumeMatch | None = None
        self._today: list[Check] = []
        self._local: list[Check] = []
        self._with_nominees: list[Check] = []
        if self.cause is None:
            self._prepare_checks()
        self.checks = self._today + self._with_nominees

    def _prepare_checks(self) -> None:
        cluster, pod = self.cluster, self.pod
        if unbound := [c for use in pod.claims if not (c := cluster.storage.claims[use.key]).bound]:
            self._volumes = VolumeMatch(cluster, unbound)
        case = Case(cluster, pod, self._volumes, self._awaited, devices=self.devices)
        nominees = [cohort for cohort in self._awaited if cohort.is_ours]
        for rule in RULES:
            for check in rule(case):
                self._today.append(check)
                if not (nominees and rule in _WIDE_RULES):
                    self._local.append(check)
        for rule in _WIDE_RULES if nominees else ():
            for check in rule(Case(cluster, pod, self._volumes, assumed=nominees)):
                check.counts_awaited = False
                check.topics = (*check.topics, changes.NOMINEES)
                self._with_nominees.append(check)

    def with_verdict(self, verdict: Verdict = Verdict.ELIGIBLE) -> Mask:
        if self.cause is not None:
            return np.zeros(len(self.cluster.table), np.bool_)
        return np.equal(self.eligibility.verdicts(self.pod.constraints), int(verdict))

    def feasible(self, verdict: Verdict = Verdict.ELIGIBLE) -> Mask:
        """The nodes with this verdict that pass every check."""
        mask = self.with_verdict(verdict)
        for check in self.checks:
            self._keep_passing(check, mask)
        return mask

    def feasible_given_room(self) -> Mask:
        """The nodes that pass every check but the fit of the pod's requests and devices."""
        mask = self.with_verdict()
        for check in self.checks:
            if not isinstance(check, resources.Fit | devices.FreeDevices):
                self._keep_passing(check, mask)
        return mask

    def feasible_after_moves(self) -> Mask:
        """Those of them that have its devices, since pods that hold devices are not moved."""
        mask = self.feasible_given_room()
        if self.devices is not None:
            self.devices.keep_fitting(mask)
        return mask

    def rejections(self) -> Iterator[tuple[Check, Mask]]:
        """Each check that is the first to fail some eligible node, with those nodes."""
        mask = self.with_verdict()
        for check in self.checks:
            before = mask.copy()
            self._keep_passing(check, mask)
            if (failed := before & ~mask).any():
                yield check, failed

    def failures(self, among: Mask) -> Iterator[tuple[Check, Mask]]:
        """Each check with all of these nodes that it fails, whatever else they fail."""
        for check in self.checks:
            self._keep_passing(check, passing := among.copy())
            yield check, among & ~passing

    def fault(self) -> str | None:
        """An error that the search for devices meets. It stops the pod on every node."""
        if self.devices is None:
            return None
        mask = self.with_verdict()
        for check in self.checks:
            if isinstance(check, devices.FreeDevices):
                row = check.failing_row(mask)
                return None if row is None else self.devices.fault_on(row)
            self._keep_passing(check, mask)
        return None

    def curable(self) -> Mask:
        """Holds every node on which evicting the pods of lower priority would make room."""
        mask = self.with_verdict()
        mask &= self.fault() is None
        for check in self.checks:
            check.keep_curable(mask)
        return mask

    def is_out_of_reach(self, row: int) -> bool:
        """Whether the node fails a rule that no pod's leaving can change."""
        fixed = (check for check in self.checks if not check.depends_on_pods)
        return not (self._is_eligible(row) and Trial(fixed, row, ()).passes())

    def awaited_on(self, row: int) -> list[Pod]:
        """The pods whose held room this pod must leave alone."""
        pod, awaited = self.pod, self.cluster.awaited.on(row)
        return [
            each for each in awaited if each.uid != pod.uid and not each.yields_to(pod.priority)
        ]

    def still_holds(self, row: int) -> bool:
        """Whether a pod that already has its room on this node could be given it today."""
        if self.devices is not None and not self.devices.has_all_claims():
            return False
        # Our own later nominations allowed for this pod; another scheduler's could not.
        unaware = [
            each for each in self.awaited_on(row) if each.uid not in self.cluster.awaited.ours
        ]
        return self._passes(Trial(self._today, row, unaware), row, without=[self.pod])

    def held_room(self) -> tuple[int, Pod] | None:
        """A node that would take the pod but for an awaited one, and that one."""
        if not self._awaited:
            return None
        mask, tensors = self.with_verdict(), self.cluster.tensors
        fit.keep_fitting(
            tensors.allocatable, tensors.used, *tensors.request(self.pod.requests), mask
        )
        for check in self._today:
            if not isinstance(check, resources.Fit):
                check.keep_passing(mask)
        rows = (int(row) for cohort in self._awaited for row in cohort.rows[mask[cohort.rows]])
        return next(((row, other) for row in rows for other in self.awaited_on(row)), None)

    def will_fit(self, row: int, leaving: Iterable[Pod]) -> bool:
        """Once these pods have left the node, and our other nominees have been bound."""
        trial = Trial(self._local + self._with_nominees, row, self.awaited_on(row))
        return self._passes(trial, row, without=leaving)

    def volume_choices(self, row: int) -> tuple[VolumeChoice, ...]:
        return () if self._volumes is None else self._volumes.choices(row)

    def _is_eligible(self, row: int) -> bool:
        return self.cause is None and (
            self.eligibility.verdicts(self.pod.constraints).item(row) == Verdict.ELIGIBLE
        )

    def _passes(self, trial: Trial, row: int, without: Iterable[Pod]) -> bool:
        for pod in without:
            trial.shift(pod, -1)
        return self._is_eligible(row) and trial.passes()

    def _keep_passing(self, check: Check, mask: Mask) -> None:
        held_rows: set[int] = set()
        for cohort in self._awaited:
            if check.needs_gauge_for(cohort.pod):
                held_rows.update(cohort.rows[mask[cohort.rows]].tolist())
        check.keep_passing(mask)
        for row in held_rows:
            mask[row] = Trial([check], row, self.awaited_on(row)).passes()


def _conflict(pod: Pod) -> str | None:
    terms = pod.constraints.affinity
    if terms and selectors.named_nodes(terms) == frozenset():
        return "pod affinity terms conflict"
    return None
