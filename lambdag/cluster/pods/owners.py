"""Keeps pods in the gangs that follow from their owners, whichever of the two arrives first."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.gangs import GangIndex
from lambdag.cluster.pods.native_groups import NativeGroups
from lambdag.config.config import Config
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs.layout import JobId
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.gangs.spec import Closeness, GangId, Membership
from lambdag.model.pods.pod import Pod
from lambdag.model.values.indexes import tally, unfile
from lambdag.model.workloads import inference
from lambdag.model.workloads.adapter import AnyOwner


@dataclass(slots=True)
class _Job:
    """What is kept of a job for as long as one of its pods waits, is placed or has succeeded."""

    uids: Counter[str] = field(default_factory=Counter)
    priorities: dict[GangId, tuple[int, bool]] = field(default_factory=dict)  # The first seen.
    owner_missed_at: float | None = None
    has_hard_limit: bool = False  # One of its pods requires a topology that is ours to choose.
    # Why no gang is inferred for it. An edit of the owner may correct the first.
    fault: str = ""
    time_out: str = ""
    announced: str = ""


class Owners:
    """The pods of each job of a known kind, and whether a gang is inferred for them."""

    def __init__(
        self, objects: Objects, gangs: GangIndex, groups: NativeGroups, config: Config
    ) -> None:
        self._objects = objects
        self._groups = groups
        self._gangs = gangs
        self._config = config
        self._jobs: dict[tuple[ObjectKind[Any] | None, str], dict[JobId, _Job]] = {}  # By owner.
        self._maybe_empty: set[JobId] = set()
        self._outdated: list[str] = []
        self._adopted: set[JobId] = set()
        for kind in (*catalog.OWNER_KINDS, catalog.STATEFUL_SETS, JOBS):
            objects.follow(kind, partial(self._see_owner, kind))

    def configure(self, config: Config) -> None:
        before, self._config = self._config, config
        if (before.gangs.infer, before.scheduler_names) != (
            config.gangs.infer,
            config.scheduler_names,
        ):
            for jobs in self._jobs.values():
                self._outdated += [uid for each in jobs.values() for uid in each.uids]

    def adopt(self, jobs: Iterable[JobId]) -> None:
        """Infer the gangs of these jobs whatever their scheduler, as a simulation must."""
        self._adopted.update(jobs)

    def resolve(self, pod: Pod) -> Pod:
        if pod.group is not None:
            return self._groups.resolve(pod, self._by_owner)
        return self._by_owner(pod)

    def record(self, pod: Pod, sign: int) -> None:
        """Count a pod that starts or stops waiting, being placed, or counting as succeeded."""
        if pod.group is not None:
            self._groups.record(pod, sign)
        if pod.job is not None:
            uids = self._job(pod.job).uids
            tally(uids, pod.uid, sign)  # During a gang's trial a pod does two of these.
            if not uids:
                self._maybe_empty.add(pod.job)

    def take_outdated(self) -> list[str]:
        """The uids of the pods that must be resolved again."""
        outdated, self._outdated = self._outdated, []
        return outdated + self._groups.take_outdated()

    def forget_ended_jobs(self) -> None:
        """Only between events: within one, a pod that changes its state is briefly not counted."""
        for job in self._maybe_empty:
            if not self._jobs[job.kind, job.key][job].uids:
                unfile(self._jobs, (job.kind, job.key), job)
        self._maybe_empty.clear()

    def give_up(self, job: JobId, why: str, *, is_fault: bool) -> None:
        """Let the job's pods go singly, its later ones too, unless they ask for a gang."""
        record = self._job(job)
        if not (record.fault or record.time_out):
            record.fault, record.time_out = (why, "") if is_fault else ("", why)
            self._outdated += record.uids

    def owner_missed_at(self, pod: Pod, now: float) -> float | None:
        """When a lone pod's job first lacked the owner that could make it a gang, if it does."""
        if (reading := self._reading(pod)) is None or not reading.is_owner_missing:
            return None
        if (record := self._job(reading.job)).owner_missed_at is None:
            record.owner_missed_at = now
        return record.owner_missed_at

    def take_warning(self, pod: Pod) -> str:
        """Why a lone pod's job is no gang, once for each job. Its fault counts for the others."""
        if (reading := self._reading(pod)) is None:
            return ""
        if reading.problem:
            self.give_up(reading.job, reading.problem, is_fault=True)
        record = self._job(reading.job)
        if (why := record.fault or record.time_out) in ("", record.announced):
            return ""
        record.announced = why
        return f"The pods of the {reading.job.title} are scheduled singly, not as a gang: {why}."

    def _by_owner(self, pod: Pod) -> Pod:
        return inference.resolve(pod, self._objects.of, self._infers, self._requires)

    def _reading(self, pod: Pod) -> inference.Reading | None:
        """None unless a gang could be inferred for this lone pod."""
        if pod.member or not (pod.job and pod.job.kind and self._may_infer(pod, pod.job)):
            return None
        reading = inference.read(pod, self._objects.of, self._requires)
        return reading if reading and reading.adapter.infers else None

    def _job(self, job: JobId) -> _Job:
        jobs = self._jobs.setdefault((job.kind, job.key), {})
        if (record := jobs.get(job)) is None:
            record = jobs[job] = _Job()
            self._maybe_empty.add(job)
        return record

    def _may_infer(self, pod: Pod, job: JobId) -> bool:
        """Never for another scheduler's pods, which would then be evicted together."""
        is_ours = pod.scheduler_name in self._config.scheduler_names or job in self._adopted
        return is_ours and (self._config.gangs.infer or self._job(job).has_hard_limit)

    def _requires(self, job: JobId, close: tuple[Closeness, ...]) -> bool:
        """What one template asks for makes a gang of all the job's pods."""
        record = self._job(job)
        if not record.has_hard_limit and any(each.is_required for each in close):
            record.has_hard_limit = True
            self._outdated += record.uids
        return record.has_hard_limit

    def _infers(self, pod: Pod, job: JobId, member: Membership) -> bool:
        if not self._may_infer(pod, job):
            return False
        record, own = self._job(job), pod.own_priority[:2]
        # A gang has one priority, so some would preempt, or be spared, where they should not.
        is_real = not (pod.finished or pod.is_replacement)
        if is_real and record.priorities.setdefault(member.gang, own) != own:
            self.give_up(job, "they differ in priority", is_fault=True)
        return not (record.fault or record.time_out or self._is_surplus(pod, member))

    def _is_surplus(self, pod: Pod, member: Membership) -> bool:
        """Whether the pod waits, and owes its gang nothing. It joins once it is bound.

        A gang's attempt visits every member, which is too much for each pod of a growing job.
        """
        if pod.node_name or pod.finished or pod.is_replacement or member.stage is None:
            return False
        gang, layout = self._gangs[member.gang], member.stage.layout
        if len(gang.bound_uids) + gang.succeeded_count < (layout.minimum or layout.total):
            return False
        if not all(each.is_decided for each in member.closeness):
            return False
        if member.topology or any(each.topology for each in self._config.profiles.values()):
            return False
        policies = (each for each in layout.policies if each.captures(pod.labels))
        return not any(each.size > 1 or each.topology or each.parts for each in policies)

    def _see_owner(self, kind: ObjectKind[Any], key: str, before: Any, after: Any) -> None:
        if (
            isinstance(before, AnyOwner)
            and isinstance(after, AnyOwner)
            and replace(before, succeeded=after.succeeded) == after
        ):
            return  # Its counts change no pod's gang.
        is_new_run = getattr(before, "uid", None) != getattr(after, "uid", None)
        for record in self._jobs.get((kind, key), {}).values():
            self._outdated += record.uids
            record.fault, record.priorities = "", {}
            if is_new_run or getattr(before, "closeness", ()) != getattr(after, "closeness", ()):
                record.has_hard_limit = False
            if is_new_run:
                record.time_out, record.announced, record.owner_missed_at = "", "", None
