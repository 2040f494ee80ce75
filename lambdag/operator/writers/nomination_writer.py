"""Nominates assumed pods for their nodes, before the writes to their claims."""

import asyncio
from collections.abc import Callable
from functools import partial

import structlog

from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import event_writes, writes
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.operator.writers.assumed_status import AssumedStatus
from lambdag.planner import actions, events

log = structlog.get_logger()


class NominationWriter:
    """Carries out `Nominate`."""

    def __init__(
        self,
        api: Api,
        status: AssumedStatus,
        report: Callable[[events.Event], None],
        record: Callable[[event_writes.Event], None],
    ) -> None:
        self._api = api
        self._status = status
        self._report = report
        self._record = record
        self._writing: dict[str, asyncio.Event] = {}  # By the pod's uid.

    async def nominate(self, nominate: actions.Nominate) -> None:
        """A nomination only informs others, so the pod goes on even if it cannot be written."""
        pod, message = nominate.pod, nominate.message
        ended = self._writing[pod.uid] = asyncio.Event()
        try:
            if await self._status.write(nominate, partial(self._send, nominate)) and message:
                log.info("waiting for devices", pod=pod.key, node=nominate.node_name)
                self._record(event_writes.devices_pending_event(pod, message))
        except ApiError as error:
            log.warning("cannot write a pod's nomination", pod=pod.key, error=error)
        if self._writing.get(pod.uid) is ended:
            del self._writing[pod.uid]
        ended.set()
        self._report(events.NominationWritten(nominate))

    async def until_written(self, pod: Pod) -> None:
        """For the pod's later jobs, which start after its nomination has."""
        if (ended := self._writing.get(pod.uid)) is not None:
            await ended.wait()

    async def _send(self, nominate: actions.Nominate, pod: Pod) -> Pod:
        node_name, message = nominate.node_name, nominate.message
        if not message:
            return await writes.patch_status(self._api, pod, {"nominatedNodeName": node_name})
        status = SchedulingFailure(actions.WAITING_FOR_DEVICES, message, node_name)
        return await writes.set_failure(self._api, pod, status)
