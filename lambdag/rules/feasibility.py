"""All hard rules together: where a pod may go."""

from collections.abc import Iterable, Iterator

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.devices import claims
from lambdag.devices.volumes import VolumeMatch
from lambdag.kernels.jit import Mask
from lambdag.model import selectors
from lambdag.model.config import Config
from lambdag.model.pod import Pod
from lambdag.model.storage import VolumeChoice
from lambdag.rules import attach_limits, clashes, pod_affinity, resources, spread, volumes
from lambdag.rules.checks import Case, Check
from lambdag.rules.eligibility import Eligibility, Verdict

# After eligibility, in kube-scheduler's order: a node reports the first that it fails.
RULES = (
    clashes.host_ports,
    resources.resources,
    clashes.inline_disks,
    clashes.single_pod_claims,
    attach_limits.attach_limits,
    volumes.volume_binding,
    volumes.volume_zone,
    spread.topology_spread,
    pod_affinity.affinity,
    pod_affinity.anti_affinity,
    pod_affinity.existing_anti_affinity,
    pod_affinity.affinity_without_awaited,
)


class Rules:
    def __init__(self, cluster: Cluster, config: Config) -> None:
        self.cluster = cluster
        self.eligibility = Eligibility(cluster, config)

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
            self.cause = claims.find_problem(cluster.storage, pod)
        self.checks: list[Check] = []
        self._volumes = None
        if self.cause is None:
            unbound = [c for use in pod.claims if not (c := cluster.storage.claims[use.key]).bound]
            self._volumes = VolumeMatch(cluster, unbound) if unbound else None
            case = Case(cluster, pod, self._volumes)
            self.checks = [check for rule in RULES for check in rule(case)]

    def with_verdict(self, verdict: Verdict = Verdict.ELIGIBLE) -> Mask:
        if self.cause is not None:
            return np.zeros(len(self.cluster.table), np.bool_)
        return np.equal(self.eligibility.verdicts(self.pod.constraints), verdict.value)

    def feasible(self, verdict: Verdict = Verdict.ELIGIBLE) -> Mask:
        """The nodes with this verdict that pass every check."""
        mask = self.with_verdict(verdict)
        for check in self.checks:
            self._keep_passing(check, mask)
        return mask

    def rejections(self) -> Iterator[tuple[Check, Mask]]:
        """Each check that is the first to fail some eligible node, with those nodes."""
        mask = self.with_verdict()
        for check in self.checks:
            before = mask.copy()
            self._keep_passing(check, mask)
            if (failed := before & ~mask).any():
                yield check, failed

    def curable(self) -> Mask:
        """Holds every node on which evicting the pods of lower priority would make room."""
        mask = self.with_verdict()
        for check in self.checks:
            check.keep_curable(mask)
        return mask

    def is_out_of_reach(self, row: int) -> bool:
        """Whether the node fails a rule that no pod's leaving can change."""
        fixed = (check for check in self.checks if not check.depends_on_pods)
        return not (self.with_verdict()[row] and Trial(fixed, row, ()).passes())

    def awaited_on(self, row: int) -> list[Pod]:
        """The pods whose held room this pod must leave alone."""
        pod, awaited = self.pod, self.cluster.awaited.on(row)
        return [
            each for each in awaited if each.uid != pod.uid and not each.yields_to(pod.priority)
        ]

    def still_holds(self, row: int, awaited: Iterable[Pod]) -> bool:
        """Whether a pod that already has its room on this node could be given it today."""
        trial = Trial(self.checks, row, awaited)
        trial.shift(self.pod, -1)
        return bool(self.with_verdict()[row]) and trial.passes()

    def volume_choices(self, row: int) -> tuple[VolumeChoice, ...]:
        return () if self._volumes is None else self._volumes.choices(row)

    def _keep_passing(self, check: Check, mask: Mask) -> None:
        held_rows = []
        if check.depends_on_pods and check.counts_awaited and not check.includes_awaited:
            held_rows = [row for row in self.cluster.awaited.by_row if mask[row]]
        check.keep_passing(mask)
        for row in held_rows:
            mask[row] = Trial([check], row, self.awaited_on(row)).passes()


class Trial:
    """One node as it would be with its awaited pods, and with or without some others."""

    def __init__(self, checks: Iterable[Check], row: int, awaited: Iterable[Pod]) -> None:
        self._gauges = []
        self._fixed_pass = True
        awaited = list(awaited)
        for check in checks:
            gauge = check.gauge(row)
            if not check.depends_on_pods:
                self._fixed_pass &= gauge.passes()
                continue
            for other in awaited if check.counts_awaited else ():
                gauge.shift(other, +1)
            self._gauges.append(gauge)

    def shift(self, other: Pod, sign: int) -> None:
        for gauge in self._gauges:
            gauge.shift(other, sign)

    def passes(self) -> bool:
        return self._fixed_pass and all(gauge.passes() for gauge in self._gauges)


def _conflict(pod: Pod) -> str | None:
    terms = pod.constraints.affinity
    if terms and selectors.named_nodes(terms) == frozenset():
        return "pod affinity terms conflict"
    return None
