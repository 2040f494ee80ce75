"""The least harmful victims for a gang in one domain."""

from functools import partial
from typing import NamedTuple

from lambdag.cluster.topology.domains import NodeSet
from lambdag.cluster.transaction import Assignment
from lambdag.kernels.jit import Ints
from lambdag.model.choices import Choices
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.cleared import ClearedNodes
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.preempting import prices
from lambdag.planner.gangs.preempting.room import DomainRoom
from lambdag.planner.gangs.preempting.slots import Needs, NodeSlots
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.preemption.gang_victims import Grouping
from lambdag.planner.preemption.harm import Group, Harm, Order, VictimSet
from lambdag.planner.preemption.reprieve import Reprieve
from lambdag.planner.preemption.victims import VictimSearch
from lambdag.planner.steps import Steps

# Once its trials have tried this many pods, and this many more for each member, a search puts
# victims back only where the last placement allows.
_BASE_TRIES = 4000
_TRIES_PER_MEMBER = 8
_PARTNER = 1000  # A pod that the members' affinity names is put back before cheaper ones.


class Option(NamedTuple):
    """Where a gang's pods would go, and who must leave for that."""

    assignments: list[Assignment]
    victims: VictimSet
    leaving: list[Pod]  # Preempted earlier, and not yet gone.


class DomainVictims:
    """One search, among the pods on some of a domain's nodes."""

    def __init__(
        self, placer: GangPlacer, search: VictimSearch, needs: Needs, domain: NodeSet, order: Order
    ) -> None:
        self.has_spares = False
        self._placer = placer
        self._search = search
        self._needs = needs
        self._domain = domain
        self._order = order
        self._cleared = placer.cleared = ClearedNodes(needs.cluster, search.is_leaving)
        self._nodes: dict[int, NodeSlots] = {}
        self._rows: dict[str, int] = {}
        self._most_tries = _BASE_TRIES + _TRIES_PER_MEMBER * len(needs.members)
        self._confirmed: Option | None = None

    def best(
        self, rows: Ints, grouping: Grouping, limit: int, to_beat: Harm | None
    ) -> Steps[Option | None]:
        """The best victims on these nodes that `limit` steps of backtracking find."""
        groups = yield from self._groups(rows, grouping)
        room = DomainRoom(self._needs, self._domain, self._nodes, self._rows)
        groups = yield from self._in_order(groups, room)
        for group in groups:
            room.shift(group, -1)
        if not (yield from room.fits()):
            return None
        reprieve, order = Reprieve(groups, room, self._search.budgets.allowed), self._order
        # For most gangs it is enough to count slots.
        if (victims := (yield from reprieve.best(order, limit, to_beat))) is None:
            return None
        yield from reprieve.leave_out(victims)
        yield from room.apply_shifts()
        if (yield from self._confirm(room, victims)):
            return self._confirmed
        # For the others, trials say who can be put back.
        yield from reprieve.leave_out(None)
        room.trial = partial(self._trial_within_limit, room)
        if (yield from room.fits()):
            yield from reprieve.best(order, limit, to_beat, partial(self._confirm, room))
        # A trial can fail for want of a pod that has gone, or by a bad first choice of node.
        room.trial, to_beat = None, self._confirmed.victims.harm if self._confirmed else to_beat
        yield from reprieve.best(order, limit, to_beat, partial(self._confirm_within_limit, room))
        return self._confirmed

    def _confirm(self, room: DomainRoom, victims: VictimSet) -> Steps[bool]:
        """Whether a trial places the gang without these victims. The last such option is kept."""
        if any(pod.inter_pod.counted for pod in self._needs.samples):
            self._cleared.victims = {pod.uid for pod in victims.pods()}
        for placement in (room.placement, None) if room.placement else (None,):
            if (assignments := (yield from self._trial(placement))) is not None:
                self._confirmed = Option(assignments, victims.copy(), self._leaving(assignments))
                break
        self._cleared.victims = ()
        return assignments is not None

    def _confirm_within_limit(self, room: DomainRoom, victims: VictimSet) -> Steps[bool]:
        return self._placer.tries <= 2 * self._most_tries and (
            yield from self._confirm(room, victims)
        )

    def _groups(self, rows: Ints, grouping: Grouping) -> Steps[list[Group]]:
        cluster, pods = self._needs.cluster, list[Pod]()
        priority = self._needs.samples[0].priority
        for row in rows.tolist():
            lower = [pod for pod in cluster.placed.on(row) if pod.is_preemptible_by(priority)]
            for pod in lower:
                if self._search.is_leaving(pod):
                    self._cleared.shift(pod, row, -1)
                else:
                    pods.append(pod)
                    self._rows[pod.uid] = row
            self._nodes[row] = NodeSlots(self._needs, self._cleared, row)
            self._search.nodes_examined += 1
            yield 4 + len(lower)
        groups = yield from grouping.groups(pods)
        self.has_spares = any(group.is_spare for group in groups)
        return groups

    def _in_order(self, groups: list[Group], room: DomainRoom) -> Steps[list[Group]]:
        costs: dict[int, list[tuple[Pod, float]]] = {}
        matches = self._needs.cluster.selector_counts.matches
        partners = {term.pods for pod in self._needs.samples for term in pod.inter_pod.affinity}
        for group in groups:
            for pod in group.pods:
                own = costs.setdefault(self._rows[pod.uid], [])
                is_partner = any(matches(match, pod) for match in partners)
                own.append((pod, prices.cost_of(group, self._order) * _PARTNER**is_partner))
            yield 1
        by_uid, missing = dict[str, float](), max(room.missing, 1)
        for row, own in costs.items():
            own.sort(key=lambda each: [*room.frees(each[0])])  # The small are put back first.
            by_uid |= prices.prices_on(self._nodes[row], room.main, missing, own)
            yield 3 * len(own)
        allowed = self._search.budgets.allowed
        groups = yield from prices.dearest_first(groups, by_uid, missing, self._order, allowed)
        for place, group in enumerate(reversed(groups), 1):
            for pod in group.pods:
                self._cleared.prices[self._rows[pod.uid]] = place
        return groups

    def _trial_within_limit(self, room: DomainRoom) -> Steps[dict[str, int] | None]:
        if room.placement and self._placer.tries > self._most_tries:
            return None
        assignments = yield from self._trial(None)
        return None if assignments is None else {pod.uid: row for pod, row, _ in assignments}

    def _trial(self, rows: dict[str, int] | None) -> Steps[list[Assignment] | None]:
        """Place the gang under every filter, on these rows if there are any, and undo that."""
        sub_gang, transaction = self._needs.sub_gang, self._placer.transaction
        search, checkpoint = (
            DomainSearch(self._placer, len(sub_gang.pods)),
            transaction.checkpoint(),
        )
        if rows is None:
            is_placed = yield from search.fill(sub_gang, self._domain, sub_gang.needed)
        else:
            is_placed = yield from search.place_as_nominated(sub_gang, rows)
        # Volumes are chosen afresh once the victims have gone.
        assignments = [
            Assignment(pod, row, Choices((), choices.devices))
            for pod, row, choices in transaction.assignments.values()
        ]
        yield from transaction.rollback_in_steps(checkpoint)
        self._needs.filters_for.cache_clear()
        return assignments if is_placed else None

    def _leaving(self, assignments: list[Assignment]) -> list[Pod]:
        gone = map(self._cleared.gone, dict.fromkeys(each.row for each in assignments))
        return [pod for pods in gone for pod in pods if self._search.is_leaving(pod)]
