"""Writes the PodScheduled condition of pods that stay pending."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus

import structlog

from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import writes
from lambdag.operator.writers.turns import FairQueue, FairSlots, Tenants, flow_of
from lambdag.planner import actions, events

log = structlog.get_logger()
_WRITERS = 8


class ConditionWriter:
    """A queue of conditions to write, which keeps only the latest for each pod."""

    def __init__(self, api: Api, tenants: Tenants, report: Callable[[events.Event], None]) -> None:
        self._api = api
        self._report = report
        self._wanted: dict[str, actions.MarkUnschedulable] = {}
        self._slots = FairSlots(_WRITERS, tenants)
        self._uids = FairQueue[str]()

    def submit(self, mark: actions.MarkUnschedulable) -> None:
        uid = mark.pod.uid
        if not mark.changes_condition:
            self.cancel(uid)
            return
        if uid not in self._wanted:
            self._uids.put_nowait((flow_of(mark.pod), uid))
        self._wanted[uid] = mark

    def cancel(self, uid: str) -> None:
        self._wanted.pop(uid, None)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(_WRITERS)))

    async def _work(self) -> None:
        while True:
            flow, uid = await self._uids.get()
            async with self._slots.one_for(flow):
                if (mark := self._wanted.pop(uid, None)) is not None:
                    await self._write(mark)

    async def _write(self, mark: actions.MarkUnschedulable) -> None:
        pod = mark.pod
        try:
            updated = await writes.set_failure(self._api, pod, mark.failure)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                self._report(events.PendingPodGone(pod.uid))
                return
            pod_changed = error.status == HTTPStatus.CONFLICT
            if not pod_changed:
                log.warning("cannot write a pod's condition", pod=pod.key, error=error)
            self._report(events.ConditionNotWritten(pod.uid, pod_changed))
            await asyncio.sleep(error.retry_after)
        else:
            self._report(events.PendingPodSeen(updated))
