"""Prepares a pod's claims for the search kernel, and runs it."""

import functools
from typing import NamedTuple

import numpy as np

from lambdag.claims.dra.known_outcomes import KnownOutcomes
from lambdag.cluster.dra.inventory import Layout
from lambdag.cluster.state import Cluster
from lambdag.kernels.dra import costs, fragments, search, state
from lambdag.kernels.dra.costs import Criteria, ScoreScratch
from lambdag.kernels.dra.fragments import Forecast
from lambdag.kernels.dra.tables import FreeDevices, RequestTable
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.dra.devices import SKIP_FEATURE
from lambdag.model.dra.requests import EVERY, MAX_RESULTS, Alternative, ClaimSpec

_CACHED_CLAIMS = 512
_NO_INTS, _NO_FLOATS, _NO_CODES = np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int32)
NO_FORECAST = Forecast(
    is_counted=np.zeros(0, np.bool_),
    serves=np.zeros((0, 0), np.bool_),
    inverse_takes=np.zeros((0, 0, 0)),
    units=np.zeros((0, 0)),
    counts=_NO_FLOATS,
    needs=_NO_INTS,
    weights=_NO_FLOATS,
    inverse_requests=np.zeros((0, 0)),
    admits=np.zeros((0, 0), np.bool_),
    constraints=_NO_INTS,
    admits_kinds=_NO_INTS,
    fill=0.0,
)


class DevicePolicy(NamedTuple):
    """What the search is to look for, beyond devices that fit."""

    criteria: Criteria
    forecast: Forecast = NO_FORECAST
    columns: Ints = _NO_INTS  # The forecast's resources, and what the pod takes of them.
    amounts: Ints = _NO_INTS


FIRST_FIT = DevicePolicy(
    Criteria(
        _NO_INTS, _NO_FLOATS, _NO_INTS, _NO_CODES.reshape(0, 0), _NO_CODES, _NO_INTS, False, False
    )
)


class CompiledClaims(NamedTuple):
    """The requests of some claims, as the search kernel takes them."""

    requests: RequestTable
    alternatives: list[Alternative]
    claims: list[int]  # By alternative.
    scratch: state.Scratch
    heeds_features: bool
    wants_all_skipping: bool  # A request for all devices selects some that need a node's feature.
    known: KnownOutcomes


class Findings(NamedTuple):
    """What a search found on each of its rows."""

    outcomes: Ints
    costs: Floats  # [row, criterion]


