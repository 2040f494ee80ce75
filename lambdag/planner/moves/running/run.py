"""One plan, from its checks to its end."""

import math

from msgspec.structs import replace

from lambdag.model.gangs.spec import GangId
from lambdag.model.moves.plan import MovePlan
from lambdag.model.moves.progress import Progress
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events
from lambdag.planner.moves.nodes import in_the_way
from lambdag.planner.moves.replay import PlanRefused
from lambdag.planner.moves.running import admission
from lambdag.planner.moves.running.evictions import Evictions
from lambdag.planner.moves.running.journal import Journal
from lambdag.planner.moves.running.landing import LOST_SECONDS, PODS_CHECKED_PER_SECOND, Landing
from lambdag.planner.moves.running.parts import Parts
from lambdag.planner.moves.running.replacements import Replacements
from lambdag.planner.moves.running.room import HeldRoom
from lambdag.planner.moves.running.taints import MoveTaints
from lambdag.planner.moves.running.turns import Arrival, Replacement, Stage, Turn, stages_of
from lambdag.planner.moves.trial import WORK_PER_CHANGE
from lambdag.planner.queue.queue import FIRST_BACKOFF
from lambdag.planner.steps import Budget

# A plan that stops keeps the room of the pods that it has evicted for this long, since a
# replacement that is about to come may have no other.
_LINGER_SECONDS = 10.0
_LOOK_SECONDS = 0.25


