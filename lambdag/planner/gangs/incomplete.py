"""A gang that cannot be tried yet, as far as one more member's arrival must know of it."""

import math
from dataclasses import dataclass, field

from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import WAITING_FOR_GANG, GangId, GangNotReady
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner.queue.queue import FIRST_BACKOFF, Queue, QueuedPod, SubQueue


@dataclass(eq=False)
class Incomplete:
    """What the last look at all members found, kept so that an arrival costs no such look."""

    status: SchedulingFailure | None = None  # What all were told, but for `untold`.
    untold: dict[str, QueuedPod] = field(default_factory=dict)
    last_arrival: float = -math.inf
    # One member for each distinct thing that members say of the gang. They give its spec.
    _samples: dict[object, Pod] = field(default_factory=dict)
    _timer: QueuedPod | None = None  # Its backoff ends when the others are to be told.

    @property
    def samples(self) -> list[Pod]:
        return list(self._samples.values())

    def add_sample(self, pod: Pod) -> None:
        if (member := pod.member) is not None:
            said = (
                member.size,
                member.topology,
                member.problem,
                member.owner_problem,
                member.conflict,
            )
            self._samples.setdefault(said, pod)

    def why_still(
        self, cluster: Cluster, queue: Queue, gang_id: GangId, head: QueuedPod
    ) -> GangNotReady | None:
        """Why the gang cannot be tried for this member. None if it takes all members to tell."""
        gang = cluster.gangs[gang_id]
        for each in (head, queue.entries[next(reversed(gang.waiting_uids))]):
            if not each.pod.gates:
                self.add_sample(each.pod)
                self.last_arrival = max(self.last_arrival, each.queued_at)
        samples = self.samples
        for pod in samples:
            current = queue.entries.get(pod.uid) or cluster.placements.get(pod.uid)
            if current is None or current.pod.member != pod.member or current.pod.terminating:
                return None
        try:
            spec = gang.spec(samples)
        except GangNotReady as not_ready:
            return not_ready
        placed = len(gang.bound_uids) + len(gang.assumed_uids)
        if queue.ungated_count(gang.id) + placed + gang.succeeded_count >= spec.minimum:
            return None
        return GangNotReady.waiting(gang.id, spec.lack(()) or "")

    def keeps_quiet(self, not_ready: GangNotReady, now: float) -> bool:
        """While members are arriving, a write to each would only slow their Bindings."""
        return not_ready.reason == WAITING_FOR_GANG and now < self.last_arrival + FIRST_BACKOFF

    def wait_untold(self, queue: Queue, queued: QueuedPod, now: float) -> None:
        """Put an active member aside without a word, until members have stopped arriving."""
        self.untold[queued.pod.uid] = queued
        if self._timer is None or self._timer.sub_queue is not SubQueue.BACKOFF:
            self._timer = queued
            queue.retry_later(queued, self.last_arrival)
        else:
            queued.attempted_at = now
            queue.park(queued)
