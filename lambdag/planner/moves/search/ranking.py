"""Which of its feasible nodes a moved pod should try first."""

import numpy as np

from lambdag.kernels.jit import Floats, Mask
from lambdag.kernels.moves.destinations import best_destinations
from lambdag.model.pods.pod import Pod
from lambdag.model.values import units
from lambdag.planner.moves.search.state import SearchState
from lambdag.planner.placement.place_pod import work_on_nodes

_STRANDING = 4.0
# In the units of `SearchState.worth`, in which a free node with GPUs is worth about 12.
PENALTY = 1000.0
_PER_POINT_OF_PREFERENCE = 0.5
_FOR_THE_MOST_PREFERRED = 100.0  # More than a tighter fit is worth.
_WORK_PER_SCORING = 30


class Ranking:
    """Nodes that must stay come first, then those that the pod prefers, then the tightest fit."""

    def __init__(self, state: SearchState) -> None:
        self._state = state
        self._noise: Floats | None = None
        cluster, size = state.cluster, len(state.closed)
        columns = cluster.tensors.columns.items()
        self._accelerators = [
            column for name, column in columns if cluster.config.is_accelerator(name)
        ]
        used = cluster.tensors.used[:, :size].astype(np.float64)
        has_accelerators = cluster.tensors.allocatable[self._accelerators, :size].any(axis=0)
        # What pods use together, on all nodes and on those with accelerators.
        self._mixes = used.sum(axis=1), used @ has_accelerators.astype(np.float64)

    def shuffle(self, seed: int | None) -> None:
        """Rank the nodes in a seeded random order, to get out of a rut. None ends that."""
        size = len(self._state.closed)
        self._noise = None if seed is None else PENALTY * np.random.default_rng(seed).random(size)

    def accelerators_of(self, pod: Pod) -> float:
        request, columns = self._state.index.request_of(pod), self._state.cluster.tensors.columns
        counted = (name for name, column in columns.items() if column in self._accelerators)
        return sum(units.in_units(name, request[columns[name]]) for name in counted)

    def best(self, pod: Pod, feasible: Mask, count: int) -> list[int]:
        state, rows = self._state, np.empty(count, np.int64)
        request, penalties = state.index.request_of(pod), state.penalties
        if pod.preferred_nodes or pod.inter_pod.preferred or pod.inter_pod.soft_spread:
            points = self._preferences(pod, feasible)
            is_best = points >= points.max(where=penalties == 0, initial=0)
            penalties = penalties - _PER_POINT_OF_PREFERENCE * points
            penalties -= _FOR_THE_MOST_PREFERRED * is_best
        elif self._noise is not None:
            penalties = penalties + self._noise
        mix = self._mixes[any(request[column] for column in self._accelerators)]
        found = best_destinations(
            state.cluster.tensors.allocatable,
            state.used(),
            request,
            state.worth,
            mix,
            _STRANDING,
            penalties,
            feasible,
            rows,
        )
        best: list[int] = rows[:found].tolist()
        if (
            found > 1
            and state.request.goal == "pending"
            and not (self._noise is not None or state.penalties.any())
        ):
            # No later clearing has a stake in it, so the first try is the scheduler's own choice.
            profiles = state.trial.profiles
            usual = profiles.pipeline(pod).best(profiles.context(pod), feasible).row
            state.work += _WORK_PER_SCORING + work_on_nodes(state.cluster) // 4
            best = [usual, *(row for row in best if row != usual)]
        return best

    def _preferences(self, pod: Pod, feasible: Mask) -> Floats:
        state, points = self._state, np.zeros(len(feasible))
        if len(rows := np.flatnonzero(feasible)) > 1:
            state.work += _WORK_PER_SCORING + work_on_nodes(state.cluster) // 4
            profiles = state.trial.profiles
            for scores in profiles.pipeline(pod).preferences(profiles.context(pod), rows):
                points[rows] += scores
        return points
