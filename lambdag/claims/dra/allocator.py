"""Prepares a pod's claims for the search kernel, and runs it."""

import functools
from typing import NamedTuple

import numpy as np

from lambdag.claims.dra.matching import Matching
from lambdag.cluster.dra.inventory import Layout
from lambdag.cluster.state import Cluster
from lambdag.kernels.dra import costs, fragments, search, state
from lambdag.kernels.dra.costs import Criteria, ScoreScratch
from lambdag.kernels.dra.fragments import Forecast
from lambdag.kernels.dra.tables import FreeDevices, RequestTable
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.dra.requests import MAX_RESULTS, Alternative, ClaimSpec

_CACHED_CLAIMS = 512
_NO_INTS, _NO_FLOATS = np.zeros(0, np.int64), np.zeros(0)
NO_FORECAST = Forecast(
    is_counted=np.zeros(0, np.bool_),
    serves=np.zeros((0, 0), np.bool_),
    inverse_takes=np.zeros((0, 0, 0)),
    units=np.zeros((0, 0)),
    counts=_NO_FLOATS,
    needs=_NO_INTS,
    weights=_NO_FLOATS,
    inverse_requests=np.zeros((0, 0)),
    reach=np.zeros((0, 0), np.bool_),
    constraints=_NO_INTS,
    reach_kinds=_NO_INTS,
    fill=0.0,
)


class DevicePolicy(NamedTuple):
    """What the search is to look for, beyond devices that fit."""

    guide: Criteria
    forecast: Forecast = NO_FORECAST
    columns: Ints = _NO_INTS  # The forecast's resources, and what the pod takes of them.
    amounts: Ints = _NO_INTS


FIRST_FIT = DevicePolicy(
    Criteria(_NO_INTS, _NO_FLOATS, _NO_INTS, np.zeros((0, 0), np.int32), _NO_INTS, False, False)
)


class CompiledClaims(NamedTuple):
    """Some claims' requests, in one row."""

    wishes: RequestTable
    alternatives: list[Alternative]
    claims: list[int]  # By alternative.
    work: state.Scratch


class Findings(NamedTuple):
    outcomes: Ints
    costs: Floats  # [row, criterion]


class Allocator:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.matching = Matching(cluster)
        self._compiled = functools.lru_cache(_CACHED_CLAIMS)(self._compile)
        self._sheets = functools.lru_cache(4)(_sheet)
        self._basis = (-1, -1)

    def compiled(self, asks: tuple[ClaimSpec, ...]) -> CompiledClaims:
        basis = self.matching.generation(), self.cluster.inventory.layout().most_nearby
        if basis != self._basis:
            self._basis = basis
            self._compiled.cache_clear()
        return self._compiled(asks)

    def search(
        self,
        compiled: CompiledClaims,
        free_devices: FreeDevices,
        rows: Ints,
        policy: DevicePolicy = FIRST_FIT,
    ) -> Findings:
        """Afterwards `order.work` holds the result for the last row."""
        inventory, tensors, forecast = self.cluster.inventory, self.cluster.tensors, policy.forecast
        layout: Layout = inventory.layout()
        sheet = self._sheets(
            len(forecast.counts),
            *forecast.inverse_requests.shape,
            max(layout.most_nearby, inventory.tensors().largest_card),
        )
        judged = len(rows) if len(policy.guide.criteria) else 0
        found = Findings(np.empty(len(rows), np.int64), np.zeros((judged, costs.CRITERION_COUNT)))
        compiled.work.keys.fill(0)
        search.search(
            state.Search(
                layout.hardware,
                free_devices,
                compiled.wishes,
                compiled.work,
                policy.guide,
                forecast,
                sheet,
            ),
            search.Nodes(
                tensors.allocatable,
                tensors.used,
                policy.columns,
                policy.amounts,
                layout.is_unsettled,
            ),
            rows,
            np.zeros((2, 2 << judged.bit_length()), np.int64),
            *found,
        )
        return found

    def _compile(self, asks: tuple[ClaimSpec, ...]) -> CompiledClaims:
        tensors = self.cluster.inventory.tensors()
        requests = [(at, request) for at, ask in enumerate(asks) for request in ask.requests]
        flat = [(at, each) for at, request in requests for each in request]
        constraints = [(at, each) for at, ask in enumerate(asks) for each in ask.constraints]
        matches = [self.matching.matches(each.want) for _, each in flat]
        binds = [
            at == of and each.is_among(c.requests) for at, each in flat for of, c in constraints
        ]
        codes = [self.matching.attribute(each.attribute) for _, each in constraints]
        size, takes_shape = len(tensors.devices), (len(tensors.forms), tensors.widest_form)
        wishes = RequestTable(
            alternative_starts=np.cumsum([0, *(len(request) for _, request in requests)]),
            claims=np.array([at for at, _ in requests], np.int64),
            counts=np.array([each.count for _, each in flat], np.int64),
            is_admin=np.array([each.is_admin for _, each in flat], np.bool_),
            verdicts=np.array([m.verdicts for m in matches], np.int8).reshape(len(flat), size),
            takes=np.array([m.takes for m in matches], np.int64).reshape(len(flat), *takes_shape),
            excess=np.array([m.excess for m in matches], np.float64).reshape(len(flat), size),
            binds=np.array(binds, np.bool_).reshape(len(flat), len(constraints)),
            is_distinct=np.array([each.is_distinct for _, each in constraints], np.bool_),
            codes=np.array(codes, np.int32).reshape(len(constraints), size),
        )
        work = _work(wishes, MAX_RESULTS * len(asks) + 1, self._basis[1])
        return CompiledClaims(wishes, [each for _, each in flat], [at for at, _ in flat], work)


def _work(wishes: RequestTable, slots: int, nearby: int) -> state.Scratch:
    requests, alternatives = len(wishes.claims), len(wishes.counts)
    return state.Scratch(
        nearby=np.zeros(nearby, np.int64),
        slots=np.zeros((state.DEVICE + 1, slots), np.int64),
        best_slots=np.zeros((state.DEVICE + 1, slots), np.int64),
        keys=np.zeros((slots + 3, costs.CRITERION_COUNT)),
        bans=np.zeros((requests, nearby), np.int64),
        chosen=np.zeros(requests, np.int64),
        sizes=np.zeros(alternatives, np.int64),
        is_viable=np.zeros(alternatives, np.bool_),
        is_member=np.zeros((alternatives, nearby), np.bool_),
        notes=np.zeros(state.BEST_COUNT + 1, np.int64),
    )


def _sheet(needs: int, resources: int, shapes: int, devices: int) -> ScoreScratch:
    return ScoreScratch(
        surveys=np.zeros((3, fragments.LINES, needs)),
        free=np.zeros(3),
        pods=np.zeros((2, shapes)),
        room=np.zeros(resources),
        trail=np.zeros(devices, np.int64),
        digests=np.zeros(devices, np.int64),
        results=np.zeros(devices),
    )
