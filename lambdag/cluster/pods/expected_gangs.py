"""The gangs to expect next: more like those that ask to be close, and run, wait or lately ran."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.demand import Demand
from lambdag.cluster.pods.gangs import GangIndex
from lambdag.config.config import Config
from lambdag.config.profiles import PROFILE_KEY
from lambdag.model.dra.requests import FirstAvailable
from lambdag.model.gangs import sources
from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import GangId, GangNotReady, GangSpec, TopologyConstraint
from lambdag.model.node import HOSTNAME
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.model.values import quantity
from lambdag.model.values.indexes import tally
from lambdag.model.values.quantity import Resources

# Each shape costs time on every node.
MAX_SHAPES = 16
_MAX_POD_SETS = 8
# Long enough for a job that runs every night.
REMEMBERED_SECONDS = 24 * 3600.0
_RUNNING = math.inf  # In place of a priority, since such a gang counts for every pod.
_PodSet = tuple[Resources, NodeConstraints, str]


class GangShape(NamedTuple):
    """Pods that ask to be close together, as so many copies of their gang's main member."""

    requests: Resources
    constraints: NodeConstraints
    devices: tuple[FirstAvailable, ...]
    size: int
    fewest: int  # That it can start with.
    limit: int | str | None  # Its highest tier or its label, if that is hard.


class _Members:
    """A gang's members by pod set. A member that leaves does not make the next gang smaller."""

    def __init__(self) -> None:
        self.pod_sets: dict[str, _PodSet] = {}  # By uid.
        self.waiting: set[str] = set()
        self.placed: set[str] = set()
        self.counts = Counter[_PodSet]()
        self.most = Counter[_PodSet]()
        self.samples: dict[_PodSet, Pod] = {}
        # What it adds to the expected gangs.
        self.shape: GangShape | None = None
        self.size = 0
        self.priority = _RUNNING

    def pod_set_of(self, pod: Pod) -> _PodSet:
        """Each member may differ from all others. Past a limit, they count as the latest set."""
        own = pod.requests, pod.constraints, pod.role
        has_room = len(self.most) < _MAX_POD_SETS
        return own if has_room or own in self.most else next(reversed(self.most))


