"""One gang's turn: all of it is booked, or it makes room, or its members are told why not."""

import contextlib
from collections.abc import Sequence

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.cluster import changes
from lambdag.filters.pod_filters import Rules
from lambdag.model.pods.membership import GangId
from lambdag.model.pods.pod import Pod, Refusal
from lambdag.planner import actions
from lambdag.planner.binding.assume import Ledger
from lambdag.planner.gangs import eviction, messages
from lambdag.planner.gangs.capacity import Survey, topics_of
from lambdag.planner.gangs.journal import Journal, TrialSeat
from lambdag.planner.gangs.permit import Launches
from lambdag.planner.gangs.placer import Seating
from lambdag.planner.gangs.search import Search
from lambdag.planner.gangs.spec import Obstacle, terms_of
from lambdag.planner.gangs.stale import Releases
from lambdag.planner.gangs.sub_gangs import Arrangement, Unit
from lambdag.planner.gangs.unschedulable import Wait, WaitingRoom
from lambdag.planner.placement.failures import Refusals
from lambdag.planner.placement.place_pod import Attempts
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.queue import FIRST_BACKOFF, Entry, Stage
from lambdag.scoring.profiles import Policy


class Turns:
    def __init__(
        self,
        rules: Rules,
        policy: Policy,
        ledger: Ledger,
        attempts: Attempts,
        refusals: Refusals,
        preemption: Preemption,
        launches: Launches,
        releases: Releases,
    ) -> None:
        self._rules = rules
        self._cluster = rules.cluster
        self._policy = policy
        self._queue = ledger.queue
        self._nominations = ledger.nominations
        self._attempts = attempts
        self._refusals = refusals
        self._preemption = preemption
        self._launches = launches
        self._releases = releases
        self.waiting_room = WaitingRoom(rules, ledger)

    def take(self, gang: GangId, now: float, *, is_patient: bool) -> list[actions.Action]:
        """Afterwards no member is active, unless some were booked."""
        entries = self._queue.ungated_members(gang)
        self._releases.note(gang, now)
        try:
            if is_patient and any(self._attempts.awaits_claims(each, now) for each in entries):
                raise Obstacle.waiting(gang, "the ResourceClaims of its members")
            arrangement = self._arrange(gang, [entry.pod for entry in entries])
        except Obstacle as obstacle:
            return self._put_off(gang, entries, obstacle, now, is_patient=is_patient)

        planned = [warning for entry in entries for warning in self._attempts.begin(entry, now)]
        wait = Wait(whole=arrangement.whole)
        seats, why_not = self._seat(gang, arrangement, wait)
        if seats:
            self.waiting_room.discard(gang)
            planned += self._launches.start(gang, seats, now)
            for entry in self._queue.members(gang):  # Beyond the minimum, each takes what it can.
                self._nominations.end(entry.pod.uid)
                self._queue.activate(entry)
            return planned
        return planned + self._make_room(gang, entries, arrangement, wait, why_not, now)

    def _arrange(self, gang: GangId, waiting: list[Pod]) -> Arrangement:
        if gang in self._launches:
            raise Obstacle.waiting(gang, "the claims of its other members")
        placed = [pod for pod, _ in self._cluster.rosters.placed(gang)]
        terms = terms_of(self._cluster, gang, placed + waiting)
        # This much is cheap, and is all that most members' arrivals need.
        if lack := terms.lack(placed + waiting + self._cluster.rosters.succeeded(gang)):
            raise Obstacle.waiting(gang, lack)
        default = self._policy.ranking(waiting[0]).closeness
        survey = Survey(self._rules, evicts=True)
        return Arrangement(
            self._cluster, gang, terms, waiting, default, lambda pod: not survey.slots(pod).any()
        )

    def _put_off(
        self,
        gang: GangId,
        entries: list[Entry],
        obstacle: Obstacle,
        now: float,
        *,
        is_patient: bool,
    ) -> list[actions.Action]:
        is_waiting = obstacle.reason == actions.WAITING_FOR_GANG
        self.waiting_room.add(gang, Wait({changes.NODES}), now)
        # While members are arriving, a write to each would only slow their binding.
        is_growing = is_patient and now < max(each.queued_at for each in entries) + FIRST_BACKOFF
        refusal, planned = Refusal(obstacle.reason, str(obstacle)), list[actions.Action]()
        for entry in entries:
            self._nominations.end(entry.pod.uid)
            if is_waiting and is_growing:
                if entry.stage is Stage.ACTIVE:
                    self._queue.retry_later(entry, now)
            else:
                planned += self._refuse(entry, refusal, now)
        return planned

    def _seat(
        self, gang: GangId, arrangement: Arrangement, wait: Wait
    ) -> tuple[list[TrialSeat], str]:
        """The seats, or else none and the reason. The gang may use the room that is held for it."""
        whole, reservation = arrangement.whole, self.waiting_room.reservation
        awaited = self._cluster.awaited.by_uid
        nominated = {pod.uid: awaited[pod.uid].row for pod in whole.pods if pod.uid in awaited}
        with contextlib.closing(Journal(self._cluster)) as journal:
            journal.lift_holds(
                [*nominated, *(reservation.holds if reservation.gang == gang else ())]
            )
            seating = Seating(self._rules, self._policy, journal, self._queue.entries)
            search = Search(seating, len(whole.pods))
            wait.had_hope = Survey(self._rules).has_hope(whole)
            if wait.had_hope and (
                search.settle(whole)
                or (arrangement.core is not whole and search.settle(arrangement.core))
                or self._seat_as_nominated(seating, whole, nominated)
            ):
                return journal.keep_seats(), ""
            wait.topics = seating.topics.union(
                *(topics_of(self._rules.assess(k[0])) for k in whole.kinds)
            )
            return [], messages.no_room(
                self._rules, gang, whole, seating.failure, gave_up=search.is_exhausted
            )

    def _seat_as_nominated(self, seating: Seating, unit: Unit, rows: dict[str, int]) -> bool:
        """The search is greedy, and can miss the arrangement that room was made for."""
        tree = self._cluster.topology.tree
        left = pods = [pod for pod in unit.pods if pod.uid in rows]
        for each in (unit, *unit.parts) if pods else ():
            own = [rows[pod.uid] for pod in each.pods if pod.uid in rows]
            if own and len(own) < each.needed:
                return False
            lowest = tree.lowest_over(own)
            if lowest is not None and set(tree.upwards(lowest)).isdisjoint(
                each.domains(tree).tolist()
            ):
                return False
        for _ in range(2):
            left = [pod for pod in left if seating.seat(pod, [np.array([rows[pod.uid]])]) is None]
        if pods and not left and unit.is_enough(pods):
            return True
        seating.journal.undo_to(seating.journal.mark() - (len(pods) - len(left)))
        return False

    def _make_room(
        self,
        gang: GangId,
        entries: list[Entry],
        arrangement: Arrangement,
        wait: Wait,
        message: str,
        now: float,
    ) -> list[actions.Action]:
        wait.core = core = arrangement.core
        wait.may_evict = any(pod.may_preempt for pod in core.pods)
        victims: list[Pod] = []
        searches = False
        if not self._preemption.gang_is_waiting([entry.pod for entry in entries]):
            for entry in entries:
                self._nominations.end(entry.pod.uid)
            searches = any(self._preemption.search.may_search(kind[0]) for kind in core.kinds)
            searches &= not any(resource_claims.releasable(self._cluster, pod) for pod in core.pods)
            if searches and (found := self._find_victims(gang, core)):
                if withdrawals := self._refusals.withdraw_bookings(found.victims, now):
                    for entry in entries:
                        self._queue.back_off(entry, goes_last=True)
                    self._preemption.commit_gang(found.seats, [], found.leaving)
                    return withdrawals
                self._preemption.commit_gang(*found)
                victims = found.victims

        nominees = [entry for entry in entries if self._nominations.is_ours(entry.pod.uid)]
        uids = [entry.pod.uid for entry in nominees]
        wait.nominee = max(uids, key=self._preemption.awaits_room, default="")
        self.waiting_room.add(gang, wait, now)
        if nominees:
            message += " Preemption is making room."
        elif (reservation := self.waiting_room.reservation).gang == gang:
            message += f" Room that opens in {reservation.domain_name} is reserved for it."
        if error := next(
            (entry.eviction_error for entry in nominees if entry.eviction_error), None
        ):
            message += f" An earlier try failed: {error[1]}"

        early = Obstacle.waiting(gang, "the other members of this pod's subgroup")
        planned: list[actions.Action] = []
        for entry in entries:
            uid = entry.pod.uid
            refusal = Refusal(actions.UNSCHEDULABLE, message, self._nominations.node_of(uid))
            if uid in arrangement.early:
                refusal = Refusal(early.reason, str(early))
            own = victims if self._nominations.victims_of(uid) else []
            planned += self._refuse(entry, refusal, now, own, searched=searches and not planned)
        return planned

    def _find_victims(self, gang: GangId, core: Unit) -> eviction.Eviction | None:
        search, reservation = self._preemption.search, self.waiting_room.reservation
        with contextlib.closing(Journal(self._cluster)) as journal:
            journal.lift_holds(list(reservation.holds) if reservation.gang == gang else ())
            seating = Seating(self._rules, self._policy, journal, self._queue.entries, search)
            found = eviction.cheapest(seating, search, core)
        return found if found and (found.victims or found.leaving) else None

    def _refuse(
        self,
        entry: Entry,
        refusal: Refusal,
        now: float,
        victims: Sequence[Pod] = (),
        *,
        searched: bool = False,
    ) -> list[actions.Action]:
        is_told = entry.stage is Stage.UNSCHEDULABLE and entry.announced == refusal
        if is_told and not victims and entry.attempted_at < now:
            return []
        entry.attempted_at = now
        self._queue.park(entry)
        is_news = entry.note_refusal(refusal, now)
        return [actions.Refuse(entry.pod, refusal, is_news, searched, tuple(victims))]
