"""Every period of the election, as a share of the Lease's duration."""

from typing import NamedTuple

DEFAULT_SECONDS = 20
SHORTEST_SECONDS = 8


class Timing(NamedTuple):
    seconds: int = DEFAULT_SECONDS  # The standby waits this long for a silent leader.

    @property
    def takeover(self) -> float:
        """Our replicas go first."""
        return 0.75 * self.seconds

    @property
    def late_takeover(self) -> float:
        """When leaders keep failing, the standby goes first."""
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
        """For a leader that is stuck, or is out of step with an API server that answers."""
        return 1.5 * self.seconds

    @property
    def stable(self) -> float:
        """Leading for this long ends a crash loop."""
        return 6 * self.seconds

    def takeback_delay(self, recent_takebacks: int) -> float:
        if not recent_takebacks:
            return 0
        return min(self.takeover * (1 << min(recent_takebacks - 1, 5)), 15 * self.seconds)
