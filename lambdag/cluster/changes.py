"""What has changed since the planner last looked, so that it retries only the pods concerned."""

import enum
from typing import Any, NamedTuple

import msgspec

from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.exclusive import Token
from lambdag.model.pods.inter_pod import AffinityTerm
from lambdag.model.values.selectors import PodMatch


class Change(enum.Enum):
    """The changes that belong to no one object."""

    NODES = enum.auto()  # A node has come, gone or been edited.
    NOMINATIONS = enum.auto()  # One of our nominations has ended or been set back.
    REMOTE_DEVICES = enum.auto()  # A device that several nodes reach has been freed.


class PodQuery(msgspec.Struct, frozen=True, cache_hash=True):
    """A set of placed pods. As a change key, it says that their count has changed on some node."""

    matches: tuple[PodMatch, ...]  # All must hold.
    skips_terminating: bool = False
    preemptible_by: int | None = None  # If set, only the pods that this priority could evict.


# Names a piece of state that a waiting pod or gang can subscribe to.
ChangeKey = (
    Change
    | ObjectKind[Any]  # Any object of the kind.
    | tuple[ObjectKind[Any], str]  # One object.
    | PodQuery
    | AffinityTerm  # A pod with this anti-affinity term has left.
    | Token  # A port, disk or claim has been freed, or a storage class has more to give.
    | GangId  # Its members or its spec.
)


class Changed(NamedTuple):
    """The changes that the planner handles in one go."""

    opened_rows: set[int]
    keys: set[ChangeKey]

    def update(self, later: "Changed") -> None:
        self.opened_rows.update(later.opened_rows)
        self.keys.update(later.keys)


class Changes:
    """A log of changes. It is in order, so that a rollback can cut off its own."""

    def __init__(self) -> None:
        self.opened_rows: list[int] = []  # They may now take a pod that they refused.
        self.keys: list[ChangeKey] = []

    def __bool__(self) -> bool:
        return bool(self.opened_rows or self.keys)

    def swap(self, other: "Changes") -> None:
        """Exchange the two logs. A suspended trial keeps its own apart, so that it can cut it."""
        self.opened_rows, other.opened_rows = other.opened_rows, self.opened_rows
        self.keys, other.keys = other.keys, self.keys

    def take(self) -> Changed:
        taken = Changed(set(self.opened_rows), set(self.keys))
        self.opened_rows, self.keys = [], []
        return taken
