"""Holds back a booked gang's bindings until every member has its volumes and devices."""

from collections.abc import Callable

from lambdag.cluster.state import Cluster
from lambdag.model.pods.membership import GangId
from lambdag.planner import actions
from lambdag.planner.binding.assume import Booking, Ledger
from lambdag.planner.gangs import messages
from lambdag.planner.gangs.journal import TrialSeat


class Launches:
    def __init__(self, cluster: Cluster, ledger: Ledger, holds: Callable[[str], bool]) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._booking_holds = holds
        self._held_back: dict[GangId, list[Booking]] = {}

    def __contains__(self, gang: GangId | None) -> bool:
        return gang in self._held_back

    def start(self, gang: GangId, seats: list[TrialSeat], now: float) -> list[actions.Action]:
        ledger, claims, bookings = self._ledger, list[actions.Action](), []
        reason = messages.seated(self._cluster.topology.tree, gang, [seat.row for seat in seats])
        for pod, row, choices in seats:
            node_name = self._cluster.table.names[row]
            ledger.queue.entries[pod.uid].reason = reason
            ledger.book(ledger.queue.entries[pod.uid], node_name)
            bookings.append(ledger.bookings[pod.uid])
            claims += ledger.claim_waits.start(pod, node_name, choices, now)
        if not claims:
            return self._binds(bookings, now)
        self._held_back[gang] = bookings
        return claims

    def review(self, now: float) -> list[actions.Action]:
        planned: list[actions.Action] = []
        for gang, bookings in list(self._held_back.items()):
            standing = [each for each in bookings if self._stands(each)]
            is_whole = len(standing) == len(bookings) and all(
                each.still_wanted and each.withdrawn_at is None for each in bookings
            )
            if is_whole and any(
                each.entry.pod.uid in self._ledger.claim_waits for each in bookings
            ):
                continue
            del self._held_back[gang]
            self._cluster.changes.topics.add(gang)
            if is_whole and all(map(self._still_fits, bookings)):
                planned += self._binds(bookings, now)
                continue
            for booking in standing:
                if (entry := self._ledger.abandon(booking.entry.pod, now)) is not None:
                    self._ledger.queue.retry_later(entry, now)
        return planned

    def _stands(self, booking: Booking) -> bool:
        return self._ledger.bookings.get(booking.entry.pod.uid) is booking

    def _still_fits(self, booking: Booking) -> bool:
        pod = booking.entry.pod
        self._cluster.place(pod, self._node_of(booking))  # It may have been edited meanwhile.
        return self._booking_holds(pod.uid)

    def _binds(self, bookings: list[Booking], now: float) -> list[actions.Action]:
        binds: list[actions.Action] = []
        for booking in bookings:
            # If one write fails, no other pod may take that room from the gang.
            booking.nominated_node = self._node_of(booking)
            binds.append(actions.Bind.of(booking.entry, booking.nominated_node, now))
        return binds

    def _node_of(self, booking: Booking) -> str:
        return self._cluster.table.names[self._cluster.placements[booking.entry.pod.uid].row]
