"""How large a Job's gang is, and what the Job does when it loses a pod.

The wire types have only what the operator reads. inputs/files/kinds.py extends them for files.
"""

import math
import re
from typing import Literal, NamedTuple

import msgspec

from lambdag.model.api import wire
from lambdag.model.api.owner import Controller, packed
from lambdag.model.gangs import closeness
from lambdag.model.gangs.spec import GANG_KEY, Closeness

INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
# JobSet puts these on each of its Jobs.
_JOB_SET_LABELS = tuple(
    f"jobset.sigs.k8s.io/{each}"
    for each in ("jobset-name", "restart-attempt", "replicatedjob-name", "job-index")
)
_JOB_CONTROLLER = "kubernetes.io/job-controller"
ENDINGS = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")
_DEFAULT_BACKOFF_LIMIT = 6
OnDeletion = Literal["Ignore", "Count", "Fail"]


class PartOfSet(NamedTuple):
    """A Job's place in a JobSet, and how many of the pods that it ran at once are done for good."""

    job_set: str
    run: str
    entry: str
    job_index: str
    done: int


class Job(Controller, frozen=True):
    """A Job."""

    sizes: dict[str, int]  # By the label's value: how many pods run at once.
    ended: int = 0  # Its pods that have succeeded, and its indexes that have failed for good.
    failed: int = 0
    on_deletion: OnDeletion = "Count"  # The worst that its podFailurePolicy could decide.
    backoff_limit: float = 0
    backoff_limit_per_index: int | None = None
    closeness: tuple[Closeness, ...] = ()  # By its own annotations.
    part: PartOfSet | None = None  # Only once one of its pods is done.


class _ConditionPattern(wire.Fields):
    type: str = ""
    status: str = "True"


class _FailureRule(wire.Fields):
    action: str = ""
    on_pod_conditions: list[_ConditionPattern] | None = None


class _FailurePolicy(wire.Fields):
    rules: list[_FailureRule] = []

    @property
    def on_deletion(self) -> OnDeletion:
        """The first rule that matches decides. Any rule might, since the exit code is unknown."""
        possible = set()
        for rule in self.rules:
            possible.add(rule.action)
            if _ConditionPattern("DisruptionTarget") in (rule.on_pod_conditions or ()):
                break
        else:
            possible.add("Count")
        if possible - {"Ignore", "Count"}:
            return "Fail"
        return "Count" if "Count" in possible else "Ignore"


class JobSpec(wire.Fields):
    """A Job's spec."""

    parallelism: wire.Count = 1
    completions: wire.Count | None = None
    template: wire.Pod = msgspec.field(default_factory=wire.Pod)
    suspend: bool = False
    managed_by: str = _JOB_CONTROLLER
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy = msgspec.field(default_factory=_FailurePolicy)

    @property
    def pods_at_once(self) -> int:
        return (
            self.parallelism
            if self.completions is None
            else min(self.parallelism, self.completions)
        )

    @property
    def sizes(self) -> dict[str, int]:
        name = self.template.metadata.labels.get(GANG_KEY)
        return {} if name is None else {name: self.pods_at_once}


class _Uncounted(wire.Fields):
    failed: list[str] = []


class JobStatus(wire.Fields):
    conditions: list[wire.Condition] = []
    succeeded: int = 0
    failed: int = 0
    uncounted_terminated_pods: _Uncounted = msgspec.field(default_factory=_Uncounted)
    failed_indexes: str | None = None

    @property
    def ended(self) -> int:
        ranges = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", self.failed_indexes or "")
        return self.succeeded + sum(int(last or first) - int(first) + 1 for first, last in ranges)


class WireJob(wire.Object):
    spec: JobSpec = msgspec.field(default_factory=JobSpec)
    status: JobStatus = msgspec.field(default_factory=JobStatus)


def job_from_wire(found: WireJob) -> Job | None:
    """Any Job may own the pods of a PodGroup. One that has ended matters only to its gang."""
    spec, status = found.spec, found.status
    has_ended = any(each.type in ENDINGS and each.status == "True" for each in status.conditions)
    if spec.completions is None:  # Such a Job makes no more pods once one has succeeded.
        wanted = 0 if status.succeeded else spec.parallelism
    else:
        wanted = min(spec.parallelism, spec.completions - status.ended)
    part = _part_of_set(found, spec.pods_at_once - max(wanted, 0))
    if has_ended and not (spec.sizes or part):
        return None
    obstacles = {
        "has ended": has_ended,
        "is being deleted": found.metadata.deletion_timestamp,
        "is suspended": spec.suspend,
        f"is managed by {spec.managed_by[:80]}": spec.managed_by != _JOB_CONTROLLER,
    }
    default_limit = _DEFAULT_BACKOFF_LIMIT if spec.backoff_limit_per_index is None else math.inf
    return Job(
        spec.sizes,
        status.ended,
        uid=found.metadata.uid,
        wanted=wanted,
        template=packed(spec.template),
        obstacle=next((text for text, applies in obstacles.items() if applies), ""),
        failed=status.failed + len(status.uncounted_terminated_pods.failed),
        on_deletion=spec.pod_failure_policy.on_deletion,
        backoff_limit=default_limit if spec.backoff_limit is None else spec.backoff_limit,
        backoff_limit_per_index=spec.backoff_limit_per_index,
        closeness=closeness.of_owner(found.metadata),
        part=part,
    )


def _part_of_set(found: WireJob, done: int) -> PartOfSet | None:
    name, run, entry, index = (found.metadata.labels.get(key, "") for key in _JOB_SET_LABELS)
    if not (name and done > 0) or found.metadata.deletion_timestamp:
        return None
    return PartOfSet(name, run or "0", entry, index, done)
