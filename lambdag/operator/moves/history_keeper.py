"""Keeps the history of moves in the journal, so that the budgets outlast a leader."""

from collections.abc import Callable

import msgspec
import structlog

from lambdag.kube import journal
from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import event_writes
from lambdag.model.errors import BadInput
from lambdag.model.moves.history import MoveHistory
from lambdag.planner import actions, events

log = structlog.get_logger()


class HistoryKeeper:
    """The leader reads the history once. From then on the planner's is the one that counts."""

    def __init__(
        self,
        api: Api,
        address: journal.Address,
        report: Callable[[events.Event], None],
        record: Callable[[event_writes.Event], None],
    ) -> None:
        self._api = api
        self._address = address
        self._report = report
        self._record = record
        self._has_read = False
        self._last_error: str | None = None

    async def read(self) -> None:
        if self._has_read:
            return
        found, self._has_read = await journal.read(self._api, self._address), True
        try:
            if found is not None and (data := found.unpacked(journal.HISTORY)):
                self._report(events.HistoryRead(msgspec.json.decode(data, type=MoveHistory)))
        except (BadInput, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            log.warning("cannot read the history of moves, so the budgets start anew", error=error)

    async def write(self, write: actions.WriteHistory) -> None:
        address, uids = self._address, list[str]()
        packed = journal.packed(msgspec.json.encode(write.history))

        def decide(found: journal.Journal) -> journal.Changes:
            uids.append(found.uid)
            return {journal.HISTORY: packed}

        try:
            is_stored = await journal.update(self._api, address, decide)
            error = None if is_stored else f"ConfigMap {address} is missing"
        except ApiError as refusal:
            error = str(refusal)
        if error not in (None, self._last_error):
            log.warning("cannot store the history of moves, so automatic moves wait", error=error)
        self._last_error = error
        if error is None and write.warning:
            log.error("automatic moves are off", message=write.warning)
            subject = {"namespace": address.namespace, "name": address.name, "uid": uids[-1]}
            name, reason = address.scheduler_name, "AutomaticMovesOff"
            self._record(
                event_writes.plan_event(subject, name, reason, write.warning, is_fault=True)
            )
        self._report(events.HistoryWritten(write, error))
