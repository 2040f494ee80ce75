"""The merits of the best devices that one pod could get on each node. One search gives them all."""

import functools
from collections.abc import Iterable

import numpy as np

from lambdag.claims.dra.allocator import Taste
from lambdag.claims.dra.match import DeviceMatch
from lambdag.kernels.dra import state
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.dra.claims import DeviceChoice, Result
from lambdag.model.pods.pod import Pod
from lambdag.scoring.device_policies import Priorities, Tastes

_WORST = 1e18


class DeviceScores:
    def __init__(
        self,
        tastes: Tastes,
        priorities: Priorities,
        pod: Pod,
        load: dict[str, int],
        match: DeviceMatch | None,
    ) -> None:
        self._tastes = tastes
        self._priorities = priorities
        self._pod = pod
        self._load = load
        self._known_match = match
        self._positions: Ints | None = None

    @property
    def are_needed(self) -> bool:
        return bool(self._pod.device_claims and self._match.order.alternatives)

    @property
    def has_alternatives(self) -> bool:
        order = self._match.order
        return len(order.alternatives) > len(order.wishes.claims)

    @property
    def are_expected(self) -> bool:
        return self._tastes.forecaster.expects_claims

    def merit(self, criterion: int, rows: Ints) -> Floats:
        if self._positions is None or (self._positions[rows] < 0).any():
            outcomes, self._merits = self._match.search(rows, self._taste)
            self._merits[outcomes != state.FOUND] = _WORST
            self._positions = np.full(len(self._match.cluster.table), -1)
            self._positions[rows] = np.arange(len(rows))
        values: Floats = self._merits[self._positions[rows], criterion]
        return values

    def choices(self, row: int, freed: Iterable[Result] = ()) -> tuple[DeviceChoice, ...]:
        """None at all, if the node has no devices for the pod."""
        if not self._pod.device_claims:
            return ()
        taste, freed = self._taste, list(freed)
        exacting = taste._replace(guide=taste.guide._replace(breaks_ties=True))
        return (
            self._match.choices(row, exacting, freed) or self._match.choices(row, freed=freed) or ()
        )

    @functools.cached_property
    def _match(self) -> DeviceMatch:
        return self._known_match or DeviceMatch(self._tastes.allocator, self._pod)

    @functools.cached_property
    def _taste(self) -> Taste:
        return self._tastes.taste(self._priorities, self._load)
