"""Decides which unschedulable pods a change has helped, so that the others cost nothing."""

import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from lambdag.cluster import changes
from lambdag.cluster.changes import Topic
from lambdag.cluster.nodes import widened
from lambdag.devices import claims
from lambdag.kernels import fit
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pod import NodeConstraints, Pod
from lambdag.model.quantity import Resources
from lambdag.planner.victims import VictimSearch
from lambdag.rules import diagnosis
from lambdag.rules.eligibility import Verdict
from lambdag.rules.feasibility import Assessment, Rules

Key = TypeVar("Key", bound=Hashable)


class _Need(NamedTuple):
    """The little that it takes to dismiss most pods."""

    constraints: NodeConstraints
    requests: Resources
    evicts_below: int | None


@dataclass(slots=True, eq=False)
class _Group:
    """Parked pods of one shape."""

    pod: Pod
    need: _Need
    uids: dict[str, None]
    told: tuple[str | None, str]  # The parts of their message that must not go stale.
    topics: frozenset[Topic] = frozenset()
    # Nodes that a pod's leaving will not open, unless one of the topics changes with it.
    closed: Mask | None = None


class Parking:
    def __init__(self, rules: Rules, search: VictimSearch) -> None:
        self._rules = rules
        self._cluster = rules.cluster
        self._search = search
        self._shape_of: dict[str, Hashable] = {}
        self._groups: dict[Hashable, _Group] = {}
        self._by_need: dict[_Need, dict[_Group, None]] = {}
        self._by_topic: dict[Topic, dict[_Group, None]] = {}

    def add(self, assessment: Assessment) -> None:
        pod = assessment.pod
        # A nominee's own hold, and the owner of an ephemeral claim, set a pod apart.
        is_unique = pod.uid in self._cluster.awaited.by_uid or pod.claims
        shape = self._shape_of[pod.uid] = pod.uid if is_unique else pod.shape
        if (group := self._groups.get(shape)) is None:
            need = _Need(pod.constraints, pod.requests, pod.priority if pod.may_preempt else None)
            group = self._groups[shape] = _Group(pod, need, {}, _told(assessment))
            self._by_need.setdefault(need, {})[group] = None
            self._note_obstacles(group, assessment)
        group.uids[pod.uid] = None

    def discard(self, uid: str) -> None:
        if (shape := self._shape_of.pop(uid, None)) is None:
            return
        group = self._groups[shape]
        del group.uids[uid]
        if not group.uids:
            del self._groups[shape]
            _unfile(self._by_need, group.need, group)
            self._set_topics(group, frozenset())

    def helped(self, opened_rows: set[int], topics: set[Topic]) -> list[str]:
        """The uids of the pods that could now be placed, preempt, or be told something new."""
        suspects = {g: None for topic in topics for g in self._by_topic.get(topic, ())}
        if opened_rows and self._groups:
            suspects |= dict.fromkeys(self._with_room(np.fromiter(opened_rows, np.int64)))
        return [uid for group in suspects if self._is_helped(group) for uid in group.uids]

    def _with_room(self, rows: Ints) -> Iterator[_Group]:
        tensors, placed = self._cluster.tensors, self._cluster.placed

        @functools.cache
        def room(evicts_below: int | None) -> tuple[Ints, dict[str, int]]:
            if evicts_below is None or not placed.any_yields_to(evicts_below):
                used = tensors.used
            else:
                used = placed.firm_usage(evicts_below)
            return used, tensors.most_free(rows, used)

        for need, groups in self._by_need.items():
            used, most_free = room(need.evicts_below)
            if any(amount > most_free.get(name, 0) for name, amount in need.requests):
                continue
            verdicts = self._rules.eligibility.verdicts(need.constraints)
            mask = (verdicts == Verdict.ELIGIBLE.value) | (
                verdicts == Verdict.ONLY_POOL_TAINT.value
            )
            fit.keep_fitting(tensors.allocatable, used, *tensors.request(need.requests), mask)
            if len(roomy := rows[mask[rows]]):
                for group in groups:
                    if group.closed is None or not widened(group.closed, len(mask))[roomy].all():
                        yield group

    def _is_helped(self, group: _Group) -> bool:
        assessment = self._rules.assess(group.pod)
        if assessment.feasible().any() or _told(assessment) != group.told:
            return True
        # A nominee is waiting for its victims, and `Nominations` says when that is over.
        is_nominee = group.pod.uid in self._cluster.awaited.by_uid
        if not is_nominee and self._search.is_possible(assessment):
            return True
        self._note_obstacles(group, assessment)
        return False

    def _note_obstacles(self, group: _Group, assessment: Assessment) -> None:
        pod, cluster = assessment.pod, self._cluster
        topics = set(claims.topics(cluster.storage, pod))
        group.closed = None
        if assessment.cause is not None:
            group.closed = np.ones(len(cluster.table), np.bool_)
        elif any(check.topics for check in assessment.checks):
            group.closed = np.zeros(len(cluster.table), np.bool_)
            for check, failed in assessment.rejections():
                topics.update(check.topics)
                if changes.NODES in check.topics:
                    group.closed |= failed
            group.closed[list(cluster.awaited.by_row)] = False
            if self._search.may_search(pod):
                # Any check can be what keeps eviction from helping.
                topics.update(topic for check in assessment.checks for topic in check.topics)
        self._set_topics(group, frozenset(topics))

    def _set_topics(self, group: _Group, topics: frozenset[Topic]) -> None:
        for topic in group.topics - topics:
            _unfile(self._by_topic, topic, group)
        for topic in topics - group.topics:
            self._by_topic.setdefault(topic, {})[group] = None
        group.topics = topics


def _told(assessment: Assessment) -> tuple[str | None, str]:
    return assessment.cause, diagnosis.pool_advice(assessment)


def _unfile(index: dict[Key, dict[_Group, None]], key: Key, group: _Group) -> None:
    del index[key][group]
    if not index[key]:
        del index[key]
