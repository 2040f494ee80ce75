"""Where a pod can go out of turn without taking anything that the pods ahead of it may need."""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lambdag.filters.pod_filters import Filters
from lambdag.filters.static import StaticFilterResult
from lambdag.kernels import fit
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.model.gangs.spec import MAX_SIZE
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.model.values.quantity import Resources
from lambdag.planner.queue.backlog import Backlog, Group, Ties

# Room elsewhere is no use to pods that are tied to their nodes. So a node must keep slots for this
# many of those that only avoid other pods, and of those that something may draw to that very node.
_SLOTS_IF_AVOIDING, _SLOTS_IF_DRAWN = 4, 64
# Past these limits the answer is only more cautious.
_MOST_SHAPES = 100
_MOST_SHAPES_PER_GROUP = 3
_MOST_EVICTION_CHOICES = 256
_MOST_COMBINATIONS = 50_000
_WORK_PER_SHAPE = 15


class _Shape(NamedTuple):
    """What decides how much room some pods ahead could take, and where."""

    constraints: NodeConstraints
    priority: int
    evicts: bool
    least: Resources
    most: Resources
    slots_per_node: int
    is_in_trial: bool


class PodsAhead:
    """The waiting pods of at least one pod's priority. Valid until the cluster changes."""

    def __init__(
        self, filters: Filters, backlog: Backlog, pod: Pod, in_trial: Mapping[str, object]
    ) -> None:
        """`in_trial` has the uids of the waiting pods that a suspended trial has placed."""
        self._filters = filters
        self._cluster = filters.cluster
        self._pod = pod
        self._in_trial = in_trial
        self._own = own = backlog.group_of[pod.uid]
        is_first = next(iter(own.pods)) == pod.uid
        self._others = [each for each in backlog.groups.values() if each is not own or not is_first]
        self._groups = [each for each in self._others if each.key.priority >= pod.priority]
        self._eligible = functools.cache(self._eligible_for)
        self._at_risk: list[tuple[_Shape, int, Mask]] = []
        self.work = len(self._others)

    def conflict(self) -> bool:
        """Whether the pod could matter to them, or a trial to the pod, by more than its room."""
        ties, matches = self._own.key.ties, self._cluster.selector_counts.matches
        if any(ties.may_select(each.key.namespace) for each in self._others):
            return True
        uses = self._uses(self._own)
        for group in self._groups:
            if uses & self._uses(group):
                return True
            if group.key.ties.may_select(self._pod.namespace):
                rules = {pod.inter_pod for pod in group.pods.values()}
                self.work += len(rules) // 2
                if any(matches(match, self._pod) for each in rules for match in each.hard_matches):
                    return True
        return False

    def uncontested(self, feasible: Mask) -> Mask:
        """The nodes that they cannot use, or can do without."""
        counts: Counter[_Shape] = Counter()
        for group in self._groups:
            counts.update(dict(self._shapes(group)))
        uncontested = feasible.copy()
        for shape, count in counts.items():
            if not (eligible := self._eligible(shape.constraints) & feasible).any():
                continue
            if len(counts) <= _MOST_SHAPES:
                self.work += _WORK_PER_SHAPE + len(counts) // 2
                eligible &= self._may_use(shape) & ~self._can_do_without(shape, counts)
            if eligible.any():
                self._at_risk.append((shape, count, eligible))
                uncontested &= ~eligible
        return uncontested

    def leaves_enough(self, row: int) -> bool:
        """Whether all that would fit on a contested node fits beside the pod as well.

        That holds for any of the pods ahead together and any victims, so the victims stay the same.
        """
        shapes = [(shape, count) for shape, count, where in self._at_risk if where[row]]
        # The most and the least that could be left, indexed [combination, resource].
        most, least = self._after_evictions(row, [shape for shape, _ in shapes])
        for shape, count in shapes:
            small, large = self._vector(shape.least), self._vector(shape.most)
            copies = (most.max(axis=0).clip(0)[small > 0] // small[small > 0]).min(initial=count)
            if len(most) * (copies + 1) > _MOST_COMBINATIONS:
                return False
            numbers = np.arange(copies + 1)[:, np.newaxis]
            most, least = _sums(most, -numbers * small), _sums(least, -numbers * large)
            self.work += _WORK_PER_SHAPE + len(most) // 50
            do_fit = np.asarray((most[:, small > 0] >= 0).all(axis=1))
            do_fit[:: len(numbers)] = True  # With no such pod, it does not matter what they lack.
            most, least = most[do_fit], least[do_fit]
        own = self._vector(self._pod.requests)
        return bool((least[:, own > 0] >= own[own > 0]).all())

    def _shapes(self, group: Group) -> Iterator[tuple[_Shape, int]]:
        key, cluster = group.key, self._cluster
        evicts = key.may_preempt and cluster.placed.has_preemptible(key.priority)
        in_trial = len(group.pods.keys() & self._in_trial.keys()) if key.gang else 0
        slots = _slots_per_node(key.ties, bool(key.gang) and cluster.topology.has_source)
        amounts = {(group.least, group.most): len(group.pods)}
        if len(group.requests) <= _MOST_SHAPES_PER_GROUP:
            amounts = {(requests, requests): n for requests, n in group.requests.items()}
        for (least, most), count in amounts.items():
            shape = _Shape(key.constraints, key.priority, evicts, least, most, slots, in_trial > 0)
            yield shape, count

    def _uses(self, group: Group) -> frozenset[str]:
        """What its ties say that it uses, and the devices behind its extended resources."""
        is_backed = self._cluster.extended.backs(next(iter(group.pods.values())))
        return group.key.ties.uses | {"devices"} if is_backed else group.key.ties.uses

    def _eligible_for(self, constraints: NodeConstraints) -> Mask:
        self.work += 2
        return np.equal(self._filters.static.results(constraints), int(StaticFilterResult.ELIGIBLE))

    def _may_use(self, shape: _Shape) -> Mask:
        """The nodes that could have room for one such pod."""
        cluster, used = self._cluster, self._cluster.tensors.used
        if shape.is_in_trial:  # What the trial has taken, it may take again in another way.
            used = np.zeros_like(used)
        elif shape.evicts:
            used = cluster.placed.unpreemptible_usage(shape.priority)
        return self._slots(shape.constraints, shape.least, used) > 0

    def _can_do_without(self, shape: _Shape, counts: Counter[_Shape]) -> Mask:
        """The nodes on which such pods can spare room, since they fit whatever the others take."""
        cluster = self._cluster
        used = cluster.reservations.added_to(cluster.tensors.used, shape.priority)
        slots = self._slots(shape.constraints, shape.most, used)
        needed = sum(count * _slots_taken(each.most, shape.most) for each, count in counts.items())
        if shape.is_in_trial and not shape.evicts:
            needed -= len(self._in_trial)  # Those have their room already.
        own = _slots_taken(self._pod.requests, shape.most)
        kept = min(shape.slots_per_node, counts[shape])
        return np.asarray((slots.sum() >= needed + own) & ((slots >= kept + own) | (not kept)))

    def _slots(self, constraints: NodeConstraints, requests: Resources, used: Ints) -> Ints:
        tensors, slots = self._cluster.tensors, self._eligible(constraints) * MAX_SIZE
        fit.count_slots(tensors.allocatable, used, *tensors.request(requests), slots)
        return slots

    def _after_evictions(self, row: int, shapes: list[_Shape]) -> tuple[Floats, Floats]:
        """The node's free room without each choice of the pods and reservations that may go."""
        cluster = self._cluster
        top = max((shape.priority for shape in shapes if shape.evicts), default=None)
        reserved = [each.pod for each in cluster.reservations.against(self._pod, row)]
        may_go = Counter(pod.requests for pod in reserved)
        may_go.update(
            pod.requests
            for pod in cluster.placed.on(row)
            if pod.uid in self._in_trial or (top is not None and pod.is_preemptible_by(top))
        )
        used = cluster.reservations.added_to(cluster.tensors.used, self._pod.priority)
        most = least = (cluster.tensors.allocatable[:, row] - used[:, row])[np.newaxis] * 1.0
        for requests, count in may_go.most_common():
            freed = np.arange(count + 1)[:, np.newaxis] * self._vector(requests)
            if len(most) * len(freed) <= _MOST_EVICTION_CHOICES:
                most, least = _sums(most, freed), _sums(least, freed)
            else:
                most = most + freed[-1]
        self.work += _WORK_PER_SHAPE + 2 * len(may_go)
        return most, least

    def _vector(self, requests: Resources) -> Floats:
        return np.array(self._cluster.tensors.total([requests]), np.float64)


def _sums(these: Floats, those: Floats) -> Floats:
    """Each line of one plus each line of the other."""
    return (these[:, np.newaxis] + those).reshape(-1, these.shape[1])


def _slots_taken(requests: Resources, slot: Resources) -> int:
    """At most how many slots of this size a pod with these requests costs its node."""
    amounts = dict(requests)
    return max((math.ceil(amounts.get(name, 0) / size) for name, size in slot), default=0)


def _slots_per_node(ties: Ties, keeps_close: bool) -> int:
    if keeps_close or ties.seeks_pods or ties.uses - {"ports"}:
        return _SLOTS_IF_DRAWN
    return _SLOTS_IF_AVOIDING if ties.avoids_pods or ties.uses else 0
