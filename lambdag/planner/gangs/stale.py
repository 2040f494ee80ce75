"""Frees the room of a gang that is partly bound and cannot be completed."""

import math

from lambdag.cluster.state import Cluster
from lambdag.model.api import wire
from lambdag.model.pods.membership import GangId
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.gangs.spec import GangNotReady, GangSpec, spec_of
from lambdag.planner.queue.queue import SubQueue

_SECONDS_BETWEEN_LAST_LOOKS = 1.0


class StaleGangEviction:
    """Only a gang with a member that waits is short: one that is winding down is left alone."""

    def __init__(self, cluster: Cluster, cache: AssumeCache) -> None:
        self._cluster = cluster
        self._cache = cache
        self._deadlines: dict[GangId, float] = {}

    def next_deadline(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    def note(self, gang: GangId, now: float) -> None:
        """Its members or its terms may have changed."""
        if (spec := self._if_short(gang)) is None:
            self._deadlines.pop(gang, None)
        else:
            self._deadlines.setdefault(gang, now + self._timeout(spec))

    def take_due(self, now: float) -> list[actions.Action]:
        planned: list[actions.Action] = []
        for gang in [gang for gang, deadline in self._deadlines.items() if deadline <= now]:
            if (spec := self._if_short(gang)) is None:
                del self._deadlines[gang]
            elif not self.is_stuck(gang):
                self._deadlines[gang] = now + _SECONDS_BETWEEN_LAST_LOOKS
            else:
                timeout = self._timeout(spec)
                self._deadlines[gang] = now + timeout  # In case the deletions fail.
                why = f"Gang {gang} stayed below its minimum for {timeout:g} s."
                planned.append(actions.EvictStaleGang(gang, tuple(self._bound_by_us(gang)), why))
        return planned

    def is_stuck(self, gang: GangId) -> bool:
        """Short, with no member that is booked, is about to be tried, or is having room made."""
        cache = self._cache
        if any(pod.uid in cache.assumed for pod, _ in self._cluster.gangs.placed(gang)):
            return False
        for queued in cache.queue.members(gang):
            is_invalid = queued.announced and queued.announced.reason == actions.INVALID_GANG
            if (
                is_invalid
                or queued.sub_queue is SubQueue.ACTIVE
                or cache.nominator.awaits_room(queued.pod.uid)
            ):
                return False
        return self._if_short(gang) is not None

    def _timeout(self, spec: GangSpec) -> float:
        return spec.timeout or self._cluster.config.gangs.release_after_seconds or math.inf

    def _if_short(self, gang: GangId) -> GangSpec | None:
        cluster, cache, settings = self._cluster, self._cache, self._cluster.config.gangs
        if settings.release_after_seconds is None or not self._bound_by_us(gang):
            return None
        placed = [pod for pod, _ in cluster.gangs.placed(gang)]
        bound = [pod for pod in placed if pod.uid not in cache.assumed]
        unbound = [pod for pod in placed if pod.uid in cache.assumed]
        unbound += [queued.pod for queued in cache.queue.ungated_members(gang)]
        if not settings.release_started:
            # A pod made since the last binding is a replacement or an addition, to a gang that ran.
            last_binding = max(pod.bound_at or wire.NOT_YET for pod in bound)
            unbound = [pod for pod in unbound if pod.created <= last_binding]
        if not unbound:
            return None
        try:
            spec = spec_of(cluster, gang, bound + unbound)
        except GangNotReady:
            return None
        return spec if spec.lack(bound + cluster.gangs.succeeded(gang)) else None

    def _bound_by_us(self, gang: GangId) -> list[Pod]:
        names, bookings = self._cluster.config.scheduler_names, self._cache.assumed
        members = (pod for pod, _ in self._cluster.gangs.placed(gang))
        return [pod for pod in members if pod.scheduler_name in names and pod.uid not in bookings]
