"""PriorityClasses, and the one priority that all members of a gang share."""

from collections.abc import Collection
from typing import NamedTuple

from lambdag.model.api import wire

_HIGHEST_FOR_USERS = 1_000_000_000  # Only the system's classes are above it.


class Priority(NamedTuple):
    """A priority, with its preemption policy and the name of a class that has this value."""

    value: int
    may_preempt: bool
    class_name: str

    @property
    def is_system(self) -> bool:
        return self.value > _HIGHEST_FOR_USERS


# For a trial: filters look past only the pods and reservations that a pod outranks.
TOP = Priority(2**31 - 1, True, "")


class GlobalDefault(Priority):
    """The priority of a class that new pods get if they name none."""


class WirePriorityClass(wire.Object):
    value: wire.Int32 = 0
    global_default: bool = False
    preemption_policy: str | None = None


def allows_preemption(policy: str | None) -> bool:
    return policy in (None, "PreemptLowerPriority")


def class_from_wire(found: WirePriorityClass) -> Priority:
    kind = GlobalDefault if found.global_default else Priority
    return kind(found.value, allows_preemption(found.preemption_policy), found.metadata.name)


def at_value(value: int, class_name: str, stated: Collection[Priority]) -> Priority:
    """That of a native group. `Never`, in its class or a member, keeps all from preempting."""
    name = max((each.class_name for each in stated if each.value == value), default=class_name)
    return Priority(value, all(each.may_preempt for each in stated), name)


def of_gang(of_group: Priority | None, of_members: Collection[Priority]) -> Priority:
    """That of the PodGroup's class, or else of the most important member. Of equals, `Never` wins.

    No admission guards the class that a PodGroup names, so it cannot give a system priority.
    """
    if of_group is not None and not of_group.is_system:
        return of_group
    return max(of_members, key=lambda each: (each.value, not each.may_preempt, each.class_name))