class ExpectedGangs:
    """Counts the members of the expected gangs by shape. It reads a gang only when asked.

    It remembers gangs that are gone, which no rollback could undo, so it hears nothing of trials.
    """

    def __init__(self, gangs: GangIndex, demand: Demand, objects: Objects, config: Config) -> None:
        self._gangs = gangs
        self._demand = demand
        self._members: dict[GangId, _Members] = {}
        self._changed: dict[GangId, None] = {}
        self._counts = Counter[tuple[GangShape, float]]()  # By shape and priority.
        # When the last gang of a shape ended. Infinite until the next cycle tells the time.
        self._ended: dict[GangShape, float] = {}
        self._answer: tuple[int, dict[GangShape, int]] | None = None
        self.configure(config)
        for source in sources.BY_NAME.values():
            if source.kind is not None:
                objects.follow(source.kind, partial(self._see_definition, source))

    def configure(self, config: Config) -> None:
        self._config = config
        self._changed = dict.fromkeys(self._members)

    def add(self, pod: Pod, *, waits: bool) -> None:
        """Count a member that enters the queue or gets a node. It is safe to say so twice."""
        if (gang := pod.gang) is None or pod.is_follower:
            return
        members = self._members.get(gang) or self._members.setdefault(gang, _Members())
        if pod.uid in (uids := members.waiting if waits else members.placed):
            return
        uids.add(pod.uid)
        self._changed[gang] = None
        if pod.uid not in members.pod_sets:
            pod_set = members.pod_sets[pod.uid] = members.pod_set_of(pod)
            members.counts[pod_set] += 1
            members.most[pod_set] = max(members.most[pod_set], members.counts[pod_set])
            members.samples[pod_set] = pod

    def remove(self, pod: Pod, *, waits: bool) -> None:
        """Count a member that leaves the queue, or its node."""
        if (gang := pod.gang) is None or (members := self._members.get(gang)) is None:
            return
        (members.waiting if waits else members.placed).discard(pod.uid)
        is_gone = pod.uid not in members.waiting and pod.uid not in members.placed
        if is_gone and (pod_set := members.pod_sets.pop(pod.uid, None)):
            members.counts[pod_set] -= 1
        if not members.pod_sets:
            self._end(gang, has_run=not waits)
        elif not members.placed:
            self._changed[gang] = None

    def advance(self, now: float) -> None:
        """Read the gangs while their objects exist, and forget those that ended long ago."""
        self._read_changed()
        for shape, ended_at in list(self._ended.items()):
            self._ended[shape] = min(ended_at, now)
            if now > ended_at + REMEMBERED_SECONDS:
                del self._ended[shape]
                self._answer = None

    def shapes(self, priority: int) -> dict[GangShape, int]:
        """The members of each shape, less those that wait at a lower priority.

        It is the same object until a count changes.
        """
        self._read_changed()
        if self._answer is None or self._answer[0] != priority:
            counts = Counter[GangShape]()
            for (shape, own), count in self._counts.items():
                if own >= priority:
                    counts[shape] += count
            counts |= Counter({shape: shape.size for shape in self._ended})
            self._answer = priority, dict(counts.most_common(MAX_SHAPES))
        return self._answer[1]

    def _end(self, gang: GangId, *, has_run: bool) -> None:
        members = self._members.pop(gang)
        self._changed.pop(gang, None)
        # Its claims go with it, and then nothing says which nodes it could use.
        if has_run and (shape := members.shape) and not shape.devices:
            self._ended.pop(shape, None)
            self._ended[shape] = math.inf
            if len(self._ended) > MAX_SHAPES:
                del self._ended[next(iter(self._ended))]
        self._count(members, -1)

    def _read_changed(self) -> None:
        changed, self._changed = self._changed, {}
        for gang_id in changed:
            members, gang = self._members[gang_id], self._gangs[gang_id]
            main = max(members.most, key=partial(self._rank, members))
            pod, is_waiting = members.samples[main], not members.placed
            self._count(members, -1)
            members.priority = pod.priority if is_waiting else _RUNNING
            try:
                spec = gang.spec([pod], all_stages=True)
            except GangNotReady:
                # The object of a gang that runs can be deleted just before its pods.
                members.shape = None if is_waiting else members.shape
            else:
                members.shape, members.size = self._shape_of(gang_id, members, main, spec)
            self._count(members, +1)

    def _count(self, members: _Members, sign: int) -> None:
        if members.shape is not None:
            tally(self._counts, (members.shape, members.priority), sign * members.size)
            self._answer = None

    def _rank(self, members: _Members, pod_set: _PodSet) -> tuple[bool, int, int]:
        """Workers come before a launcher."""
        requests, count = dict(pod_set[0]), members.most[pod_set]
        has_claims = bool(members.samples[pod_set].resource_claims)
        has_accelerator = has_claims or self._demand.has_accelerator(*requests)
        return has_accelerator, count * requests.get(quantity.CPU, 0), count

    def _shape_of(
        self, gang: GangId, members: _Members, main: _PodSet, spec: GangSpec
    ) -> tuple[GangShape | None, int]:
        """That of its widest part that asks to be close, and the size of the whole gang."""
        pod, count = members.samples[main], members.most[main]
        if len(members.most) == 1:  # The rest may not have been made yet.
            count = max(count, spec.minimum)
        size = max(count, _copies_of(pod.requests, members.most))
        fewest = max(count - max(members.most.total() - spec.minimum, 0), 1)
        devices = tuple(self._demand.device_requests(pod))
        if len(devices) >= len(pod.resource_claims):  # Or else a claim has yet to come.
            for topology, part in self._topologies(gang, pod, spec):
                if topology and topology.highest_tier != HOSTNAME and (own := part or size) > 1:
                    limit = topology.highest_tier if topology.mode == "hard" else None
                    needs = own, min(own, fewest), limit
                    return GangShape(pod.requests, pod.constraints, devices, *needs), size
                if topology and topology.highest_tier == HOSTNAME and not part:
                    break
        return None, size

    def _topologies(
        self, gang: GangId, pod: Pod, spec: GangSpec
    ) -> Iterator[tuple[TopologyConstraint | None, int | None]]:
        """What holds for this member, the widest first. A part of the gang comes with its size."""
        yield spec.topology, None
        for key in spec.path(pod):
            yield key.policy.topology, key.policy.size if key.policy.size > 1 else None
        for each in pod.member.closeness if pod.member else ():
            yield each.topology, each.size
        config, name = self._config, pod.annotations.get(PROFILE_KEY, "")
        if spec.topology is None and pod.scheduler_name in config.scheduler_names:
            name = name if name in config.allowed_profiles else config.default_profile
            default = config.profile_named(name).topology
            if default and not self._gangs[gang].source.is_declared:
                default = TopologyConstraint("soft", default.highest_tier)
            yield default, None

    def _see_definition(self, source: GangSource[Any], key: str, *_: object) -> None:
        for gang in self._gangs.defined_by(source, key):
            if gang in self._members:
                self._changed[gang] = None


def _copies_of(requests: Resources, counts: Counter[_PodSet]) -> int:
    """How many pods with these requests the members add up to, in the resource that gives least."""
    totals = Counter[str]()
    for (own, _, _), count in counts.items():
        totals.update({name: count * amount for name, amount in own})
    return min((totals[name] // amount for name, amount in requests if amount), default=0)
