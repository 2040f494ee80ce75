"""Every period of the election, as a share of the Lease's duration."""

from typing import NamedTuple

DEFAULT_SECONDS = 20
SHORTEST_SECONDS = 8


class Timing(NamedTuple):
    """The election's periods, in seconds."""

    seconds: int = DEFAULT_SECONDS  # The standby waits this long for a silent leader.

    @property
    def takeover(self) -> float:
        """How long our replicas wait for a silent leader. They go before the standby."""
        return 0.75 * self.seconds

    @property
    def late_takeover(self) -> float:
        """The same when leaders keep failing. Then the standby goes first."""
        return 1.25 * self.seconds

    @property
    def deadline(self) -> float:
        """A leader writes nothing once its last renewal is this old."""
        return self.seconds / 2

    @property
    def released(self) -> int:
        return self.seconds // 4

    @property
    def renewal(self) -> float:
        return self.seconds / 10

    @property
    def poll(self) -> float:
        return self.seconds / 20

    @property
    def patience(self) -> float:
        """How long a leader may be stuck, or out of sync with an API server that answers."""
        return 1.5 * self.seconds

    @property
    def stable(self) -> float:
        """Leading for this long ends a crash loop."""
        return 6 * self.seconds

    def takeback_delay(self, recent_takebacks: int) -> float:
        if not recent_takebacks:
            return 0
        return min(self.takeover * (1 << min(recent_takebacks - 1, 5)), 15 * self.seconds)
