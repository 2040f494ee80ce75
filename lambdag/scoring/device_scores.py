"""The costs of the best devices that one pod could get on each node. One search gives them all."""

import functools
from collections.abc import Iterable

import numpy as np

from lambdag.claims.dra.allocator import DevicePolicy
from lambdag.claims.dra.match import DeviceMatch
from lambdag.kernels.dra import costs, state
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.dra.claims import DeviceChoice, Result
from lambdag.model.dra.requests import MAX_ALTERNATIVES
from lambdag.model.pods.pod import Pod
from lambdag.scoring.device_policies import DeviceCriteria, DevicePolicies

_WORST = 1e18
_BY_CHOICE = DeviceCriteria([(costs.CHOICE, None, 0.0)])


class DeviceScores:
    """Searches for one pod's devices when a scorer first asks, and keeps the costs."""

    def __init__(
        self,
        policies: DevicePolicies,
        criteria: DeviceCriteria,
        pod: Pod,
        load: dict[str, int],
        match: DeviceMatch | None,
    ) -> None:
        self._policies = policies
        self._criteria = criteria
        self._pod = pod
        self._load = load
        self._known_match = match
        self._may_need = match is not None or policies.allocator.cluster.needs_devices(pod)
        self._positions: Ints | None = None

    @property
    def are_needed(self) -> bool:
        return bool(self._may_need and self._match.compiled.alternatives)

    @property
    def has_alternatives(self) -> bool:
        compiled = self._match.compiled
        return len(compiled.alternatives) > len(compiled.requests.claims)

    @property
    def are_expected(self) -> bool:
        return self._policies.allocator.cluster.cards.are_claimed

    def cost(self, criterion: int, rows: Ints) -> Floats:
        if self._positions is None or (self._positions[rows] < 0).any():
            outcomes, self._costs = self._match.search(rows, self._policy)
            if not self._pod.resource_claims and len(
                full := np.flatnonzero(outcomes != state.FOUND)
            ):
                # Moves within its batch may open these nodes.
                idle = self._match.idle_devices()
                outcomes[full], self._costs[full] = self._match.search(
                    rows[full], self._policy, idle
                )
            self._costs[outcomes != state.FOUND] = _WORST
            self._positions = np.full(len(self._match.cluster.table), -1)
            self._positions[rows] = np.arange(len(rows))
        values: Floats = self._costs[self._positions[rows], criterion]
        if self._match.has_cases and criterion not in (costs.FRAGMENTS, costs.CHOICE):
            # Nothing is known of a plugin's devices, so they count as the best that others have.
            cases = [own & (values < _WORST) for own in self._match.cases(rows)]
            bests = [values[own].min(initial=_WORST) for own in cases]
            level = max((best for best in bests if best < _WORST), default=0.0)
            for own, best in zip(cases, bests, strict=True):
                values[own] += level - best
        return values

    def ready_among(self, rows: Ints) -> Ints:
        """Those of the rows on which the pod needs no device with binding conditions."""
        if not self.are_needed:
            return rows
        is_late = self._match.cluster.inventory.tensors().with_binding_conditions()
        return rows if is_late is None else rows[self._match.fits_without(rows, is_late)]

    @property
    def has_first_available(self) -> bool:
        """Whether a request that is still to be allocated has `firstAvailable`."""
        return self.are_needed and any("/" in a.name for a in self._match.compiled.alternatives)

    def first_available_points(self, rows: Ints) -> Floats:
        """For each `firstAvailable`, 8 less the place of the first alternative that will do."""
        match, points = self._match, np.zeros(len(rows))
        # A search of its own, since this must not change which devices the profile picks.
        by_choice = DeviceScores(self._policies, _BY_CHOICE, self._pod, self._load, match)
        places = by_choice.cost(costs.CHOICE, rows)  # One octal digit for each real choice.
        is_found = places < _WORST
        for request in (each for claim in match.unallocated for each in claim.spec.requests):
            points += MAX_ALTERNATIVES * ("/" in request[0].name)
            if len(request) > 1:
                digit, rest = np.divmod(places, 1)
                points, places = points - digit, rest * MAX_ALTERNATIVES
        for choice in match.settled:
            taken = {r.request for r in choice.allocation.results} if choice.allocation else ()
            for request in choice.claim.spec.requests:
                for place, each in enumerate(request):
                    points += (MAX_ALTERNATIVES - place) * ("/" in each.name and each.name in taken)
        return np.where(is_found, points, 0.0)

    def choices(self, row: int, freed: Iterable[Result] = ()) -> tuple[DeviceChoice, ...]:
        """The devices to allocate on that node. Empty if it has none for the pod."""
        if not self._may_need:
            return ()
        policy, freed = self._policies.with_ready_first(self._policy), list(freed)
        chosen = self._choices(row, policy, freed)
        if policy is not self._policy and policy.criteria.rank_decides and self.has_alternatives:
            # The admin's list may outrank the order of the alternatives, but readiness may not.
            regardless = self._choices(row, self._policy, freed)
            return chosen if _requests(chosen) == _requests(regardless) else regardless
        return chosen

    def _choices(
        self, row: int, policy: DevicePolicy, freed: list[Result]
    ) -> tuple[DeviceChoice, ...]:
        exacting = policy._replace(criteria=policy.criteria._replace(breaks_ties=True))
        return (
            self._match.choices(row, exacting, freed) or self._match.choices(row, freed=freed) or ()
        )

    @functools.cached_property
    def _match(self) -> DeviceMatch:
        return self._known_match or DeviceMatch(self._policies.allocator, self._pod)

    @functools.cached_property
    def _policy(self) -> DevicePolicy:
        return self._policies.policy(self._criteria, self._load)


def _requests(choices: Iterable[DeviceChoice]) -> list[str]:
    return [r.request for each in choices if each.allocation for r in each.allocation.results]
