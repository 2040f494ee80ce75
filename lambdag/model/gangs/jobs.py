"""How large the gangs of a Job or a JobSet are.

The wire types have only what the operator reads. inputs/files/kinds.py extends them for files.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from lambdag.model.api import wire
from lambdag.model.gangs.spec import GANG_KEY


class Job(msgspec.Struct, frozen=True):
    """A Job or a JobSet whose pods have our gang label."""

    uid: str
    sizes: dict[str, int]  # By the label's value: how many pods run at once.
    ended: int = 0  # Its pods that have succeeded, and its indexes that have failed for good.
    staged: frozenset[str] = frozenset()  # Gangs with a Job that is made only once another runs.


class JobSpec(wire.Fields):
    """A Job's spec. Of the pod template, only the metadata is decoded."""

    parallelism: wire.Count = 1
    completions: wire.Count | None = None
    template: wire.Object = msgspec.field(default_factory=wire.Object)

    @property
    def sizes(self) -> Counter[str]:
        name = self.template.metadata.labels.get(GANG_KEY)
        size = (
            self.parallelism
            if self.completions is None
            else min(self.parallelism, self.completions)
        )
        return Counter({} if name is None else {name: size})


class JobStatus(wire.Fields):
    succeeded: int = 0
    failed_indexes: str | None = None

    @property
    def ended(self) -> int:
        ranges = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", self.failed_indexes or "")
        return self.succeeded + sum(int(last or first) - int(first) + 1 for first, last in ranges)


class WireJob(wire.Object):
    spec: JobSpec = msgspec.field(default_factory=JobSpec)
    status: JobStatus = msgspec.field(default_factory=JobStatus)


class JobTemplate(wire.Fields):
    spec: JobSpec = msgspec.field(default_factory=JobSpec)


class ReplicatedJob(wire.Fields):
    replicas: int = 1
    depends_on: list[Any] | None = None
    template: JobTemplate = msgspec.field(default_factory=JobTemplate)


class _StartupPolicy(wire.Fields):
    startup_policy_order: str = ""


class JobSetSpec(wire.Fields):
    startup_policy: _StartupPolicy | None = None
    replicated_jobs: Sequence[ReplicatedJob] = []


class WireJobSet(wire.Object):
    spec: JobSetSpec = msgspec.field(default_factory=JobSetSpec)


def job_from_wire(found: WireJob) -> Job | None:
    sizes = found.spec.sizes
    return Job(found.metadata.uid, dict(sizes), found.status.ended) if sizes else None


def job_set_from_wire(found: WireJobSet) -> Job | None:
    policy, sizes, staged = found.spec.startup_policy, Counter[str](), set[str]()
    is_in_order = policy is not None and policy.startup_policy_order == "InOrder"
    for each in found.spec.replicated_jobs:
        for name, size in each.template.spec.sizes.items():
            if name in sizes and (is_in_order or each.depends_on):
                staged.add(name)
            sizes[name] += each.replicas * size
    return Job(found.metadata.uid, dict(sizes), staged=frozenset(staged)) if sizes else None
