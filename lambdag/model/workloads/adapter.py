"""The interface between one controller's way to make pods, and gangs."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind, custom_kind
from lambdag.model.errors import BadInput
from lambdag.model.gangs import closeness, membership
from lambdag.model.gangs.layout import JobId, Layout
from lambdag.model.gangs.spec import Closeness, SubGroupPolicy, by_labels
from lambdag.model.pods.pod import Pod

T = TypeVar("T")
W = TypeVar("W", bound=wire.Object)
MAX_POD_SETS = 10_000


class AnyOwner(msgspec.Struct, frozen=True, kw_only=True):
    """What is read of an owner of any custom kind."""

    closeness: tuple[Closeness, ...] = ()  # Its own annotations ask this of all its pods.
    succeeded: tuple[tuple[str, int], ...] = ()  # By role, as its status counts them.


class JobOwner(AnyOwner, frozen=True, cache_hash=True):
    """The object that defines a job."""

    uid: str
    layout: Layout

    def stage_of(self, role: str) -> str:
        return next((each.stage for each in self.layout.pod_sets if each.role == role), "")


class Unreadable(msgspec.Struct, frozen=True):
    """An owner that is malformed, or that has a value from a newer release."""

    cause: str


class Position(NamedTuple):
    """A pod's place in its job."""

    role: str
    rank: tuple[int, ...] = ()  # Within the role.
    stage: str = ""
    size: int | None = None  # Of the job, if the pod states it.


class Adapter(Generic[T]):
    """Says which job a pod is in, and how its pods are made. `T` is what the owner is read into."""

    label = ""  # Every pod of such a job has it.
    kinds: tuple[ObjectKind[Any], ...] = ()  # The custom kinds of its owners. They are watched.
    annotations: tuple[str, ...] = ()  # Those that it reads, which snapshots must keep.
    infers = True  # If False, it only keeps a declared gang from waiting for ever.
    needs_owner = True

    def job_of(self, pod: Pod) -> JobId | None:
        raise NotImplementedError

    def layout(self, owner: T, pod: Pod) -> Layout | None:
        """Raises `BadInput`. It is asked for each pod, so it must be quick."""
        assert isinstance(owner, JobOwner)
        return owner.layout

    def position(self, owner: T | None, pod: Pod) -> Position:
        raise NotImplementedError

    def closeness(self, owner: T | None, pod: Pod) -> tuple[Closeness, ...]:
        """What the pod's template asks for, with the slices that the pod is in."""
        return pod.closeness and membership.by_rank(pod.closeness, pod.labels | pod.annotations)

    def marks_at(self, role: str, index: int) -> dict[str, str]:
        """The labels by which `closeness` would know the pod with this index in its role."""
        return {membership.RANK_KEYS[0]: str(index)}


def owner_kind(
    name: str, api_version: str, wire_type: type[W], convert: Callable[[W], AnyOwner]
) -> ObjectKind[Any]:
    """A custom kind of owner. `convert` may raise `BadInput`."""

    def read(found: W) -> object:
        stated = closeness.of_owner(found.metadata)
        return msgspec.structs.replace(convert(found), closeness=stated)

    return custom_kind(name, api_version, wire_type, read, Unreadable)


def one_of(field: str, value: str, *known: str) -> str:
    """The value, or the first of `known` for none. An unknown one may change the order of pods."""
    if value and value not in known:
        raise BadInput(f"lambdag does not know {field} {value[:40]!r}")
    return value or known[0]


def exclusive_policy(name: str, keys: tuple[str, ...], node_label: str) -> SubGroupPolicy:
    """Subgroups that each stay within one value of the node label, if there is one."""
    topology = by_labels(node_label, None)
    return SubGroupPolicy(name, (), keys, size=1, minimum=0, topology=topology)
