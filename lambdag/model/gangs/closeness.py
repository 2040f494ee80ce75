"""Reads the annotations with which Kueue's and KAI's users keep pods close."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec

from lambdag.model.api import wire
from lambdag.model.gangs.spec import (
    Closeness,
    LabelKey,
    TopologyConstraint,
    by_labels,
    whole_number,
)
from lambdag.model.node import HOSTNAME
from lambdag.model.values.selectors import is_label_key

_KUEUE, _KAI = "kueue.x-k8s.io", "kai.scheduler"
_POD_SET = f"{_KUEUE}/podset-required-topology", f"{_KUEUE}/podset-preferred-topology"
_GROUP_NAME, _UNCONSTRAINED = (
    f"{_KUEUE}/podset-group-name",
    f"{_KUEUE}/podset-unconstrained-topology",
)
_SLICE, _SLICE_SIZE = f"{_KUEUE}/podset-slice-required-topology", f"{_KUEUE}/podset-slice-size"
SLICE_LAYERS = f"{_SLICE}-constraints"
_ADMITTED, _INDEX_OFFSET = f"{_KUEUE}/workload", f"{_KUEUE}/pod-index-offset"
ROLE_HASH = f"{_KUEUE}/role-hash"  # Equal for the pods of a group that are alike.
_GATES = frozenset([f"{_KUEUE}/admission", f"{_KUEUE}/topology"])
PLACEMENT = f"{_KAI}/topology-required-placement", f"{_KAI}/topology-preferred-placement"
SEGMENT = (
    f"{_KAI}/segment-topology-required-placement",
    f"{_KAI}/segment-topology-preferred-placement",
)
_SEGMENT_SIZE = f"{_KAI}/segment-size"
_ASKING = frozenset([*_POD_SET, _SLICE, SLICE_LAYERS, *PLACEMENT, *SEGMENT])
ANNOTATIONS = (
    *sorted(_ASKING),
    *(_GROUP_NAME, _UNCONSTRAINED, _SLICE_SIZE, _SEGMENT_SIZE, _ADMITTED, _INDEX_OFFSET, ROLE_HASH),
)
WHOLE_JOB = "job"
_MAX_LAYERS = 8


class _Layer(wire.Fields):
    topology: str
    size: int | str = ""


def stated_in(
    annotations: Mapping[str, str], selector: Collection[str] = (), gates: Collection[str] = ()
) -> tuple[Closeness, ...]:
    """What a pod asks for. `selector` has the keys of its nodeSelector."""
    if _ASKING.isdisjoint(annotations):
        return ()
    return as_decided(_read(annotations), annotations, selector, gates)


def as_decided(
    stated: Iterable[Closeness],
    annotations: Mapping[str, str],
    selector: Collection[str],
    gates: Collection[str],
) -> tuple[Closeness, ...]:
    """With those marked that leave us nothing to choose for this pod."""
    is_gated, found = not _GATES.isdisjoint(gates), []
    for each in stated:
        # Kueue names the node, or else every level. A user's own selector binds one template only.
        is_pinned = HOSTNAME in selector or each.topology.highest_tier in selector
        is_enough = each.among != WHOLE_JOB or _ADMITTED in annotations
        found.append(each._replace(is_decided=is_gated or (is_pinned and is_enough)))
    return tuple(found)


def of_owner(metadata: wire.Metadata) -> tuple[Closeness, ...]:
    """KAI also reads its placement from a job's own annotations."""
    return tuple(_pair(metadata.annotations, PLACEMENT, among=WHOLE_JOB))


def is_left_to_kueue(annotations: Mapping[str, str], stated: Iterable[Closeness]) -> bool:
    """Whether a profile's topology must not apply, since Kueue's annotations say otherwise."""
    return annotations.get(_UNCONSTRAINED) == "true" or any(each.is_decided for each in stated)


def in_template(stated: Iterable[Closeness], template: str) -> tuple[Closeness, ...]:
    """With a name for the pod's own template."""
    return tuple(each._replace(among=each.among or f"template {template}") for each in stated)


def in_slices(
    stated: Iterable[Closeness], index: int | None, default_size: int = 0
) -> tuple[Closeness, ...]:
    """With the slices of the pod that has this index among those of its template."""
    return tuple(
        each._replace(size=size, number=None if index is None else index // size)
        if each.size is not None and (size := each.size or default_size)
        else each
        for each in stated
    )


def index_offset(annotations: Mapping[str, str]) -> int:
    """The index of a template's first pod."""
    return whole_number(annotations.get(_INDEX_OFFSET, "")) or 0


def _read(annotations: Mapping[str, str]) -> Iterator[Closeness]:
    group = annotations.get(_GROUP_NAME)
    yield from _pair(annotations, PLACEMENT, among=WHOLE_JOB)
    yield from _pair(annotations, _POD_SET, among=f"group {group[:253]}" if group else "")
    for each in _pair(annotations, SEGMENT):
        yield from _sliced(each, annotations.get(_SEGMENT_SIZE), f"the annotation {_SEGMENT_SIZE}")
    if _SLICE in annotations:
        each = _required(_SLICE, annotations[_SLICE])
        yield from _sliced(each, annotations.get(_SLICE_SIZE), f"the annotation {_SLICE_SIZE}")
    if SLICE_LAYERS in annotations:
        try:
            layers = msgspec.json.decode(annotations[SLICE_LAYERS], type=list[_Layer])
        except msgspec.DecodeError:
            layers = []
        if not 0 < len(layers) <= _MAX_LAYERS:
            problem = f"the annotation {SLICE_LAYERS} must list each layer's topology and size"
            yield Closeness(SLICE_LAYERS, TopologyConstraint("hard"), problem=problem)
            return
        for layer in layers:
            each = _required(SLICE_LAYERS, layer.topology)
            yield from _sliced(each, str(layer.size), f"a size in the annotation {SLICE_LAYERS}")


def _pair(
    annotations: Mapping[str, str], keys: tuple[str, str], among: str = ""
) -> Iterator[Closeness]:
    """`keys` are the required and the preferred one. An empty value asks for nothing."""
    required, preferred = (annotations.get(key, "") for key in keys)
    topology = by_labels(required, preferred if is_label_key(preferred) else None)
    if topology is not None and required:
        yield _required(keys[0], required)._replace(topology=topology, among=among)
    elif topology is not None:
        yield Closeness(keys[1], topology, among)


def _required(annotation: str, label: str) -> Closeness:
    problem = f"the annotation {annotation} must name a node label, not {label[:40]!r}"
    topology = TopologyConstraint("hard", LabelKey(label))
    return Closeness(annotation, topology, problem="" if is_label_key(label) else problem)


def _sliced(stated: Closeness, text: str | None, subject: str) -> Iterator[Closeness]:
    if text is None:
        yield stated._replace(size=0)
    elif size := whole_number(text):
        yield stated._replace(size=size)
    elif stated.topology.mode == "hard":
        yield stated._replace(problem=f"{subject} must be 1 or more, not {text[:40]!r}")