class Allocator:
    """Runs searches for devices, and caches what they need compiled."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._matching = cluster.matching
        self._compiled = functools.lru_cache(_CACHED_CLAIMS)(self._compile)
        self._score_scratches = functools.lru_cache(4)(_score_scratch)
        self._basis = (-1, -1)

    def compiled(
        self, specs: tuple[ClaimSpec, ...], despite: frozenset[str] = frozenset()
    ) -> CompiledClaims:
        """`despite` has fields and node features to overlook, to learn if they are in the way."""
        basis = self._matching.generation(), self.cluster.inventory.layout().most_nearby
        if basis != self._basis:
            self._basis = basis
            self._compiled.cache_clear()
        return self._compiled(specs, despite)

    def search(
        self,
        compiled: CompiledClaims,
        free_devices: FreeDevices,
        rows: Ints,
        policy: DevicePolicy = FIRST_FIT,
    ) -> Findings:
        """Search each of the rows. Afterwards `compiled.scratch` has the devices for the last."""
        inventory, tensors, forecast = self.cluster.inventory, self.cluster.tensors, policy.forecast
        layout: Layout = inventory.layout()
        scoring = self._score_scratches(
            len(forecast.counts),
            *forecast.inverse_requests.shape,
            max(layout.most_nearby, inventory.tensors().largest_card),
        )
        scored = len(rows) if len(policy.criteria.order) else 0
        found = Findings(np.empty(len(rows), np.int64), np.zeros((scored, costs.CRITERION_COUNT)))
        compiled.scratch.keys.fill(0)
        is_unsettled = layout.is_unsettled
        if compiled.wants_all_skipping and compiled.heeds_features:
            is_unsettled = is_unsettled | layout.lacks_feature
        search.search_nodes(
            state.Search(
                layout.table if compiled.heeds_features else layout.despite_features,
                free_devices,
                compiled.requests,
                compiled.scratch,
                policy.criteria,
                forecast,
                scoring,
            ),
            search.Nodes(
                tensors.allocatable,
                tensors.used,
                policy.columns,
                policy.amounts,
                is_unsettled,
            ),
            rows,
            np.zeros((2, 2 << scored.bit_length()), np.int64),
            *found,
        )
        return found

    def _compile(self, specs: tuple[ClaimSpec, ...], despite: frozenset[str]) -> CompiledClaims:
        tensors = self.cluster.inventory.tensors()
        listed = [(at, request) for at, spec in enumerate(specs) for request in spec.requests]
        flat = [(at, each) for at, request in listed for each in request]
        constraints = [(at, each) for at, spec in enumerate(specs) for each in spec.constraints]
        matches = [self._matching.matches(each.device_filter) for _, each in flat]
        binds = [
            at == of and each.is_among(c.requests) for at, each in flat for of, c in constraints
        ]
        codes, lists = self._matching.attributes([each.attribute for _, each in constraints])
        size, takes_shape = len(tensors.devices), (len(tensors.types), tensors.widest_type)
        requests = RequestTable(
            alternative_starts=np.cumsum([0, *(len(request) for _, request in listed)]),
            claims=np.array([at for at, _ in listed], np.int64),
            counts=np.array([each.count for _, each in flat], np.int64),
            is_admin=np.array([each.is_admin for _, each in flat], np.bool_),
            matches=np.array([m.despite(despite) for m in matches], np.int8).reshape(
                len(flat), size
            ),
            takes=np.array([m.takes for m in matches], np.int64).reshape(len(flat), *takes_shape),
            excess=np.array([m.excess for m in matches], np.float64).reshape(len(flat), size),
            binds=np.array(binds, np.bool_).reshape(len(flat), len(constraints)),
            is_distinct=np.array([each.is_distinct for _, each in constraints], np.bool_),
            codes=codes,
            lists=lists,
        )
        scratch = _search_scratch(requests, MAX_RESULTS * len(specs) + 1, self._basis[1])
        of_all = requests.matches[requests.counts == EVERY].any(axis=0)
        skipping = [number for kind, number in tensors.types.items() if kind.skips_operations]
        return CompiledClaims(
            requests,
            [each for _, each in flat],
            [at for at, _ in flat],
            scratch,
            heeds_features=SKIP_FEATURE not in despite,
            wants_all_skipping=bool(np.isin(tensors.table.types[of_all], skipping).any()),
            known=KnownOutcomes(self.cluster.inventory),
        )


def _search_scratch(requests: RequestTable, slots: int, nearby: int) -> state.Scratch:
    request_count, alternatives = len(requests.claims), len(requests.counts)
    return state.Scratch(
        nearby=np.zeros(nearby, np.int64),
        slots=np.zeros((state.DEVICE + 1, slots), np.int64),
        best_slots=np.zeros((state.DEVICE + 1, slots), np.int64),
        keys=np.zeros((slots + 3, costs.CRITERION_COUNT)),
        bans=np.zeros((request_count, nearby), np.int64),
        chosen=np.zeros(request_count, np.int64),
        sizes=np.zeros(alternatives, np.int64),
        is_viable=np.zeros(alternatives, np.bool_),
        is_member=np.zeros((alternatives, nearby), np.bool_),
        notes=np.zeros(state.BEST_COUNT + 1, np.int64),
    )


def _score_scratch(needs: int, resources: int, shapes: int, devices: int) -> ScoreScratch:
    return ScoreScratch(
        surveys=np.zeros((3, fragments.LINES, needs)),
        free_cards=np.zeros(3),
        pods=np.zeros((2, shapes)),
        room=np.zeros(resources),
        trail=np.zeros(devices, np.int64),
        digests=np.zeros(devices, np.int64),
        results=np.zeros(devices),
    )
