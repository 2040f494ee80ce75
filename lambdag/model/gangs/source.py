"""The interface between one project's way to declare a gang, and the planner."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs.pod_groups import PodGroup, spec_of
from lambdag.model.gangs.spec import SIZE_KEY, Declared, GangId, GangNotReady, GangSpec

T = TypeVar("T")


class GangSource(Generic[T]):
    """An adapter that says which gang a pod is in, and what that gang asks for.

    `T` is what its `kind` of object is read into.
    """

    name: str  # As messages call it.
    key = ""  # The label or annotation that marks its pods.
    size_key = SIZE_KEY
    size_label = ""  # A label that may state the size instead of that annotation.
    role_label = ""  # If its project has its own.
    kind: ObjectKind[T] | None = None  # The objects that define its gangs. They are watched.
    # False if its gangs are inferred. Only a declared gang is made strict, or ever released.
    is_declared = True

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        """The gang that a pod names. By default `key` is a label, with the gang's name."""
        name = metadata.labels.get(self.key)
        return None if name is None else GangId(self.name, metadata.namespace, name)

    def named(self, metadata: wire.Metadata, stated: Mapping[str, str]) -> GangId | None:
        """The gang under `key` in these labels or annotations, where an empty name means none."""
        name = stated.get(self.key)
        return GangId(self.name, metadata.namespace, name[:253]) if name else None

    def spec(self, gang: GangId, declared: Declared, found: T | None, succeeded: int) -> GangSpec:
        """What the gang asks for. `found` is its object, if it has arrived.

        `succeeded` counts the members that have succeeded and still exist. Raises `GangNotReady`.
        """
        if declared.size is None:
            raise GangNotReady.invalid(gang, f"the annotation {self.size_key} is missing")
        return GangSpec(declared.size, declared.topology)

    def priority_class(self, found: T) -> str:
        """The PriorityClass that a gang's object names, if any."""
        return ""

    def priority(self, found: T) -> int | None:
        """The priority that admission has given a gang's object, if any."""
        return None

    def changes_spec(self, before: T, after: T) -> bool:
        """Whether this edit of a gang's object is worth another attempt."""
        return True


class GroupSource(GangSource[PodGroup]):
    """A source whose pods name a PodGroup, or an object like one."""

    def spec(
        self, gang: GangId, declared: Declared, found: PodGroup | None, succeeded: int
    ) -> GangSpec:
        return spec_of(gang, declared, found)

    def priority_class(self, found: PodGroup) -> str:
        return found.priority_class
