"""The pods that a job's controller makes, and the order in which it makes them."""

import functools
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.owner import packed
from lambdag.model.values import quantity

if TYPE_CHECKING:
    from lambdag.model.gangs.spec import SubGroupPolicy

Pairs = tuple[tuple[str, str], ...]


class JobId(NamedTuple):
    """One run of a job, or one group of a LeaderWorkerSet, as its pods name it."""

    kind: ObjectKind[Any] | None  # Of the owner. None if it has none that we read.
    namespace: str
    name: str  # The owner's.
    uid: str = ""  # The owner's, if the pod says.
    group: str = ""
    run: str = ""  # Such as a revision, or a count of restarts.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def title(self) -> str:
        return f"{self.kind.name if self.kind else 'job'} {self.name}"


class Template(msgspec.Struct, frozen=True, cache_hash=True):
    """A pod template."""

    labels: Pairs = ()
    annotations: Pairs = ()
    scheduler_name: str = ""
    packed: bytes = b""  # As in `Controller.template`.
    priority_class: str = ""

    @classmethod
    def of(cls, found: wire.Pod) -> "Template":
        labels, annotations = found.metadata.labels, quantity.brief(found.metadata.annotations)
        pairs, spec = (tuple(labels.items()), tuple(annotations.items())), found.spec
        return cls(*pairs, spec.scheduler_name, packed(found), spec.priority_class_name)


class PodSet(msgspec.Struct, frozen=True, cache_hash=True):
    """Pods of one template that are made together."""

    role: str
    count: int
    template: Template = Template()
    needed: int = 0  # How many of them the job needs, however low its minimum.
    labels: Pairs = ()  # Those that the controller adds, and that subgroups go by.
    # The sets of one stage are made together. A stage of a higher order waits for a lower one to be
    # bound or Ready. If it waits for one to complete, it is in another phase.
    stage: str = ""
    order: int = 0
    phase: str = ""


class Layout(msgspec.Struct, frozen=True, cache_hash=True):
    """A job's pod sets, in order of rank, and what it needs of them."""

    pod_sets: tuple[PodSet, ...]
    minimum: int | None = None  # Over all its stages. By default, all its pods.
    policies: tuple["SubGroupPolicy", ...] = ()
    coordinators: frozenset[str] = frozenset()  # As in `GangSpec`.
    may_run_short: bool = False  # Its pods may do useful work while it is below its minimum.
    survivors: frozenset[str] | None = None  # If set, it goes on with one pod of each such role.
    caps_minimum: bool = False  # No declared minimum may be higher than its own.
    is_never_gang: bool = False  # Its minimum is 1, whatever is declared.

    @property
    def total(self) -> int:
        return _sums(self)[0]

    @property
    def needed(self) -> Mapping[str, int]:
        """By role, how many pods the job needs, however low its minimum."""
        return _sums(self)[1]


@functools.lru_cache(maxsize=4096)
def _sums(layout: Layout) -> tuple[int, Mapping[str, int]]:
    """They are asked for each pod, and a layout can have a pod set for every few pods."""
    needed = Counter[str]()
    for each in layout.pod_sets:
        needed[each.role] += each.needed
    return sum(each.count for each in layout.pod_sets), +needed


class Stage(msgspec.Struct, frozen=True, cache_hash=True):
    """The pods of a job that are made together."""

    job: JobId
    layout: Layout
    name: str = ""
