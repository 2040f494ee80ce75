"""A call of each kernel that passes over the nodes, with its equal in numpy."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed import in_numpy
from lambdag.kernels import candidates, domains, fit, hypernodes
from lambdag.kernels.scores import (
    allocation,
    dense,
    fit_plus,
    formulas,
    lambda_g,
    normalizers,
    objective,
    room,
)
from lambdag.kernels.scores.penalties import Shapes

_SHAPES = 32


class Case(NamedTuple):
    """One kernel's call, and the same formula in numpy."""

    title: str
    reads: tuple[np.ndarray, ...]
    kernel: Callable[[], Any]
    in_numpy: Callable[[], Any]


class Cases:
    """On nodes with two resources, each partly used, and no two alike."""

    def __init__(self, size: int) -> None:
        self._chance = chance = np.random.default_rng(0)
        self._size, self._rows = size, np.arange(size)
        capacity = chance.integers(2**14, 2**16, (2, size))
        used, amounts = chance.integers(0, capacity), np.array([1000, 3000])
        self._tensors, self._daemons = (capacity, used), np.zeros_like(used)
        self._state = (capacity, used, np.arange(2), amounts)
        self._plain = (capacity, used, amounts[:, np.newaxis])

    def __iter__(self) -> Iterator[Case]:
        yield from self._rules()
        yield from self._packing_scorers()
        yield from self._other_scorers()

    def _rules(self) -> Iterator[Case]:
        size, state, plain, tensors = self._size, self._state, self._plain, self._tensors
        mask, scores = self._chance.random(size) < 0.9, self._chance.random(size)
        codes = self._chance.integers(1, 6, size).astype(np.int32)
        tally = (self._rows[::50].copy(), np.ones(len(self._rows[::50]), np.int64))

        def filling(
            kernel: Callable[..., Any], *given: Any, blank: np.ndarray
        ) -> Callable[[], Any]:
            def call() -> Any:
                kernel(*given, out := blank.copy())
                return out

            return call

        zeros = np.zeros(size, np.int64)
        yield Case(
            "Fit",
            tensors,
            filling(fit.keep_fitting, *state, blank=mask),
            lambda: mask & ~in_numpy.short(*plain).any(axis=0),
        )
        yield Case(
            "Counting the nodes that lack each resource",
            tensors,
            filling(fit.count_short, *state, mask, blank=zeros[:2]),
            lambda: np.count_nonzero(in_numpy.short(*plain) & mask, axis=1),
        )
        yield Case(
            "Slots for a gang",
            tensors,
            filling(fit.count_slots, *state, blank=zeros + 2**40),
            lambda: in_numpy.slots(*plain),
        )
        yield Case(
            "Totals by domain",
            (codes,),
            filling(domains.add_domain_totals, codes, 6, *tally, 1, blank=zeros),
            lambda: in_numpy.domain_totals(codes, *tally),
        )
        yield Case(
            "Totals for a spread",
            (codes, mask),
            filling(domains.spread_totals, codes, 6, *tally, mask, blank=zeros),
            lambda: in_numpy.domain_totals(codes, tally[0], tally[1] * mask[tally[0]]),
        )
        lines, given = np.array([self._rows % 4, codes], float), np.array([0.0, 3, 6, 5])
        yield Case(
            "Evenness, for a preferred spread",
            (lines, mask),
            filling(
                normalizers.add_evenness, lines, given, mask, 1.0, 0 * scores, blank=0 * scores
            ),
            lambda: in_numpy.evenness(codes, lines[0], mask, 3),
        )

        def near_best() -> Any:
            candidates.keep_near_best(scores, 0.3, kept := mask.copy())
            return kept

        yield Case(
            "Keeping those near the best",
            (scores, mask),
            near_best,
            lambda: mask & (scores >= scores[mask].max() - 0.3),
        )

    def _packing_scorers(self) -> Iterator[Case]:
        plain, chance, units = self._plain, self._chance, np.array([1e3, 1e3])
        weights = chance.integers(1, 9, (1, 1, _SHAPES))
        shapes = Shapes(
            chance.integers(0, 2**14, (2, _SHAPES)),
            chance.random((self._size, _SHAPES)) < 0.9,
            np.array([1]),
            weights,
            weights.sum(axis=2),
            np.zeros(_SHAPES, np.bool_),
        )

        def of_shares(formula: Callable[..., Any], *given: float) -> Callable[[], Any]:
            return lambda: formula(in_numpy.shares(*plain), *given)

        of_room = np.array([0.2, 0.1, False, 2.0**-17, 2.0**-17])
        of_bottlenecks = np.array([0.7, 0.3, False, 0, 2.0**-16])
        for title, kind, given, equal in (
            (
                "`usable-room`",
                room.USABLE_ROOM,
                of_room,
                lambda: in_numpy.usable_room(*plain, of_room),
            ),
            (
                "`bottlenecks`",
                room.BOTTLENECKS,
                of_bottlenecks,
                lambda: in_numpy.bottlenecks(*plain, of_bottlenecks),
            ),
            ("`balance`", formulas.BALANCE, (1, 0), of_shares(in_numpy.balance)),
            (
                "`stranding`",
                formulas.STRANDING,
                (0.7, 0.3),
                of_shares(in_numpy.stranding, 0.7, 0.3),
            ),
            (
                "`most-allocated`",
                formulas.MOST_ALLOCATED,
                (0, 0),
                of_shares(in_numpy.most_allocated),
            ),
            (
                "`dominant-share`",
                formulas.DOMINANT_SHARE,
                (0, 0),
                of_shares(in_numpy.dominant_share),
            ),
            ("`alignment`", formulas.ALIGNMENT, (0, 0), lambda: in_numpy.alignment(*plain)),
            (
                "`declared-room`",
                objective.OVERFLOW,
                units,
                lambda: in_numpy.overflow(*plain, units),
            ),
            (
                f"`fragmentation`, for {_SHAPES} shapes",
                objective.FRAGMENTS,
                (0, 0),
                lambda: in_numpy.fragments(*plain, shapes),
            ),
        ):
            parameters = np.array(given, np.float64)
            case = self._scorer(
                title,
                equal,
                objective.add_term,
                kind,
                self._state,
                parameters,
                shapes,
                self._daemons,
            )
            yield case._replace(reads=case.reads + (shapes.admits,) * (kind == objective.FRAGMENTS))
            if kind not in (objective.FRAGMENTS, objective.OVERFLOW, room.BOTTLENECKS):
                yield self._dense(title, equal, kind, *given)

    def _other_scorers(self) -> Iterator[Case]:
        state, plain, (capacity, used) = self._state, self._plain, self._tensors
        with_unstated = (state, np.zeros_like(used))
        factors, is_scarce = np.array([0.6, 0.2, 0.1, 1, 1]), np.array([False, True])
        homes, parents = 1 + self._rows // 16, np.zeros(self._size // 16 + 2, np.int64)
        fullness, tiers = self._chance.random(len(parents)), np.ones_like(parents)
        tiers[0] = 2

        def binpack() -> Any:
            hypernodes.put_binpack(
                fullness.copy(), 1.0, tiers, homes, parents, line := np.empty(self._size)
            )
            return line

        def left_free() -> Any:
            return in_numpy.least_allocated(*plain)

        yield Case(
            "`hypernode-binpack`", (homes,), binpack, lambda: (50 * (fullness[0] + fullness))[homes]
        )
        yield self._scorer(
            "`scarce-resources`",
            lambda: in_numpy.scarcity(capacity, is_scarce),
            *(fit_plus.add_scarcity, capacity, state[2], is_scarce),
        )._replace(reads=(capacity,))
        yield self._scorer(
            "`per-resource`",
            left_free,
            *(
                fit_plus.add_per_resource,
                *with_unstated,
                state[2],
                np.zeros(2, np.bool_),
                np.ones(2),
            ),
        )
        yield self._scorer(
            "`least-allocated`", left_free, allocation.add_least_allocated, *with_unstated
        )
        yield self._scorer(
            "`cpu-memory-balance`",
            lambda: in_numpy.pair_balance(in_numpy.shares(*plain)),
            *(allocation.add_pair_balance, state),
        )
        yield self._scorer(
            "`lambda-g-v3`",
            lambda: in_numpy.lambda_g_v3(*plain, factors),
            *(lambda_g.add_v3, state, True, factors),
        )
        yield self._scorer(
            "`lambda-g-phi`",
            lambda: in_numpy.lambda_g_phi(*plain),
            *(lambda_g.add_phi, state, state[2], 1.0),
        )
        yield self._scorer(
            "`lambda-g-phi`, for two resources",
            lambda: in_numpy.lambda_g_phi_pair(*plain),
            *(lambda_g.add_phi_pair, state),
        )

    def _scorer(self, title: str, equal: Callable[[], Any], kernel: Any, *given: Any) -> Case:
        def call() -> Any:
            kernel(*given, self._rows, 1.0, scores := np.zeros(self._size))
            return scores

        return Case(title, self._tensors, call, equal)

    def _dense(self, title: str, equal: Callable[[], Any], kind: int, *given: float) -> Case:
        parameters = np.array(given, np.float64)

        def call() -> Any:
            dense.put_term(
                kind, self._state, parameters, self._daemons, scores := np.empty(self._size)
            )
            return scores

        return Case(f"{title}, for all nodes at once", self._tensors, call, equal)
