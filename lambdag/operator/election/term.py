"""One unbroken period as leader. The election's thread sets it, and the scheduling loop reads."""

import math
from dataclasses import dataclass


@dataclass(eq=False)
class LeaderTerm:
    """When, on the monotonic clock, this replica may write."""

    writes_from: float = -math.inf  # Until then an ousted standby may still be binding.
    writes_until: float = math.inf
    follows_silence: bool = False  # Then the last leader may have left requests in flight.
    is_over: bool = False

    def allows_writes(self, now: float) -> bool:
        return not self.is_over and self.writes_from <= now < self.writes_until