class Run:
    """Start with `advance`. Between its calls, events only leave notes for it."""

    def __init__(
        self, parts: Parts, taints: MoveTaints, plan: MovePlan, journal: Progress, *, resumes: bool
    ) -> None:
        self._parts = parts
        self._cluster = parts.cluster
        self._taints = taints
        self.plan = plan
        self.progress = journal
        self.journal = Journal(plan, journal if resumes else None)
        self._stages = stages = stages_of(plan, journal)
        self._moves = [move for stage in stages for move in stage.replacements()]
        self._room = room = HeldRoom(parts, stages)
        self._landing = landing = Landing(parts, room)
        self._replacements = replacements = Replacements(parts, room, landing, self._moves)
        self._evictions = Evictions(
            parts, journal.id, self.journal, stages, room, landing, replacements, taints
        )
        self._dry_runs: admission.DryRuns | None = None
        parts.source_of = lambda uid: next((m.move.source for m in self._moves if m.uid == uid), "")
        self._has_begun = False  # Whether it holds its room.
        self._is_admitted = resumes
        self._stopped_at = math.inf
        self._looks, self._next_look = 0, -math.inf  # For other room.
        self._placed = dict.fromkeys(journal.placed)
        self._bystanders: dict[GangId, set[str]] = {}  # A waiting gang's members beyond the plan.
        self._uids = {each.uid for each in plan.moves}
        self._uids.update(each.uid for stage in stages for each in stage.waiting.arrivals)

    def steer_waiting_pods(self) -> None:
        for stage in self._stages:
            for each in stage.waiting.open():
                self._parts.queue.steer(each.uid)

    def see(self, pod: Pod) -> bool:
        """Call it before the state hears of the pod. True if the plan has something to do."""
        if self._replacements.see(pod):
            self._uids.add(pod.uid)
        return pod.uid in self._uids or bool(self._bystanders and not pod.node_name)

    def concerns(self, uid: str) -> bool:
        return uid in self._uids

    def note_answer(self, answer: events.EvictionAnswered) -> None:
        if not answer.evict.is_dry_run:
            self._evictions.note_answer(answer)
        elif self._dry_runs is not None:
            self._dry_runs.note_answer(answer)

    def eviction_holds(self, evict: actions.Evict) -> bool:
        is_stopping = self.progress.cause or self._why_stop()
        return not is_stopping and (evict.is_dry_run or self._evictions.holds(evict))

    def stop(self, cause: str, **flags: bool) -> None:
        """Evict nothing more. The next `advance` releases what is held. The first cause stands."""
        if not (self.progress.cause or self.progress.has_ended):
            self.progress = replace(self.progress, cause=cause, **flags)

    def advance(self, budget: Budget, cluster_uid: str) -> None:
        try:
            # 1. Check the whole plan, or take it up from its journal, and hold all its room.
            if not self._has_begun:
                self._begin(cluster_uid)
            # 2. Have the API server try each eviction. Then the journal is first written.
            if self._dry_runs and not (self._is_admitted or self.progress.cause):
                self._is_admitted = self._dry_runs.have_passed()
            # 3. See what has become of the victims, their replacements and the waiting pods.
            self._review()
            if self.journal.stored and not self.progress.cause:
                # 4. Nominate and taint, evict the next pod, and bind those that have room.
                self._nominate()
                self._taints.hold(self._nodes_to_taint())
                self._skip_moves_without_a_goal()
                self._evictions.advance()
                self._look_for_other_room()
                self._bind_waiting_pods(budget)
        except PlanRefused as refusal:
            self.stop(str(refusal))
        self._bind_replacements(budget)
        # 5. Release what is held, if it has stopped. It ends once the nodes show that.
        if self.progress.cause:
            self._wind_down()
        self._taints.hold(self._nodes_to_taint())
        self._taints.review()
        self._record()

    def _begin(self, cluster_uid: str) -> None:
        parts, cluster, plan = self._parts, self._cluster, self.plan
        admission.check_shape(plan)
        if not self._is_admitted:
            if self.progress.cause:
                return
            if not self.progress.automatic:
                admission.check_origin(plan, cluster_uid, parts.unix_time)
            admission.check_against_cluster(parts, plan)
            victims = [cluster.placements[each.uid].pod for each in plan.moves]
            self._dry_runs = admission.DryRuns(parts, self.progress.id, victims)
        elif len(self.progress.moves) != len(self._moves):
            raise PlanRefused("its journal has other moves than the plan")
        else:
            kept = self.progress.freed if plan.goal == "empty-nodes" else ()
            nodes = {e.node_name for e in self._arrivals()} | {e.frees for e in plan.clearings}
            self._taints.take_over(nodes.difference(kept))
        self._has_begun = True
        parts.filters.past_move_taint.update(self._uids)
        self._replacements.resume(self.progress.id)
        self._uids.update(each.uid for each in self._moves)
        for name in {e.move.source for e in self._moves if e.progress.evicted_at}:
            if cluster.node(name) is not None:
                row = cluster.table.rows[name]
                cluster.allocations.note_earlier_departures(name, row, cluster.demand)
        for each in (arrival for stage in self._stages for arrival in stage.waiting.open()):
            self._landing.steer(each.uid)
            self._landing.adopt(each.uid)
            if (pod := self._room.waiting_pod(each)) is not None and pod.gang is not None:
                parts.unschedulable_gangs.discard(pod.gang)  # With any room reserved for it.
                self._bystanders[pod.gang] = set()
        for move in self._moves:
            self._landing.adopt(move.uid)
        self._room.hold_all()

    def _review(self) -> None:
        if not self._has_begun:
            return
        self._replacements.review()
        for stage in self._stages:
            if stage.is_open and not self.progress.cause:
                self._review_stage(stage)
        self._steer_bystanders()
        if why := self._why_stop():
            self.stop(why)
        elif all(stage.why_dropped for stage in self._stages):
            self.stop(self._stages[0].why_dropped, goal_is_gone=True)
        for each in self._arrivals():
            if each.is_open and self._cluster.node(each.node_name) is None:
                self._lose([each], f"node {each.node_name} no longer exists")

    def _why_stop(self) -> str:
        return self._replacements.failure or self._taints.why_needed or self.journal.error

    def _review_stage(self, stage: Stage) -> None:
        cluster, turn, missing = self._cluster, stage.waiting, ""
        for each in turn.open():
            if (found := cluster.placements.get(each.uid)) is None:
                missing = missing if each.uid in self._parts.queue.entries else each.key
                self._room.restore(each)
            elif found.pod.node_name:
                self._placed[each.key] = None
                self._close(each)
        if not missing:
            turn.end_waits("missing pod")
        elif turn.waited("missing pod", self._parts.now) >= FIRST_BACKOFF:  # It may be bound.
            stage.why_dropped = f"pod {missing} no longer waits for a node"
        if stage.why_dropped or (turn.arrivals and not turn.open()):
            self._end_stage(stage)
        elif name := stage.clearing.frees:
            self._review_freed_node(stage, name)

    def _end_stage(self, stage: Stage) -> None:
        stage.is_met = not stage.why_dropped
        for each in stage.waiting.open():
            self._close(each)

    def _review_freed_node(self, stage: Stage, name: str) -> None:
        cluster, moves = self._cluster, stage.replacements()
        if cluster.node(name) is None and any(each.awaits_eviction for each in moves):
            stage.why_dropped = f"node {name} no longer exists"
        if self._evictions.next_turn() < stage.waiting.number or not self.journal.stored:
            return
        if any(each.is_in_flight or each.planned_uid in cluster.placements for each in moves):
            return
        row = cluster.table.rows.get(name)
        left = [] if row is None else in_the_way(cluster, self.plan.goal, row)
        if left and stage.waiting.waited("stray pod", self._parts.now) >= LOST_SECONDS:
            raise PlanRefused(f"pod {left[0].key} has come onto node {name}")
        stage.is_met = not left
        if stage.is_met and self.plan.goal == "empty-nodes":
            self._taints.keep(name)

    def _steer_bystanders(self) -> None:
        """Attempted without the others, they could preempt, or be bound in another domain."""
        pods = (self._room.waiting_pod(e) for stage in self._stages for e in stage.waiting.open())
        waiting = {pod.gang for pod in pods if pod} if self._bystanders else set()
        for gang, uids in list(self._bystanders.items()):
            if gang in waiting:
                uids.update(self._cluster.gangs[gang].waiting_uids.keys() - self._uids)
            for uid in sorted(uids):
                (self._parts.queue.steer if gang in waiting else self._landing.release)(uid)
            if gang not in waiting:
                del self._bystanders[gang]

    def _nominate(self) -> None:
        for stage in self._stages:
            for each in stage.waiting.open():
                message = f"Moves are making room on {each.node_name} (plan {self.progress.id})."
                self._landing.nominate(each, message)

    def _skip_moves_without_a_goal(self) -> None:
        """A gang that has lost a member goes on all the same, or it would be left split."""
        for stage in self._stages:
            for turn in () if stage.is_open else stage.moves:
                if not any(each.is_sent or each.is_in_flight for each in turn.arrivals):
                    for move in turn.open():
                        self._replacements.skip(move, stage.why_dropped or "its goal is met")

    def _nodes_to_taint(self) -> set[str]:
        """Those that are being freed, and those with held devices, which no stand-in can hold."""
        if not self.journal.stored:
            return set()
        names = {stage.clearing.frees for stage in self._stages if stage.is_open}
        names = set() if self.progress.cause else names - {""}
        for each in self._arrivals():
            has_devices = isinstance(each, Replacement) and each.progress.has_devices
            held = each.placeholder
            if held and (has_devices or held.pod.resource_claims or held.choices.devices):
                node = self._cluster.node(each.node_name)
                is_ours = node is not None and self._cluster.config.pool_taint in node.taints
                # A successor may not know which devices were held, and must keep out our pods too.
                if not (is_ours and held.choices.devices):
                    names.add(each.node_name)
        return names

    def _look_for_other_room(self) -> None:
        """No pod should wait for its moves once it has room. The stages take turns."""
        now = self._parts.now
        if now < self._next_look:
            return
        stages = [s for s in self._stages if s.waiting.open() and not s.waiting.is_redirected]
        if stages:
            stage, self._looks = stages[self._looks % len(stages)], self._looks + 1
            turn = stage.waiting
            self._next_look = now + max(_LOOK_SECONDS, len(turn.arrivals) / PODS_CHECKED_PER_SECOND)
            has_moves = any(each.awaits_eviction for each in stage.replacements())
            if has_moves or self._landing.awaits_victims(turn):
                self._evictions.skip_if_needless(stage)

    def _bind_waiting_pods(self, budget: Budget) -> None:
        now, timeout = self._parts.now, self._cluster.config.rebalance.ready_timeout_seconds
        reason = f"plan {self.progress.id} moved pods to make room for it"
        for stage in self._stages:
            turn = stage.waiting
            is_due = turn.is_redirected or turn.number < self._evictions.next_turn()
            if budget.is_spent or not (is_due and (arrivals := turn.open())):
                continue
            try:
                budget.left -= WORK_PER_CHANGE * self._landing.try_to_bind(turn, reason)
            except PlanRefused:
                if not self._evictions.skip_if_needless(stage):
                    raise
            if any(each.is_in_flight or not each.progress.gone_at for each in self._before(turn)):
                turn.end_waits("binding")  # Those moves have timeouts of their own.
            elif turn.waited("binding", now) > timeout + LOST_SECONDS:
                raise PlanRefused(f"pod {arrivals[0].key} was not bound after {timeout:g} s")

    def _before(self, turn: Turn[Arrival]) -> list[Replacement]:
        stages = (stage for stage in self._stages if stage.waiting.number <= turn.number)
        return [
            each for stage in stages for each in stage.replacements() if each.progress.evicted_at
        ]

    def _bind_replacements(self, budget: Budget) -> None:
        plan_id = self.progress.id
        for stage in self._stages if self._has_begun else ():
            for turn in stage.moves:
                moves = [each for each in turn.open() if each.is_in_flight]
                if not moves:
                    continue
                first, purpose = moves[0].move, stage.purpose(self.plan)
                what = f"gang {first.gang}" if first.gang else f"{first.pod} from {first.source}"
                try:
                    if len(moves) == len(turn.open()):
                        reason = f"plan {plan_id} moved {what} to {purpose}"
                        budget.left -= WORK_PER_CHANGE * self._landing.try_to_bind(turn, reason)
                except PlanRefused as refusal:
                    self._lose(moves, str(refusal))
                for move in moves:
                    self._nominate_replacement(move)

    def _nominate_replacement(self, move: Replacement) -> None:
        if not move.is_open or (queued := self._parts.queue.entries.get(move.uid)) is None:
            return
        self._landing.adopt(move.uid)
        # A write to its status would only slow the Binding of a pod that is new.
        if queued.pod.failure or self._parts.now >= queued.queued_at + FIRST_BACKOFF:
            message = f"It replaces pod {move.key}, and its room on {move.node_name} is held"
            self._landing.nominate(move, f"{message} (plan {self.progress.id}).")

    def _lose(self, arrivals: list[Arrival] | list[Replacement], cause: str) -> None:
        self.stop(cause)
        for each in arrivals:
            if isinstance(each, Replacement) and each.is_in_flight:
                self._replacements.fail(each, cause)

    def _wind_down(self) -> None:
        self._stopped_at = min(self._stopped_at, self._parts.now)
        has_lingered = self._parts.now >= self._stopped_at + _LINGER_SECONDS
        for stage in self._stages:
            for each in stage.waiting.open():
                self._close(each)
            if stage.is_met and stage.clearing.frees:
                self._taints.lift(stage.clearing.frees)
        for move in self._moves:
            if move.is_open and (has_lingered or not move.may_be_evicted):
                self._replacements.close(move)
                if move.awaits_eviction and not move.may_be_evicted:
                    move.record(state="Waiting", note="", evicted_at=0, identity="")
        self._steer_bystanders()

    def _close(self, arrival: Arrival) -> None:
        arrival.is_open = False
        self._room.release(arrival)
        self._landing.release(arrival.uid)

    def _arrivals(self) -> list[Arrival]:
        return [*self._moves, *(each for stage in self._stages for each in stage.waiting.arrivals)]

    def _record(self) -> None:
        progress = self.progress
        is_over = not any(each.is_open for each in self._arrivals())
        if not progress.cause:
            is_over &= not any(stage.is_open for stage in self._stages)
            is_over &= not any(each.is_in_flight for each in self._moves)
        if self._is_admitted:
            moves = tuple(each.progress for each in self._moves)
            freed = tuple(s.clearing.frees for s in self._stages if s.is_met and s.clearing.frees)
            progress = replace(progress, moves=moves, placed=tuple(self._placed), freed=freed)
        if is_over and (not self._is_admitted or self._taints.is_settled()):
            was_refused = not (self._is_admitted or progress.cancelled)
            phase = "Refused" if was_refused else "Stopped" if progress.cause else "Succeeded"
            progress = replace(progress, phase=phase, ended_at=int(self._parts.unix_time))
        self.progress = progress
        if self._is_admitted or progress.has_ended:
            self.journal.wanted = progress
