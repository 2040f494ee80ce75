"""Which gang a pod belongs to, by each project's labels and annotations."""

import enum
import re
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import msgspec

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.values.settings import Settings

GANG_KEY = "lambdag.io/gang"
SIZE_KEY = "lambdag.io/gang-size"
MODE_KEY = "lambdag.io/topology-mode"
TIER_KEY = "lambdag.io/highest-tier"
JOB_SET_NAME = "jobset.sigs.k8s.io/jobset-name"
JOB_SET_UID = "jobset.sigs.k8s.io/jobset-uid"
JOB_SET_INDEX = "jobset.sigs.k8s.io/job-global-index"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
MAX_SIZE = 1_000_000
_JOB_SET_RESTARTS = "jobset.sigs.k8s.io/restart-attempt"
_VOLCANO_KEY = "scheduling.k8s.io/group-name"
_VOLCANO_ROLE = "volcano.sh/task-spec"
_PLUGINS_KEY = "scheduling.x-k8s.io/pod-group"
_KUEUE_KEY = "kueue.x-k8s.io/pod-group-name"
KUEUE_SIZE = "kueue.x-k8s.io/pod-group-total-count"
_RANK_KEYS = (
    "kueue.x-k8s.io/pod-group-pod-index",
    COMPLETION_INDEX,
    "apps.kubernetes.io/pod-index",
    "training.kubeflow.org/replica-index",
    "volcano.sh/task-index",
)
# Those of other projects that are read here.
ANNOTATIONS = (_VOLCANO_KEY, _VOLCANO_ROLE, _KUEUE_KEY, KUEUE_SIZE, JOB_SET_INDEX, *_RANK_KEYS)
_NUMBER = re.compile(r"[0-9]{1,9}")


class TopologyConstraint(Settings, frozen=True):
    """How close together a gang must be. The highest tier is a number or a tier's name."""

    mode: Literal["hard", "soft"]
    highest_tier: Annotated[int, msgspec.Meta(ge=0)] | str | None = None


class Source(enum.StrEnum):
    LABEL = "label"
    JOB = "Job"
    JOB_SET = "JobSet"
    VOLCANO = "Volcano PodGroup"
    PLUGINS = "scheduler-plugins PodGroup"
    KUEUE = "Kueue pod group"


class GangId(NamedTuple):
    source: Source
    namespace: str
    name: str
    owner: str = ""  # The name of the Job or JobSet.
    owner_uid: str = ""
    run: str = ""  # A JobSet's count of restarts.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def defined_by(self) -> str:
        """The key of the PodGroup, Job or JobSet."""
        return f"{self.namespace}/{self.owner or self.name}"


class Membership(msgspec.Struct, frozen=True, gc=False):
    gang: GangId
    size: int | None = None
    topology: TopologyConstraint | None = None
    role: str = ""
    rank: tuple[int, int] = (0, 0)  # Of its Job within a JobSet, and within that.
    problem: str | None = None


def membership_of(metadata: wire.Metadata) -> Membership | None:
    labels, annotations = metadata.labels, metadata.annotations
    if not (gangs := list(_gangs(metadata))):
        # With no gang, a size or a hard limit would silently mean nothing.
        keys = (
            (SIZE_KEY,) if annotations.get(MODE_KEY) == "soft" else (SIZE_KEY, MODE_KEY, TIER_KEY)
        )
        if (key := next((each for each in keys if each in annotations), None)) is None:
            return None
        alone = GangId(Source.LABEL, metadata.namespace, metadata.name, owner_uid="alone")
        return Membership(alone, problem=f"the annotation {key} needs the label {GANG_KEY}")
    gang, either = gangs[0], labels | annotations
    rank = next((either[key] for key in _RANK_KEYS if key in either), "")
    try:
        if len(gangs) > 1:
            raise BadInput(f"a pod is also in the {gangs[1].source} {gangs[1].name[:80]!r}")
        if not gang.name:
            raise BadInput("its name is empty")
        size_key = KUEUE_SIZE if gang.source is Source.KUEUE else SIZE_KEY
        return Membership(
            gang,
            None if size_key not in annotations else _size(size_key, annotations[size_key]),
            topology_of(annotations),
            either.get(_VOLCANO_ROLE, ""),
            (_number(either.get(JOB_SET_INDEX, "")) or 0, _number(rank) or 0),
        )
    except BadInput as error:
        return Membership(gang, problem=str(error))


def topology_of(annotations: dict[str, str]) -> TopologyConstraint | None:
    """A tier alone is hard, as in Volcano."""
    mode, tier = annotations.get(MODE_KEY), annotations.get(TIER_KEY)
    if mode is None and tier is None:
        return None
    if mode not in (None, "hard", "soft"):
        raise BadInput(f"the annotation {MODE_KEY} must be hard or soft, not {mode[:40]!r}")
    number = None if tier is None else _number(tier)
    return TopologyConstraint(
        "soft" if mode == "soft" else "hard", tier if number is None else number
    )


def _gangs(metadata: wire.Metadata) -> Iterator[GangId]:
    labels, annotations, namespace = metadata.labels, metadata.annotations, metadata.namespace
    if (name := labels.get(GANG_KEY)) is not None:
        owner = metadata.controller
        if JOB_SET_NAME in labels:
            run = labels.get(JOB_SET_UID, ""), labels.get(_JOB_SET_RESTARTS, "0")
            yield GangId(Source.JOB_SET, namespace, name, labels[JOB_SET_NAME], *run)
        elif owner is not None and owner.kind == "Job":
            yield GangId(Source.JOB, namespace, name, owner.name, owner.uid)
        else:
            yield GangId(Source.LABEL, namespace, name)
    if _VOLCANO_KEY in annotations:
        yield GangId(Source.VOLCANO, namespace, annotations[_VOLCANO_KEY][:253])
    if _PLUGINS_KEY in labels:
        yield GangId(Source.PLUGINS, namespace, labels[_PLUGINS_KEY])
    if (name := labels.get(_KUEUE_KEY, annotations.get(_KUEUE_KEY))) is not None:
        yield GangId(Source.KUEUE, namespace, name[:253])


def _size(key: str, text: str) -> int:
    if (size := _number(text)) is None or not 1 <= size <= MAX_SIZE:
        raise BadInput(f"the annotation {key} must be from 1 to {MAX_SIZE}, not {text[:40]!r}")
    return size


def _number(text: str) -> int | None:
    return int(text) if _NUMBER.fullmatch(text.strip()) else None
