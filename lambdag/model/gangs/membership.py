"""Which gang a pod names, by each project's labels and annotations."""

from collections.abc import Iterable, Mapping

from lambdag.model.api import wire
from lambdag.model.api.owner import Owner
from lambdag.model.errors import BadInput
from lambdag.model.gangs import closeness, sources
from lambdag.model.gangs.sources import koordinator
from lambdag.model.gangs.sources.kueue import FAST_ADMISSION, SERVING, KueueSource
from lambdag.model.gangs.sources.label import KEYS_THAT_NEED_A_GANG, LabelSource, UnlabelledSource
from lambdag.model.gangs.spec import (
    MAX_SIZE,
    MODE_KEY,
    SIZE_KEY,
    Closeness,
    GangId,
    Membership,
    topology_of,
    whole_number,
)

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
# Roles and ranks are read whatever the source, since one project's controller can use another's.
ROLE_KEY = "volcano.sh/task-spec"
RANK_KEYS = (
    "kueue.x-k8s.io/pod-group-pod-index",
    "grove.io/podclique-pod-index",
    koordinator.RANK,
    COMPLETION_INDEX,
    "apps.kubernetes.io/pod-index",
    "training.kubeflow.org/replica-index",
    "volcano.sh/task-index",
)
_SOURCE_KEYS = [key for each in sources.BY_PRECEDENCE for key in (each.key, each.size_key)]
# All that are read.
ANNOTATIONS = (*_SOURCE_KEYS, SERVING, FAST_ADMISSION, ROLE_KEY, *RANK_KEYS, *closeness.ANNOTATIONS)
_UNLABELLED = UnlabelledSource()
_MARKS = frozenset((*(each.key for each in sources.BY_PRECEDENCE), *KEYS_THAT_NEED_A_GANG))


def membership_of(metadata: wire.Metadata, close: tuple[Closeness, ...]) -> Membership | None:
    """The membership that the pod states. model/workloads adds what its controller implies."""
    annotations, either = metadata.annotations, metadata.labels | metadata.annotations
    if not close and _MARKS.isdisjoint(either):
        return None
    if (gang := _gang_of(metadata, either) or _UNLABELLED.needed_by(metadata, close)) is None:
        return None
    try:
        if not gang.name and gang.source != _UNLABELLED.name:
            raise BadInput("its name is empty")
        source, labels = sources.BY_NAME[gang.source], metadata.labels
        size = size_in(labels, source.size_label) if source.size_label in labels else None
        if size is None and source.size_key in annotations:
            size = size_in(annotations, source.size_key)
        role = labels.get(source.role_label) or either.get(ROLE_KEY, "")
        owner = metadata.controller
        template = role or annotations.get(closeness.ROLE_HASH) or (owner.name if owner else "")
        return Membership(
            gang,
            size,
            topology_of(annotations)
            or (None if source.kind else koordinator.topology_of(annotations)),
            role,
            (index_in(either, RANK_KEYS),),
            closeness=close and closeness.in_template(by_rank(close, either), template),
        )
    except BadInput as error:
        return Membership(gang, problem=str(error))


def member_of(
    gang: GangId, stated: Mapping[str, str], close: tuple[Closeness, ...], owner: Owner | None
) -> Membership:
    """The membership of a pod whose labels and annotations name no gang, and need none."""
    soft = topology_of(stated) if stated.get(MODE_KEY) == "soft" else None
    role, rank = stated.get(ROLE_KEY, ""), (index_in(stated, RANK_KEYS),)
    template = role or stated.get(closeness.ROLE_HASH) or (owner.key if owner else "")
    close = close and closeness.in_template(by_rank(close, stated), template)
    return Membership(gang, None, soft, role, rank, closeness=close)


def index_in(stated: Mapping[str, str], keys: Iterable[str]) -> int:
    """The number under the first of these keys that is there, or else 0."""
    return whole_number(next((stated[key] for key in keys if key in stated), "")) or 0


def by_rank(close: tuple[Closeness, ...], stated: Mapping[str, str]) -> tuple[Closeness, ...]:
    """With the pod's slices, by the usual keys in its labels and annotations."""
    index = index_in(stated, RANK_KEYS) - closeness.index_offset(stated)
    return closeness.in_slices(close, None if stated.keys().isdisjoint(RANK_KEYS) else index)


def _gang_of(metadata: wire.Metadata, either: Mapping[str, str]) -> GangId | None:
    found = [
        gang
        for source in sources.BY_PRECEDENCE
        if source.key in either and (gang := source.gang_of(metadata))
    ]
    # Our label with no size says less than Kueue's group does, and no job is there to add one.
    is_sizeless = SIZE_KEY not in metadata.annotations and metadata.controller is None
    if is_sizeless and [each.source for each in found] == [LabelSource.name, KueueSource.name]:
        return found[1]
    return found[0] if found else None


def size_in(annotations: Mapping[str, str], key: str) -> int:
    text = annotations.get(key, "")
    if (size := whole_number(text)) is None or not 1 <= size <= MAX_SIZE:
        raise BadInput(f"the annotation {key} must be from 1 to {MAX_SIZE}, not {text[:40]!r}")
    return size
