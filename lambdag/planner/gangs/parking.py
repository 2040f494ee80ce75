"""Puts the members of a gang aside, and tells each why it waits."""

from collections.abc import Iterable, Iterator, Sequence

from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner import actions
from lambdag.planner.queue.queue import Queue, QueuedPod, SubQueue


def still_waiting(queue: Queue, gang: GangId, members: Iterable[QueuedPod]) -> Iterator[QueuedPod]:
    """Each member that, when its turn comes, has not left during a suspension."""
    return (queued for queued in members if queue.is_ungated_member(queued, gang))


def park(
    queue: Queue,
    queued: QueuedPod,
    status: SchedulingFailure,
    now: float,
    victims: Sequence[Pod] = (),
    *,
    searched: bool = False,
) -> list[actions.Action]:
    is_told = queued.sub_queue is SubQueue.UNSCHEDULABLE and queued.announced == status
    if is_told and not victims and queued.attempted_at < now:
        return []
    queued.attempted_at = now
    queue.park(queued)
    is_news = queued.note_failure(status, now)
    return [actions.MarkUnschedulable(queued.pod, status, is_news, searched, tuple(victims))]
