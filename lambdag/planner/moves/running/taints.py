"""The move taint: on the nodes that a plan holds whole, and then on those that it has emptied."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lambdag.model.node import POOL_KEY, Node
from lambdag.model.pods.pod import Pod
from lambdag.model.values import taints
from lambdag.planner import actions
from lambdag.planner.gangs.capacity import count_slots
from lambdag.planner.moves.nodes import in_the_way
from lambdag.planner.moves.running.parts import Parts

KEEP_SECONDS = 1800  # cluster-autoscaler waits 10 to 20 minutes before it removes a node.
_RENEW_WITH_SECONDS_LEFT = 600
# For kube-scheduler to hear of a taint, and for a Binding that it had already sent to land.
_SETTLE_SECONDS = 1.0
_ASK_AGAIN_SECONDS = 5.0
_WRITE_SECONDS = 30.0  # Nothing waits for longer than this to see a taint written.


class _Seen(NamedTuple):
    expiry: float  # In Unix time.
    since: float


class MoveTaints:
    """A taint that no plan holds stays only on an empty node, until it expires or is needed.

    That rule needs nothing but the nodes, so it also sweeps up after a leader that was killed.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._cluster = parts.cluster
        self.held: set[str] = set()  # By the plan that runs.
        self.why_needed = ""  # Set if a pod would preempt for lack of a held node.
        self.foreign_pods: dict[str, Pod] = {}  # Other schedulers' unschedulable pods, by uid.
        self._seen: dict[str, _Seen] = {}
        self._emptied: dict[
            str, float
        ] = {}  # When each was emptied, until its expiry counts from then.
        self._lifted_at: dict[str, float] = {}
        self._asked: dict[str, tuple[bool, float]] = {}  # Whether to add it, and when.
        self._promised: dict[str, str] = {}  # By uid: the node that is lifted for the pod.
        self._looked_at: set[str] = set()  # Of the foreign pods.

    def __bool__(self) -> bool:
        return bool(self._seen or self.held or self._emptied or self._lifted_at)

    def see(self, node: Node) -> bool:
        """True if its move taint has changed."""
        before, now = self._seen.pop(node.name, None), self._parts.now
        ours = self._cluster.config.scheduler_name
        for taint in node.taints if node.labels.get(POOL_KEY, ours) == ours else ():
            if taint.key == taints.MOVE_KEY:
                expiry = int(taint.value[:20]) if taint.value.isdecimal() else 0
                self._seen[node.name] = _Seen(expiry, before.since if before else now)
        return before != self._seen.get(node.name)

    def see_pod(self, pod: Pod) -> None:
        is_foreign = pod.scheduler_name not in self._cluster.config.scheduler_names
        is_refused = pod.failure is not None and pod.failure.reason == actions.UNSCHEDULABLE
        if is_foreign and is_refused and pod.needs_node and not pod.nominated_node:
            self.foreign_pods[pod.uid] = pod
        else:
            self.foreign_pods.pop(pod.uid, None)

    def is_on_its_way(self, name: str) -> bool:
        seen = self._seen.get(name)
        return name in self.held and not (seen and self._parts.now >= seen.since + _SETTLE_SECONDS)

    def is_settled(self) -> bool:
        """Whether the nodes show all that was asked for, or have had their time."""
        return not (self._emptied or any(map(self._is_being_lifted, self._lifted_at)))

    def hold(self, names: set[str]) -> None:
        """Have the taint on just these nodes, besides the emptied ones."""
        for name in self.held - names:
            self.lift(name)
        for name in names - self.held:
            self._lifted_at.pop(name, None)
        self.held, self.why_needed = names, self.why_needed if names else ""

    def take_over(self, names: set[str]) -> None:
        """Count the taints on these nodes as held, so that `hold` lifts those that it drops."""
        self.held |= names & self._seen.keys()

    def keep(self, name: str) -> None:
        """A held node has been emptied, and is left to the autoscaler."""
        self.held.discard(name)
        self._emptied[name] = self._parts.unix_time
        self._looked_at.clear()
        for uid in self._parts.queue.parked():  # To learn whether one of them needs the node.
            self._parts.queue.wake(uid, at_once=False)

    def lift(self, name: str) -> None:
        self._emptied.pop(name, None)
        self._lifted_at.setdefault(name, self._parts.now)

    def give_way(self, pods: Sequence[Pod], would_preempt: bool) -> bool:
        """Lift the taints that keep out these pods, which fit nowhere. True if there are any.

        A node that is still held is given up, and its plan with it, only to spare victims.
        """
        names = [
            name
            for name in self._seen
            if (would_preempt or name not in self.held)
            and (name not in self._lifted_at or self._is_being_lifted(name))
        ]
        found = [self._promise(pod, names) for pod in pods] if names else []
        return any(found)

    def review(self) -> None:
        """Ask for the writes that make the nodes as they should be."""
        now = self._parts.now
        for name in [name for name in self._seen if self._cluster.node(name) is None]:
            del self._seen[name]
        for uid in sorted(self.foreign_pods.keys() - self._looked_at):
            self.give_way([self.foreign_pods[uid]], would_preempt=False)
        self._looked_at = set(self.foreign_pods)
        for name in sorted({*self._seen, *self.held, *self._emptied}):
            is_added = self._should_add(name)
            if is_added or self._should_lift(name):
                self._ask(name, is_added=is_added)
            else:
                self._asked.pop(name, None)
        for name, lifted_at in list(self._lifted_at.items()):
            # The write that added it may still be on its way.
            if name not in self._seen and now >= lifted_at + _WRITE_SECONDS:
                del self._lifted_at[name]
                self._asked.pop(name, None)
        for uid, name in list(self._promised.items()):
            if not self._is_being_lifted(name):  # It may have to preempt after all.
                del self._promised[uid]
                self._parts.queue.wake(uid, at_once=True)

    def _should_add(self, name: str) -> bool:
        now, seen = self._parts.unix_time, self._seen.get(name, _Seen(-math.inf, 0))
        if name in self.held:
            return seen.expiry < now + _RENEW_WITH_SECONDS_LEFT and bool(self._cluster.node(name))
        if (emptied_at := self._emptied.get(name)) is None:
            return False
        is_short = seen.expiry < emptied_at + KEEP_SECONDS - _WRITE_SECONDS
        if is_short and now < emptied_at + _WRITE_SECONDS and self._cluster.node(name):
            return True
        del self._emptied[name]
        return False

    def _should_lift(self, name: str) -> bool:
        if name in self.held or (seen := self._seen.get(name)) is None:
            return False
        seconds_left = seen.expiry - self._parts.unix_time
        is_used = in_the_way(self._cluster, "empty-nodes", self._cluster.table.rows[name])
        if is_used or not 0 < seconds_left <= 2 * KEEP_SECONDS:
            self.lift(name)
        return name in self._lifted_at

    def _is_being_lifted(self, name: str) -> bool:
        lifted_at = self._lifted_at.get(name, -math.inf)
        return name in self._seen and self._parts.now < lifted_at + _WRITE_SECONDS

    def _ask(self, name: str, *, is_added: bool) -> None:
        now = self._parts.now
        was_added, asked_at = self._asked.get(name, (is_added, -math.inf))
        if was_added != is_added or now >= asked_at + _ASK_AGAIN_SECONDS:
            self._asked[name] = is_added, now
            value = str(int(self._parts.unix_time) + KEEP_SECONDS) if is_added else None
            self._parts.planned.append(actions.SetMoveTaint(name, value))

    def _promise(self, pod: Pod, names: list[str]) -> bool:
        """Lift one of these nodes for the pod, unless one that is lifted has room for it too."""
        if pod.uid in self._promised:
            return True
        cluster, filters = self._cluster, self._parts.filters
        filters.past_move_taint.add(pod.uid)
        pod_filters = filters.for_pod(pod)
        filters.past_move_taint.discard(pod.uid)
        rows = {name: cluster.table.rows[name] for name in names if cluster.node(name)}
        mask = np.isin(np.arange(len(cluster.table)), list(rows.values())) & pod_filters.feasible()
        if not mask.any():
            return False
        slots = count_slots(pod_filters, mask, cluster.tensors.used)
        taken = Counter(self._promised.values())
        name = min(
            (name for name, row in rows.items() if mask[row]),
            key=lambda n: (taken[n] >= slots[rows[n]], n in self.held, n not in self._lifted_at, n),
        )
        if name in self.held:
            self.why_needed = f"pod {pod.key} needs node {name}, or else it would preempt"
        self._promised[pod.uid] = name
        self.lift(name)
        return True
