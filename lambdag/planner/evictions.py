"""Sees to it that no gang stays half evicted, whichever process began the eviction."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from lambdag.cluster.pods.gangs import Gang
from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import Census, GangId, SubGroup
from lambdag.model.pods.eviction_mark import EvictionMark
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 8.0
_FAILURES_TO_WAIT_OUT = 4  # After that many rounds of deletions, no preemptor counts on the room.


class VictimGroup(NamedTuple):
    """Victims that must all go once the first has gone. If there are several, they need a mark."""

    pods: list[Pod]
    mark: EvictionMark | None = None


@dataclass(slots=True)
class _Eviction:
    """The pods that have one mark, and are not being deleted yet."""

    uids: dict[str, None] = field(default_factory=dict)
    due_at: float = -math.inf
    pause: float = _FIRST_PAUSE
    has_broken: bool = False  # What is left of the gang cannot go on, so the rest must go.
    failures: int = 0

    @property
    def is_leaving(self) -> bool:
        return self.has_broken and self.failures < _FAILURES_TO_WAIT_OUT


class MarkedEvictions:
    """Follows the marks on bound pods, and asks until each eviction is finished or called off.

    The evictor ignores that while it is still at work on the same pods.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._evictions: dict[tuple[GangId, EvictionMark], _Eviction] = {}
        self._key_of: dict[str, tuple[GangId, EvictionMark]] = {}

    def see(self, pod: Pod) -> Pod:
        """Note a bound pod's mark. Returns the pod, as preempted if it is about to be deleted."""
        mark, gang = pod.eviction, pod.gang
        if not (mark and gang and mark.scheduler_name == self._cluster.config.scheduler_name):
            self.forget(pod.uid)
            return pod
        if self._key_of.get(pod.uid) != (key := (gang, mark)):
            self.forget(pod.uid)
            self._key_of[pod.uid] = key
            self._evictions.setdefault(key, _Eviction()).uids[pod.uid] = None
        return replace(pod, preempted=self._evictions[key].is_leaving)

    def forget(self, uid: str) -> None:
        if (key := self._key_of.pop(uid, None)) is None:
            return
        eviction, (_, mark) = self._evictions[key], key
        del eviction.uids[uid]
        if not eviction.uids:
            del self._evictions[key]
        elif uid == mark.first_uid:
            eviction.due_at, eviction.pause = -math.inf, _FIRST_PAUSE

    def note_failure(self, uids: Iterable[str]) -> None:
        for key in {self._key_of[uid] for uid in uids if uid in self._key_of}:
            self._evictions[key].failures += 1
            self._update_pods(self._evictions[key])

    def next_deadline(self) -> float:
        return min((each.due_at for each in self._evictions.values()), default=math.inf)

    def take_due(self, now: float) -> list[actions.Action]:
        planned: list[actions.Action] = []
        for (gang, mark), eviction in self._evictions.items():
            if eviction.due_at > now:
                continue
            eviction.due_at = now + eviction.pause
            eviction.pause = min(2 * eviction.pause, _LONGEST_PAUSE)
            pods = tuple(self._cluster.placements[uid].pod for uid in eviction.uids)
            eviction.has_broken = self._has_broken(self._cluster.gangs[gang], mark, pods)
            self._update_pods(eviction)
            action = actions.FinishEviction if eviction.has_broken else actions.CancelEviction
            planned.append(action(mark, pods))
        return planned

    def groups(self, victims: Sequence[Pod], reason: str) -> list[VictimGroup]:
        """The victims by what falls together: a gang, a subgroup, or a single pod. In order."""
        by_gang: defaultdict[GangId, list[Pod]] = defaultdict(list)
        for pod in victims:
            key = self._key_of.get(pod.uid)  # The mark of an eviction that has begun must stay.
            if pod.gang is not None and not (key and self._evictions[key].has_broken):
                by_gang[pod.gang].append(pod)
        group_of: dict[str, VictimGroup] = {}
        for gang_id, lost in by_gang.items():
            if len(lost) == 1:
                continue
            gang, uids = self._cluster.gangs[gang_id], {pod.uid for pod in lost}
            members = self._members(gang)
            newest = max(pod.created for pod in (*members, *lost))
            for pods in _useless(gang, lost, [pod for pod in members if pod.uid not in uids]):
                if len(pods) > 1:
                    name = self._cluster.config.scheduler_name
                    group = VictimGroup(pods, EvictionMark(reason, name, pods[0].uid, newest))
                    group_of |= {pod.uid: group for pod in pods}
        groups = ((pod, group_of.get(pod.uid) or VictimGroup([pod])) for pod in victims)
        return [group for pod, group in groups if group.pods[0] is pod]

    def _has_broken(self, gang: Gang, mark: EvictionMark, marked: Collection[Pod]) -> bool:
        first = self._cluster.placements.get(mark.first_uid)
        if (first and not first.pod.terminating) or mark.first_uid in gang.succeeded_uids:
            return False
        old = [pod for pod in self._members(gang) if pod.created <= mark.newest]
        return bool(_useless(gang, marked, old))

    def _members(self, gang: Gang) -> list[Pod]:
        """Those that are not being deleted, even if they are about to be."""
        pods = (self._cluster.placements[uid].pod for uid in gang.placed_uids)
        # A member that is placed and still waits is only in a trial.
        return [pod for pod in pods if not (pod.terminating or pod.uid in gang.waiting_uids)]

    def _update_pods(self, eviction: _Eviction) -> None:
        """Pods that are about to be deleted count as leaving, and no longer for their gang."""
        cluster = self._cluster
        for pod, row in map(cluster.placements.__getitem__, eviction.uids):
            if pod.preempted != eviction.is_leaving:
                cluster.placed.refresh(pod := replace(pod, preempted=eviction.is_leaving), row)
                cluster.gangs.refresh(pod)


def _useless(gang: Gang, pods: Collection[Pod], members: list[Pod]) -> list[list[Pod]]:
    """Those of `pods` whose gang, or else whose subgroup, is incomplete with only `members`."""
    # A stage whose pods have been evicted looks like one that is still to come.
    spec = gang.spec_as_victim(known := [*pods, *members], all_stages=True).once_running(known)
    if spec.disruption == "single":
        return []
    if not members or spec.lack(members := members + gang.succeeded()):
        return [list(pods)]
    left, found = Census(spec, members), defaultdict[SubGroup, list[Pod]](list)
    for pod in pods:
        if (key := left.first_incomplete(pod)) is not None:
            found[key].append(pod)
    return list(found.values())
