"""The config's settings for moving running pods."""

from typing import Annotated

import msgspec

from lambdag.model.moves.plan import Goal
from lambdag.model.values.settings import Settings

Seconds = Annotated[float, msgspec.Meta(ge=0, le=365 * 86_400)]
Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]


class RebalanceSettings(Settings, frozen=True):
    """The goals that the operator pursues by itself, and the budgets of moves."""

    automatic: tuple[Goal, ...] = ()
    # For every plan.
    min_pod_age_seconds: Seconds = 600
    max_moves_in_flight: Count = 5
    ready_timeout_seconds: Seconds = 600
    # For automatic plans.
    spare_gpu_nodes: Count = 1
    min_saving: Annotated[float, msgspec.Meta(ge=0, le=1000)] = 1
    max_moves_per_hour: Count = 20
    workload_rest_seconds: Seconds = 3600
    max_failed_plans: Count = 3
    pending_wait_seconds: Annotated[float, msgspec.Meta(ge=1, le=3600)] = 30
