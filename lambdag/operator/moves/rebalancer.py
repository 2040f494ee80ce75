"""Turns moves on when the leader has the rights, and follows the journal while it has them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NoReturn

import structlog

from lambdag.kube import journal, rbac
from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.watch import kinds, listing
from lambdag.kube.watch.informer import Informer
from lambdag.kube.writes import event_writes
from lambdag.operator import waiting
from lambdag.operator.moves.history_keeper import HistoryKeeper
from lambdag.operator.moves.offers import Offer
from lambdag.operator.moves.plan_keeper import PlanKeeper
from lambdag.operator.moves.webhook_check import WebhookCheck
from lambdag.operator.status.move_metrics import MoveMetrics
from lambdag.planner import actions, events, queries
from lambdag.planner.scheduler import Scheduler

log = structlog.get_logger()
_BUSY_SECONDS = 1.0
_IDLE_SECONDS = 10.0
_REMEDY = "set the chart's rebalance.enabled, or apply manifests/optional/rebalance.yaml"


class Rebalancer:
    """One term's part in rebalancing. Rights can be granted and taken away while it runs."""

    def __init__(
        self,
        api: Api,
        address: journal.Address,
        scheduler: Scheduler,
        metrics: MoveMetrics,
        webhook: WebhookCheck,
        until_open: Callable[[], Awaitable[None]],
        report: Callable[[events.Event], None],
        record: Callable[[event_writes.Event], None],
    ) -> None:
        self._api = api
        self._address = address
        self._scheduler = scheduler
        self._webhook = webhook
        self._until_open = until_open
        self._report = report
        self._keeper = PlanKeeper(api, address, metrics, report, record)
        self._history = HistoryKeeper(api, address, report, record)
        self._offer: Offer | None = None  # None without the rights to the journal.
        self._changed = asyncio.Event()
        self._cluster_uid: str | None = None  # None until moves have been allowed.
        self._lacks = self._logged_lack = self._last_error = ""
        metrics.show(None)
        metrics.automatic_is_off.set_function(self._automatic_is_off)

    @property
    def has_allowed_moves(self) -> bool:
        return self._cluster_uid is not None

    async def start(self) -> None:
        """Comes before the first cycle, so that a plan that is resumed keeps its room."""
        await self._patiently(self._look_for_rights)

    async def run(self) -> NoReturn:
        while True:
            if self._offer is not None:
                await self._follow_journal(self._offer)
            await asyncio.sleep(_BUSY_SECONDS if self._last_error else _IDLE_SECONDS)
            await self.start()

    async def write_progress(self, write: actions.WriteProgress) -> None:
        await self._until_open()
        await self._keeper.write_progress(write)
        if write.is_new or write.progress.has_ended:
            self._changed.set()

    async def write_history(self, write: actions.WriteHistory) -> None:
        await self._until_open()
        await self._history.write(write)

    async def check_webhook(self) -> None:
        """Tells the planner whether the webhook is serving, and the time."""
        if self._cluster_uid is not None:
            is_serving = await self._webhook.is_serving()
            self._report(events.MovesAllowed(time.time(), self._cluster_uid, is_serving))

    async def _follow_journal(self, offer: Offer) -> None:
        """Returns when the rights to it are gone."""

        def see(found: journal.Journal | None, *, is_listed: bool = False) -> None:
            if offer.see(found, time.monotonic(), is_listed=is_listed):
                self._changed.set()

        async def review() -> None:
            if self._lacks or self._last_error or not offer.has_journal:
                await self._look_for_rights()
            if self._offer is not None:
                await self._keeper.review(offer, self._prepare_for_plan)
                if self._keeper.running_id or self._scheduler.cluster.config.rebalance.automatic:
                    await self.check_webhook()

        informer = Informer(
            self._api,
            self._address.kind,
            on_list=lambda found, _: see(found[0] if found else None, is_listed=True),
            on_change=see,
            on_delete=lambda _: see(None),
        )
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(informer.run())
            while self._offer is not None:
                self._changed.clear()
                await self._patiently(review)
                is_busy = self._keeper.is_busy or self._last_error
                await waiting.pause(self._changed, _BUSY_SECONDS if is_busy else _IDLE_SECONDS)
            watching.cancel()

    async def _look_for_rights(self) -> None:
        api, address = self._api, self._address
        # Without the rights, as by default, this is the only request.
        if not await rbac.has_all(api, rbac.to_keep_journal(address.namespace, address.name)):
            self._offer = None
            self._keeper.cancel_running_plan()
            self._note_lack(f"the rights to evict pods, taint nodes and use ConfigMap {address}")
            return
        found = await journal.read(api, address)
        if found is None and await rbac.has_all(api, [rbac.to_make_journal(address.namespace)]):
            await journal.create(api, address)
            found = await journal.read(api, address)
        self._offer = self._offer or Offer(found, time.monotonic())
        lacks = await self._missing_rights()
        self._note_lack(lacks or ("" if found else f"ConfigMap {address}"))
        if not (lacks or self.has_allowed_moves):
            await self._history.read()
            await self._keeper.resume()
            await self._allow_moves()

    async def _prepare_for_plan(self) -> str:
        """Returns why no plan can be carried out, if there is a reason."""
        self._note_lack(await self._missing_rights())
        if self._lacks:
            return f"the leader lacks {self._lacks}; {_REMEDY}"
        await self._history.read()
        await self._allow_moves()
        return ""

    async def _allow_moves(self) -> None:
        if self._cluster_uid is None:
            uids, _ = await listing.list_all(self._api, kinds.CLUSTER_UID)
            self._cluster_uid = "".join(uids)
        await self.check_webhook()

    async def _missing_rights(self) -> str:
        listed = await rbac.missing(self._api, rbac.MOVE_RIGHTS)
        return listed and f"the right to {listed}"

    def _note_lack(self, lacks: str) -> None:
        self._lacks = lacks
        matters = lacks if self._scheduler.cluster.config.rebalance.automatic else ""
        if matters and matters != self._logged_lack:
            log.error(
                "rebalance.automatic is set, but no pod can move", lacks=lacks, remedy=_REMEDY
            )
        self._logged_lack = matters

    def _automatic_is_off(self) -> bool:
        is_off = self._lacks or queries.automatic_moves_are_off(self._scheduler)
        return bool(self._scheduler.cluster.config.rebalance.automatic and is_off)

    async def _patiently(self, work: Callable[[], Awaitable[None]]) -> None:
        """Scheduling goes on whatever becomes of the journal, so a failure only waits its turn."""
        await self._until_open()
        try:
            await work()
        except ApiError as error:
            # Rights that were taken away are no fault, and the next look finds that out.
            if error.status != HTTPStatus.FORBIDDEN and str(error) != self._last_error:
                level = log.debug if self._offer is None else log.warning
                level("cannot reach the journal", journal=str(self._address), error=error)
            self._last_error = str(error)
        else:
            self._last_error = ""
