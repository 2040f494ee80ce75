"""Which gang a pod names, by each project's labels and annotations."""

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs import sources
from lambdag.model.gangs.sources.label import LabelSource
from lambdag.model.gangs.spec import (
    GANG_KEY,
    MAX_SIZE,
    MODE_KEY,
    SIZE_KEY,
    TIER_KEY,
    GangId,
    Membership,
    topology_of,
    whole_number,
)

JOB_SET_INDEX = "jobset.sigs.k8s.io/job-global-index"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
# Roles and ranks are read whatever the source, since one project's controller can use another's.
ROLE_KEY = "volcano.sh/task-spec"
RANK_KEYS = (
    "kueue.x-k8s.io/pod-group-pod-index",
    COMPLETION_INDEX,
    "apps.kubernetes.io/pod-index",
    "training.kubeflow.org/replica-index",
    "volcano.sh/task-index",
)
_SOURCE_KEYS = [key for each in sources.BY_NAME.values() for key in (each.key, each.size_key)]
ANNOTATIONS = (*_SOURCE_KEYS, ROLE_KEY, JOB_SET_INDEX, *RANK_KEYS)  # All that may be read here.


def membership_of(metadata: wire.Metadata) -> Membership | None:
    """The membership that the pod states. `Owners` adds those that only its owner can."""
    annotations, either = metadata.annotations, metadata.labels | metadata.annotations
    by_key: dict[str, GangId] = {}
    for source in sources.BY_NAME.values():
        if source.key in either and (gang := source.gang_of(metadata)):
            by_key.setdefault(source.key, gang)
    if not by_key:
        return _without_gang(metadata)
    gang, *others = by_key.values()
    rank = next((either[key] for key in RANK_KEYS if key in either), "")
    try:
        if others:
            raise BadInput(f"a pod is also in the {others[0].source} {others[0].name[:80]!r}")
        if not gang.name:
            raise BadInput("its name is empty")
        size_key = sources.BY_NAME[gang.source].size_key
        return Membership(
            gang,
            None if size_key not in annotations else _size(size_key, annotations[size_key]),
            topology_of(annotations),
            either.get(ROLE_KEY, ""),
            (whole_number(either.get(JOB_SET_INDEX, "")) or 0, whole_number(rank) or 0),
        )
    except BadInput as error:
        return Membership(gang, problem=str(error))


def _without_gang(metadata: wire.Metadata) -> Membership | None:
    """An invalid membership for a size or hard limit that, with no gang, would mean nothing."""
    annotations = metadata.annotations
    keys = (SIZE_KEY,) if annotations.get(MODE_KEY) == "soft" else (SIZE_KEY, MODE_KEY, TIER_KEY)
    if (key := next((each for each in keys if each in annotations), None)) is None:
        return None
    alone = GangId(LabelSource.name, metadata.namespace, metadata.name, owner_uid="alone")
    return Membership(alone, problem=f"the annotation {key} needs the label {GANG_KEY}")


def _size(key: str, text: str) -> int:
    if (size := whole_number(text)) is None or not 1 <= size <= MAX_SIZE:
        raise BadInput(f"the annotation {key} must be from 1 to {MAX_SIZE}, not {text[:40]!r}")
    return size
