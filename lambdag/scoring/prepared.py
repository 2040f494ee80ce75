"""Scorers that are prepared for one signature, with the raw scores that they have given so far."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.config import scorers
from lambdag.kernels.candidates import MoveRanks
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.kernels.scores import tiers
from lambdag.kernels.scores.tiers import BLANK, COMPLETE, NONE
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.equal_nodes import NO_GROUPS, EqualNodes
from lambdag.scoring.packing import PackingTerm
from lambdag.scoring.plugin import ByDomain, ByNode, Scope, Score, ScorePlugin

Tiers = tuple[Ints, Floats]  # As the kernel takes them, as is the next.
Moves = tuple[int, Mask, MoveRanks]
_NO_MOVES: Moves = NONE, np.zeros(0, np.bool_), np.zeros(0, np.int16)
_NO_ROWS = np.zeros(0, np.int64)
# From this share of the nodes, a static score is asked for them all, as later pods will need it.
_ALL_FROM = 0.1


class Member(NamedTuple):
    """One scorer of a tier."""

    name: str
    settings: scorers.Scorer
    plugin: ScorePlugin
    weight: float  # Its share of the tier.


class ScoreTier(NamedTuple):
    """One tier of a profile."""

    rank: int
    tolerance: float
    members: list[Member]
    title: str


class PreparedScorers:
    """The members of some tiers that do not skip a pod, as the steps of a kernel.

    It serves further pods of the signature too, for as long as only placements change the cluster.
    """

    def __init__(self, of_tiers: Sequence[ScoreTier], context: ScoreContext) -> None:
        self.tiers: list[tuple[ScoreTier, range]] = []  # Those that have steps, with them.
        self.members: list[Member] = []  # By step, as are the scores.
        self._scores: list[Score] = []
        for tier in of_tiers:
            first = len(self.members)
            for member in tier.members:
                if (score := member.plugin.prepare(member.settings, context)) is not None:
                    self.members.append(member)
                    self._scores.append(score)
            if len(self.members) > first:
                self.tiers.append((tier, range(first, len(self.members))))
        self._lay_out(len(context.cluster.table))
        self._load: dict[str, int] | None = None
        self._changed_rows: list[int] = []

    def begin(
        self,
        context: ScoreContext,
        changed_rows: Sequence[int] = (),
        equal: EqualNodes | None = None,
    ) -> None:
        """Turn to this pod. Since the last one, `changed_rows` have gained a pod."""
        self._context, steps, packing = context, self._steps, context.packing
        if (load := context.load) == self._load:
            self._changed_rows += changed_rows
        else:
            self._do_amounts_vary = self._load is not None
            self._load, self._changed_rows = load, []
            amounts = [load.get(name, 0) for name in self._resources]
            try:
                steps.amounts[:] = amounts
            except OverflowError:
                steps.amounts[:] = [min(each, MAX_AMOUNT) for each in amounts]
            self._usage_states.fill(BLANK)
        # No line lasts if they vary, so it is quicker to score equal nodes once.
        groups = equal.current(packing) if equal and self._do_amounts_vary else NO_GROUPS
        nodes = packing.tensors + groups
        self._given: tuple[Any, Any, Any] = self._plain_steps, nodes, packing.plain_shapes
        while self._skipping:
            step = self._skipping.pop()
            steps.weights[step] = self.members[step].weight
        for step, write, lines in self._counted:
            if not write(context, lines):
                self._skip(step)

    def run(self, which: Tiers, mask: Mask, moves: Moves = _NO_MOVES) -> tuple[int, int]:
        """Narrow `mask`, as `tiers.run` does, and answer what that asks."""
        changed = np.array(self._changed_rows) if self._changed_rows else _NO_ROWS
        self._changed_rows, start, deciders = [], 0, 0
        if len(self._candidate_states):
            self._candidate_states.fill(BLANK)
        while True:
            left, found, start, step, needed = tiers.run(
                *self._given, which, moves, changed, start, mask, self.by_tier, self._unknown
            )
            changed, deciders = _NO_ROWS, deciders | found
            if step == NONE:
                return left, deciders
            self._ask(step, self._unknown[:needed])

    def scores(self, steps: range, rows: Ints) -> Floats | None:
        """The sum of these steps' weighted scores, for each row. None if they all skip the pod."""
        self.run(as_tiers([(steps, tiers.KEEP_ALL, False)]), mask_of(rows, len(self._unknown)))
        return None if set(steps).issubset(self._skipping) else self.by_tier[0].take(rows)

    def _skip(self, step: int) -> None:
        self._steps.weights[step] = 0
        self._skipping.append(step)

    def _ask(self, step: int, rows: Ints) -> None:
        score, line = self._scores[step], self._steps.table.item(step, tiers.LINE)
        assert isinstance(score, ByNode)
        size = len(self._unknown)
        if is_for_all := score.scope is Scope.STATIC and len(rows) >= _ALL_FROM * size:
            rows = np.arange(size)
        if (values := score.score(self._context, rows)) is None:
            self._skip(step)
        elif is_for_all:
            self._steps.lines[line], self._steps.states[line] = values, COMPLETE
        else:
            self._steps.lines[line][rows] = values

    def _lay_out(self, size: int) -> None:
        """Make the kernel's arrays. Lines that are forgotten together are adjacent."""
        scopes = [_scope_of(each) for each in self._scores]
        of_usage = scopes.count(Scope.USAGE)
        not_static = of_usage + scopes.count(Scope.CANDIDATES)
        by_node = not_static + scopes.count(Scope.STATIC)
        next_line = {
            Scope.USAGE: 0,
            Scope.CANDIDATES: of_usage,
            Scope.STATIC: not_static,
            None: by_node,
        }
        table, columns, parameters = [], list[int](), list[float]()
        self._resources: list[str] = []
        for score, scope in zip(self._scores, scopes, strict=True):
            line, column, parameter = next_line[scope], len(columns), len(parameters)
            kind, past = tiers.ASKED, line + 1
            if isinstance(score, PackingTerm):
                kind = score.kind
                self._resources += score.resources
                columns += score.columns.tolist()
                parameters += score.parameters.tolist()
            elif isinstance(score, ByDomain):
                kind, past = tiers.COUNTED, line + score.line_count
                parameters += score.parameters
            parts = line, past, column, len(columns), parameter, len(parameters)
            table.append((kind, score.normalizer, scope is Scope.USAGE, *parts))
            next_line[scope] = past
        line_count = next_line[None]
        lines = np.empty((line_count + len(self.tiers) + 1, size))
        states = np.array([BLANK] * by_node + [COMPLETE] * (line_count - by_node), np.int64)
        self._steps = tiers.Steps(
            np.array(table, np.int64).reshape(len(table), len(tiers.STEP_FIELDS)),
            np.array([each.weight for each in self.members], np.float64),
            lines,
            states,
            np.array(columns, np.int64),
            np.empty(len(columns), np.int64),
            np.array(parameters, np.float64),
        )
        self._plain_steps = tuple(self._steps)
        self.by_tier: Floats = lines[line_count:]  # The scores of the last run.
        self._unknown, self._skipping = np.empty(size, np.int64), list[int]()
        self._usage_states, self._candidate_states = states[:of_usage], states[of_usage:not_static]
        self._counted = [
            (step, score.write, lines[table[step][tiers.LINE] : table[step][tiers.PAST_LINES]])
            for step, score in enumerate(self._scores)
            if isinstance(score, ByDomain)
        ]


def as_tiers(given: Sequence[tuple[range, float, bool]]) -> Tiers:
    """From each tier's steps, its tolerance, and whether it outranks packing."""
    table = np.array([(steps.start, steps.stop, above) for steps, _, above in given], np.int64)
    tolerances = np.array([each[1] for each in given], np.float64)
    return table.reshape(len(given), len(tiers.TIER_FIELDS)), tolerances


def mask_of(rows: Ints, size: int) -> Mask:
    mask = np.zeros(size, np.bool_)
    mask[rows] = True
    return mask


def _scope_of(score: Score) -> Scope | None:
    if isinstance(score, ByNode):
        return score.scope
    return Scope.USAGE if isinstance(score, PackingTerm) else None
