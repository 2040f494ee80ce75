"""Finds the Services, controllers and disruption budgets that a pod belongs to."""

from collections.abc import Callable
from typing import Generic, TypeVar

from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.match_index import MatchIndex
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind
from lambdag.model.pods.pod import Pod
from lambdag.model.values import selectors
from lambdag.model.values.selectors import PodMatch
from lambdag.model.values.sharing import shared

T = TypeVar("T")


class Selecting(Generic[T]):
    """The objects of one kind, each of which selects pods of its own namespace."""

    def __init__(
        self, objects: Objects, kind: ObjectKind[T], pods: Callable[[T], PodMatch]
    ) -> None:
        self._objects = objects.of(kind)
        self._pods = pods
        self._index: MatchIndex[str] = MatchIndex()
        objects.follow(kind, self._refile)

    def of(self, pod: Pod) -> dict[str, T]:
        return {
            key: self._objects[key]
            for key in self._index.candidates(pod)
            if selectors.matches(self._pods(self._objects[key]).selector, pod.labels)
        }

    def _refile(self, key: str, _: T | None, value: T | None) -> None:
        self._index.discard(key)
        if value is not None:
            self._index.add(key, self._pods(value))


class PodSelectors:
    """The selectors of Services, controllers and disruption budgets."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._services = Selecting(objects, catalog.SERVICES, lambda pods: pods)
        self.budgets = Selecting(objects, catalog.BUDGETS, lambda budget: budget.pods)

    def replicas_of(self, pod: Pod) -> PodMatch | None:
        """The pods that share all of this pod's Services, and its controller."""
        groups = list(self._services.of(pod).values())
        if pod.controller is not None and pod.controller.kind in catalog.REPLICA_CONTROLLERS:
            controllers = self._objects.of(catalog.REPLICA_CONTROLLERS[pod.controller.kind])
            if pod.controller.key in controllers:
                groups.append(controllers[pod.controller.key].pods)
        if not groups:
            return None
        requirements = {each for group in groups for each in group.selector}
        return shared(PodMatch(tuple(sorted(requirements)), frozenset([pod.namespace])))
