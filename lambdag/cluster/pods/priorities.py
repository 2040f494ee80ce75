"""Gives every member its gang's priority, whichever of pods, PodGroup and class comes first."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.gangs import GangIndex
from lambdag.model import catalog
from lambdag.model.gangs import sources
from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods import priority
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.priority import Priority


@dataclass(slots=True)
class _Members:
    """The priorities of one gang's waiting and placed members."""

    shared: Priority
    own: Counter[Priority] = field(default_factory=Counter)
    given: Counter[Priority] = field(default_factory=Counter)  # Each should be the shared one.
    problem: str | None = None  # Why the class of their PodGroup is ignored.


class GangPriorities:
    """Each gang's priority. Its members are visited only when that changes."""

    def __init__(self, objects: Objects, gangs: GangIndex) -> None:
        self._objects = objects
        self._gangs = gangs
        self._members: dict[GangId, _Members] = {}
        self._touched: dict[GangId, None] = {}
        self._new_problems: dict[GangId, str] = {}
        objects.follow(catalog.PRIORITY_CLASSES, self._see_class)
        for source in sources.BY_NAME.values():
            if source.kind is not None:
                objects.follow(source.kind, partial(self._see_definition, source))

    def resolve(self, pod: Pod) -> Pod:
        """The pod with its gang's priority, or with its own if it is in no gang."""
        if pod.member is None:
            return pod if pod.overridden is None else pod.with_priority(pod.overridden)
        members = self._members.get(pod.member.gang)
        return pod.with_priority(self.expected(pod) if members is None else members.shared)

    def expected(self, pod: Pod) -> Priority:
        """The priority that the pod will have once it is counted."""
        if (gang := pod.gang) is None:
            return pod.own_priority
        others = self._members[gang].own if gang in self._members else ()
        return self._shared(gang, [pod.own_priority, *others])

    def record(self, gang: GangId, pod: Pod, sign: int) -> None:
        """Count a member that starts or stops waiting, or being placed."""
        if (members := self._members.get(gang)) is None:
            members = self._members[gang] = _Members(pod.given_priority)
        for counts, key in ((members.own, pod.own_priority), (members.given, pod.given_priority)):
            counts[key] += sign
            if counts[key] <= 1:
                self._touched[gang] = None
                if not counts[key]:
                    del counts[key]

    def take_outdated(self) -> list[str]:
        """The uids of the pods that must be resolved again. Not for use during a trial."""
        if not self._touched:
            return []
        touched, self._touched, outdated = self._touched, {}, []
        for gang in filter(self._members.__contains__, touched):
            if not (members := self._members[gang]).own:
                del self._members[gang]
                self._new_problems.pop(gang, None)
                continue
            self._update(gang)
            if members.given.keys() != {members.shared}:
                outdated += [*self._gangs[gang].waiting_uids, *self._gangs[gang].placed_uids]
        return outdated

    def take_new_problems(self) -> dict[GangId, str]:
        problems, self._new_problems = self._new_problems, {}
        return problems

    def _update(self, gang: GangId) -> None:
        members, name = self._members[gang], self._class_of(gang)
        of_group = self._objects.of(catalog.PRIORITY_CLASSES).get(name)
        members.shared = self._shared(gang, members.own)
        problem = None
        if name and name != members.shared.class_name and self._value_of(gang) is None:
            why = "does not exist" if of_group is None else "is a system class"
            problem = (
                f"Gang {gang} has the priority of its most important member, since its PodGroup's"
                f" spec.priorityClassName, {name!r}, {why}."
            )
        if problem is None:
            self._new_problems.pop(gang, None)
        elif problem != members.problem:
            self._new_problems[gang] = problem
        members.problem = problem

    def _shared(self, gang: GangId, of_members: Collection[Priority]) -> Priority:
        name = self._class_of(gang)
        of_group = self._objects.of(catalog.PRIORITY_CLASSES).get(name)
        if (value := self._value_of(gang)) is not None:
            return priority.at_value(value, name, [*filter(None, [of_group]), *of_members])
        return priority.of_gang(of_group, of_members)

    def _class_of(self, gang: GangId) -> str:
        found = self._gangs.definition(gang)
        return "" if found is None else sources.BY_NAME[gang.source].priority_class(found)

    def _value_of(self, gang: GangId) -> int | None:
        found = self._gangs.definition(gang)
        return None if found is None else sources.BY_NAME[gang.source].priority(found)

    def _see_class(self, name: str, _before: Priority | None, _after: Priority | None) -> None:
        self._touched.update((gang, None) for gang in self._members if self._class_of(gang) == name)

    def _see_definition(self, source: GangSource[Any], key: str, _before: Any, _after: Any) -> None:
        self._touched.update(dict.fromkeys(self._gangs.defined_by(source, key)))
