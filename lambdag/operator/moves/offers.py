"""Tells a plan that someone is waiting on from one that was left in the journal long ago.

Clocks differ between machines, so a plan's age is timed here, from when it was seen to arrive.
`lambdag apply` renews its offer until a leader answers.
"""

import math

from lambdag.kube import journal

FRESH_SECONDS = 15.0


class Offer:
    """The latest that we know of the request in the journal. Times are monotonic."""

    def __init__(self, found: journal.Journal | None, now: float) -> None:
        self._request = _request_of(found)
        self._first_read_at = self._seen_at = now
        self._arrived_after = -math.inf

    @property
    def has_journal(self) -> bool:
        return self._request != _request_of(None)

    def see(self, found: journal.Journal | None, now: float, *, is_listed: bool) -> bool:
        """Whether the request has changed. A list, unlike a watch, does not say when it did."""
        if (request := _request_of(found)) == self._request:
            return False
        self._request, self._seen_at = request, now
        self._arrived_after = self._first_read_at if is_listed else now
        return True

    def is_fresh(self, plan_id: str, now: float) -> bool:
        return self._request[0] == plan_id and now < self._arrived_after + FRESH_SECONDS

    def is_abandoned(self, plan_id: str, now: float) -> bool:
        return self._request[0] == plan_id and now >= self._seen_at + FRESH_SECONDS


def _request_of(found: journal.Journal | None) -> tuple[str, ...]:
    if found is None:
        return ("",)
    return found.plan_id, found.uid, found.text(journal.OFFERED_AT), found.text(journal.CANCEL)
