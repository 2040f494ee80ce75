"""The interface between one controller's way to make pods, and the reader of files."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from lambdag.inputs.creation_order import After
from lambdag.inputs.skipped import Reason
from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs import sources

# A controller's gang integration puts these on its pods, though no template has them.
_GROUP_KEYS = [each.key for each in sources.BY_PRECEDENCE if each.kind and each.kind.is_custom]


class Member(NamedTuple):
    """What one pod adds to its template."""

    name: str
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}


class Pods(NamedTuple):
    """New pods of one template."""

    template: wire.Pod
    field: str  # Where the template is in the object.
    members: Sequence[Member]
    claim_templates: Sequence[wire.Claim] = ()
    have_succeeded: bool = False  # They need no node, and only count towards their gang.


class Child(NamedTuple):
    """A new object, such as a Job, a PodGroup or a claim."""

    kind: ObjectKind[Any]
    found: wire.Object
    field: str = "spec"  # Where its spec is in the object that makes it.


class Note(NamedTuple):
    """Why an object gets no pods, or not all that it describes."""

    reason: Reason
    message: str


Made = Pods | Child | Note | After
SUSPENDED = Note("Suspended", "it is suspended, as a job is while it waits for Kueue")
FINISHED = Note("Finished", "it has finished")


class Status(wire.Fields):
    conditions: list[wire.Condition] = []

    def has(self, *types: str) -> bool:
        return any(each.type in types and each.status == "True" for each in self.conditions)


class Existing:
    """Finds what a controller has already made, among the objects of the input."""

    def __init__(
        self, pods: Sequence[wire.Pod], of_kind: Callable[[ObjectKind[Any]], Mapping[str, Any]]
    ) -> None:
        self._pods = pods
        self._of_kind = of_kind
        self._by_label: dict[str, dict[str, dict[str, list[wire.Pod]]]] = {}
        self._by_owner: dict[ObjectKind[Any], dict[tuple[str, str], list[Any]]] = {}

    def find(self, kind: ObjectKind[Any], namespace: str, name: str) -> Any:
        return self._of_kind(kind).get(f"{namespace}/{name}" if kind.namespaced else name)

    def by_label(self, namespace: str, label: str) -> Mapping[str, list[wire.Pod]]:
        """The namespace's pods that have the label, by its value."""
        if label not in self._by_label:
            index = self._by_label[label] = defaultdict(dict)
            for pod in self._pods:
                if (value := pod.metadata.labels.get(label)) is not None:
                    index[pod.metadata.namespace].setdefault(value, []).append(pod)
        return self._by_label[label].get(namespace, {})

    def pods(self, owner: wire.Object, label: str) -> list[wire.Pod]:
        """The pods in which the label has the owner's name, but for those that have failed."""
        found = self.by_label(owner.metadata.namespace, label).get(owner.metadata.name, ())
        return [pod for pod in found if pod.status.phase != "Failed"]

    def children(self, kind: ObjectKind[Any], owner_kind: str, owner: wire.Object) -> list[Any]:
        if kind not in self._by_owner:
            index = self._by_owner[kind] = defaultdict(list)
            for each in self._of_kind(kind).values():
                if parent := each.metadata.controller:
                    index[parent.kind, f"{each.metadata.namespace}/{parent.name}"].append(each)
        return self._by_owner[kind].get((owner_kind, owner.metadata.key), [])


class JobKind(NamedTuple):
    """A kind whose objects, in a file, stand for the pods that they lack."""

    kind: ObjectKind[Any]
    wire_type: type[wire.Object]  # It extends the operator's, if the operator reads the kind.
    make: Callable[[Any, Existing], Iterable[Made]]  # It may raise `BadInput`.


def file_kind(
    name: str, api_version: str, wire_type: type[wire.Object], *, namespaced: bool = True
) -> ObjectKind[Any]:
    """A kind that the operator does not read."""
    group, version = api_version.split("/")
    return ObjectKind(name, group, wire_type, lambda found: found, namespaced, version)


def owned_by(kind: ObjectKind[Any], owner: wire.Metadata, name: str = "") -> wire.Metadata:
    """The metadata of an object that the owner controls."""
    reference = wire.OwnerReference(kind.name, owner.name, owner.uid, True, kind.api_version)
    return wire.Metadata(name, namespace=owner.namespace, owner_references=[reference])


def pod_from(
    template: wire.Pod,
    metadata: wire.Metadata,
    labels: Mapping[str, str],
    annotations: Mapping[str, str] | None = None,
    siblings: Sequence[wire.Pod] = (),
) -> wire.Pod:
    """A copy of the template, with more labels. It joins the PodGroup that its siblings are in."""
    metadata = msgspec.structs.replace(
        metadata,
        labels={**template.metadata.labels, **labels},
        annotations={**template.metadata.annotations, **(annotations or {})},
    )
    for theirs in (each.metadata for each in siblings[:1]):
        metadata.labels |= picked(theirs.labels, _GROUP_KEYS)
        metadata.annotations |= picked(theirs.annotations, _GROUP_KEYS)
    # Admission writes to it, and a plan's digest must be that of the template as it is stored.
    return wire.Pod(metadata, copy.deepcopy(template.spec))


def picked(stated: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    return {key: stated[key] for key in keys if key in stated}


def is_active(pod: wire.Pod) -> bool:
    return not (pod.status.finished or pod.metadata.deletion_timestamp)


def claim_volume(name: str) -> wire.Volume:
    return wire.Volume(name=name, persistent_volume_claim=wire.ClaimSource(name))
