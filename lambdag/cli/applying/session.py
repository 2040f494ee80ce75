"""What `lambdag apply` does with a plan, and with each of its flags."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

from lambdag.cli import progress, terminal
from lambdag.cli.applying.finding import NotEnabled, find_journal
from lambdag.cli.applying.following import Follower
from lambdag.cli.reports.apply_report import Narrator, Outcome
from lambdag.config.config import Config
from lambdag.kube import journal
from lambdag.kube.client import credentials
from lambdag.kube.client.api import Api, open_api
from lambdag.kube.watch import kinds, listing
from lambdag.kube.writes import move_writes
from lambdag.model.errors import BadInput, LambdagError
from lambdag.model.moves.plan import MovePlan
from lambdag.operator.moves import stored_plan


@dataclass
class Session:
    """One run of the command against a cluster."""

    target: credentials.KubeConfig
    namespace: str | None
    scheduler_name: str | None
    timeout: float

    async def apply(self, plan: MovePlan, packed: bytes) -> Outcome:
        async with self._connected() as (api, address):
            with self._follower(api, address, plan) as follower:
                _cancel_on_interrupt(follower)
                await follower.offer(packed)
                return Outcome(plan, await follower.follow())

    async def follow(self, *, cancels: bool) -> Outcome | None:
        """None if there is no plan to show, or none to cancel."""
        async with self._connected() as (api, address):
            return await self._follow(api, address, cancels=cancels)

    async def sweep(self) -> list[str]:
        """Cancels the plan if it can, and lifts the move taints. Returns their nodes."""
        name = self.scheduler_name or Config().scheduler_name
        async with open_api(self.target, is_patient=True) as api:
            with contextlib.suppress(NotEnabled):
                address = await self._find(api)
                name = address.scheduler_name
                try:
                    await self._follow(api, address, cancels=True)
                except LambdagError as error:  # Sweeping is for when no leader is left.
                    terminal.say(f"Going on, though {error}")
            nodes, _ = await listing.list_all(api, kinds.NODES)
            names = move_writes.with_move_taint(nodes, name)
            await move_writes.lift_move_taints(api, names)
        return names

    async def _follow(self, api: Api, address: journal.Address, *, cancels: bool) -> Outcome | None:
        found = await journal.read(api, address)
        if found is None or not found.plan_id:
            return None
        plan = None
        with contextlib.suppress(BadInput):  # The leader's answer says what is wrong with it.
            if cancels and found.is_free:
                return None
            plan = stored_plan.unpack(found)
        with self._follower(api, address, plan) as follower:
            follower.plan_id = found.plan_id
            if cancels:
                follower.cancel()
            return Outcome(plan, await follower.follow())

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[tuple[Api, journal.Address]]:
        async with open_api(self.target, is_patient=True) as api:
            yield api, await self._find(api)

    async def _find(self, api: Api) -> journal.Address:
        own = credentials.own_namespace(self.target)
        return await find_journal(api, self.namespace, self.scheduler_name, own)

    @contextlib.contextmanager
    def _follower(
        self, api: Api, address: journal.Address, plan: MovePlan | None
    ) -> Iterator[Follower]:
        with progress.shown() as report:
            yield Follower(api, address, self.timeout, Narrator(plan, report).show)


def _cancel_on_interrupt(follower: Follower) -> None:
    loop = asyncio.get_running_loop()

    def cancel() -> None:
        terminal.say("Cancelling. Press Ctrl-C again to leave before all is released.")
        follower.cancel()
        loop.remove_signal_handler(signal.SIGINT)

    loop.add_signal_handler(signal.SIGINT, cancel)
