"""Whether this replica can do its job. The probes, the election and the webhook all ask."""

import math
import time
from collections.abc import Callable

PULSE_SECONDS = 0.5


class Health:
    """Whether the scheduling loop is alive and ready. Any thread may read it."""

    def __init__(
        self,
        patience: float,
        not_ready_because: Callable[[], str | None],
        still_starting_because: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._patience = patience
        self.not_ready_because = not_ready_because
        # It may lead all the same, but a rollout should keep the replica that can do everything.
        self.still_starting_because = still_starting_because
        self._pulse_at = time.monotonic()
        self._sits_out_until = -math.inf

    def note_pulse(self) -> None:
        """The scheduling loop has made progress, or has none to make."""
        self._pulse_at = time.monotonic()

    def sit_out(self) -> None:
        """Stays unhealthy until the standby can take over, and a liveness probe restart us."""
        self._sits_out_until = time.monotonic() + 2 * self._patience

    def is_stuck(self) -> bool:
        now = time.monotonic()
        return now > self._pulse_at + self._patience or now < self._sits_out_until

    def not_alive_because(self) -> str | None:
        return "the scheduling loop is stuck" if self.is_stuck() else None

    def is_fit(self) -> bool:
        return not self.is_stuck() and self.not_ready_because() is None
