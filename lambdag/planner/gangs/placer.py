"""Seats a gang's pods one by one within a domain, under every rule."""

from collections.abc import Mapping, Sequence

import numpy as np

from lambdag.cluster.changes import Topic
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import Assessment, Rules
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.choices import Choices
from lambdag.model.pods.membership import MAX_SIZE
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs import capacity, distribute, sub_gangs
from lambdag.planner.gangs.journal import Journal, TrialSeat
from lambdag.planner.preemption.victims import VictimSearch
from lambdag.planner.queue.queue import Entry
from lambdag.scoring.profiles import Policy

# Each member chooses its victims among this many nodes.
_CANDIDATES_PER_MEMBER = 8


class Seating:
    """With `victims`, a pod that finds no room evicts others."""

    def __init__(
        self,
        rules: Rules,
        policy: Policy,
        journal: Journal,
        entries: Mapping[str, Entry],
        victims: VictimSearch | None = None,
    ) -> None:
        self.rules = rules
        self.policy = policy
        self.journal = journal
        self.evicts = victims is not None
        self.fence: Mask | None = None  # If set, no pod is seated outside it.
        self.tries = 0
        self.failure = ""  # Of the last pod that found no node at all.
        self.topics: set[Topic] = set()
        self._cluster = rules.cluster
        self._tree = rules.cluster.topology.tree
        self._entries = entries
        self._victims = victims

    def seat_all(
        self, pods: Sequence[Pod], domain: int, near: list[int] | None, spare: int
    ) -> bool:
        """Close to the rows in `near`, unless that is None.

        False as soon as more than `spare` have found no seat.
        """
        put_off, missed = list[Pod](), 0
        for kind in self.largest_first(sub_gangs.kinds_of(pods)):
            previous = None
            for pod, home in zip(kind, self._homes(kind, domain, near), strict=True):
                row = self.seat(pod, self._choices(pod, previous, home, domain))
                if row is None and (pod.peers.affinity or pod.peers.hard_spread):
                    put_off.append(pod)  # A later member may open a node for it.
                elif row is None and (missed := missed + 1) > spare:
                    return False
                elif row is not None and near is not None:
                    near.append(previous := row)
        for pod in put_off:
            home = self._tree.lowest_over(near or ())
            row = self.seat(pod, self._choices(pod, None, home, domain))
            if row is None and (missed := missed + 1) > spare:
                return False
        return True

    def seat(self, pod: Pod, choices: Sequence[Ints]) -> int | None:
        """On the best node of the first choice that has one. The last choice holds all others."""
        self.tries += 1
        if self.fence is not None:
            choices = [rows[self.fence[rows]] for rows in choices]
        assessment = self.rules.assess(pod)
        feasible = assessment.feasible()
        if not feasible[choices[-1]].any():
            if not self._evict_for(assessment, choices[-1]):
                self.topics |= capacity.topics_of(assessment)
                if not feasible.any():
                    self.failure = f"For {pod.name}, {diagnosis.why_unschedulable(assessment)}"
                return None
            assessment = self.rules.assess(pod)
            feasible = assessment.feasible()
        if shunned := self._entries[pod.uid].shunned_nodes:
            others = feasible & ~self._cluster.attributes.name.is_one_of(
                shunned, np.arange(len(feasible))
            )
            feasible = others if others[choices[-1]].any() else feasible
        for choice in choices:
            if len(rows := choice[feasible[choice]]):
                return self._seat_on_best(assessment, rows)
        return None

    def _seat_on_best(self, assessment: Assessment, rows: Ints) -> int:
        pod, row, devices = assessment.pod, int(rows[0]), Choices().devices
        if len(rows) > 1 or pod.device_claims:
            subject = self.policy.subject(pod, assessment.devices)
            row = self.policy.ranking(pod).best_of(subject, rows).row
            devices = subject.devices.choices(row)
        self.journal.seat(TrialSeat(pod, row, Choices(assessment.volume_choices(row), devices)))
        return row

    def largest_first(self, kinds: list[list[Pod]]) -> list[list[Pod]]:
        """By the share of the cluster that one pod takes of its scarcest resource or device."""
        if len(kinds) < 2:
            return kinds
        capacity = np.maximum(self._cluster.topology.totals()[0][:, 0], 1)

        def size(kind: list[Pod]) -> float:
            columns, amounts = self._cluster.tensors.request(kind[0].requests)
            return max(float((amounts / capacity[columns]).max(initial=0)), of_devices(kind[0]))

        def of_devices(pod: Pod) -> float:
            if not pod.device_claims:
                return 0.0
            slots = np.full(len(self._cluster.table), MAX_SIZE)
            capacity.limit_by_devices(self.rules.assess(pod), slots, when_idle=self.evicts)
            return 1 / max(int(slots.sum()), 1)

        return sorted(kinds, key=size, reverse=True)

    def members_by_domain(self, rows: Sequence[int]) -> Ints:
        return self._tree.totals(
            np.bincount(np.array(rows, np.int64), minlength=len(self._tree.homes))
        )

    def _homes(self, kind: list[Pod], domain: int, near: list[int] | None) -> list[int | None]:
        """For each pod, the domain on whose own nodes it should go."""
        homes: list[int | None] = []
        if near is not None:
            slots = capacity.Survey(self.rules).domain_slots(kind[0])
            shares = distribute.share_out(
                self._tree, domain, len(kind), slots, self.members_by_domain(near)
            )
            homes = [share.domain for share in sorted(shares) for _ in range(share.pods)]
        return homes + [None] * (len(kind) - len(homes))

    def _choices(self, pod: Pod, previous: int | None, home: int | None, domain: int) -> list[Ints]:
        """Ever wider, up to the whole domain."""
        tree, choices = self._tree, []
        if home is not None and domain in (path := list(tree.upwards(home))):
            # The next rank shares the node while there is room, unless it has wishes of its own.
            has_wishes = pod.peers.preferred or pod.peers.soft_spread
            if previous is not None and tree.homes[previous] == home and not has_wishes:
                choices.append(np.array([previous]))
            choices += [tree.own_rows(home), *map(tree.rows, path[: path.index(domain)])]
        return [*choices, tree.rows(domain)]

    def _evict_for(self, assessment: Assessment, rows: Ints) -> bool:
        if self._victims is None:
            return False
        shunned = self._entries[assessment.pod.uid].shunned_nodes
        candidate = self._victims.best(assessment, shunned, rows, _CANDIDATES_PER_MEMBER)
        if candidate is not None:
            self.journal.remove([*candidate.victims, *candidate.leaving])
        return candidate is not None
