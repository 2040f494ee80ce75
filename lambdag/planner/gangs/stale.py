"""Frees the room of a gang that is partly bound and cannot be completed."""

import math

from lambdag.cluster.state import Cluster
from lambdag.model.api import wire
from lambdag.model.gangs.spec import INVALID_GANG, GangId, GangNotReady, GangSpec
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.queue.queue import SubQueue

_SECONDS_BETWEEN_LAST_LOOKS = 1.0


class StaleGangEviction:
    """Times the gangs that are below their minimum while a member waits, and then evicts them."""

    def __init__(self, cluster: Cluster, cache: AssumeCache) -> None:
        self._cluster = cluster
        self._cache = cache
        self._deadlines: dict[GangId, float] = {}

    def next_deadline(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    def note(self, gang: GangId, now: float) -> None:
        """Start or stop the gang's clock, since its members or its spec may have changed."""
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
        """Whether it is short, and no member is assumed, about to be tried, or having room made."""
        cache = self._cache
        if any(pod.uid in cache.assumed for pod in self._cluster.gangs[gang].placed()):
            return False
        for queued in cache.queue.members(gang):
            is_invalid = queued.announced and queued.announced.reason == INVALID_GANG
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
        record, cache, settings = self._cluster.gangs[gang], self._cache, self._cluster.config.gangs
        if settings.release_after_seconds is None or not self._bound_by_us(gang):
            return None
        placed = record.placed()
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
            spec = record.spec(bound + unbound)
        except GangNotReady:
            return None
        return spec if spec.lack(bound + record.succeeded()) else None

    def _bound_by_us(self, gang: GangId) -> list[Pod]:
        names, assumed = self._cluster.config.scheduler_names, self._cache.assumed
        members = self._cluster.gangs[gang].placed()
        return [pod for pod in members if pod.scheduler_name in names and pod.uid not in assumed]
