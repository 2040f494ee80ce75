"""The parts of the process that outlast a term as leader, around the one that does not."""

import asyncio
import gc
from collections.abc import Coroutine, Iterator, Mapping

import structlog

from lambdag.config.config import Config
from lambdag.kube import lease
from lambdag.kube.client.api import Api
from lambdag.model import catalog
from lambdag.model.gangs.native import NativeGroup
from lambdag.model.pods.pod import Pod
from lambdag.operator import heap
from lambdag.operator.admission.webhook import Webhook
from lambdag.operator.dry_run import DryRun
from lambdag.operator.election.elector import LeaderElector
from lambdag.operator.election.timing import Timing
from lambdag.operator.loop import Operator
from lambdag.operator.moves.webhook_check import WebhookCheck
from lambdag.operator.options import Options
from lambdag.operator.reloader import Reloader
from lambdag.operator.status.health import Health
from lambdag.operator.status.metrics import Metrics
from lambdag.operator.watch.standby import StandbyWatch

log = structlog.get_logger()


class Replica:
    """The election, the webhook and the config reloader, with a new `Operator` for each term."""

    def __init__(self, api: Api, options: Options) -> None:
        self._api = api
        self._options = options
        self._config = config = options.config
        self._stop = asyncio.Event()
        timing = Timing(options.lease_seconds)
        self.health = Health(timing.patience, self._not_ready_because, self._still_starting_because)
        self.metrics = Metrics(config.scheduler_name, lambda: self._worker.synced.scheduler)
        self._standby = StandbyWatch(options.namespace, config.scheduler_name)
        self.metrics.standby_ready.set_function(self._standby.ready_count)
        self.metrics.standby_lag.set_function(self._standby.releases_behind)
        self._elector = None
        if options.leader_elect:
            address = lease.Address(options.namespace, config.scheduler_name)
            self._elector = LeaderElector(options.target, address, timing, self.health)
            self.metrics.standby_leads.set_function(self._elector.standby_leads)
        self._electing: asyncio.Task[None] | None = None
        self._worker = self._new_worker()
        self.metrics.leads.set_function(lambda: api.may_write())
        self.metrics.is_fit.set_function(self.health.is_fit)

    def stop(self) -> None:
        if not self._stop.is_set():
            log.info("stopping")
        self._stop.set()

    async def run(self) -> None:
        """Runs until `stop`. A fault in any part ends the process: a restart loses nothing."""
        async with asyncio.TaskGroup() as tasks:
            helpers = list(map(tasks.create_task, self._helpers()))
            if self._elector is not None:
                self._electing = tasks.create_task(self._elector.run())
            await self._work()
            while not self._stop.is_set():
                self._worker = self._new_worker()
                gc.collect()  # The old state is all cycles, and as large as the new one will be.
                await self._work()
            for task in filter(None, (*helpers, self._electing)):
                task.cancel()

    async def _work(self) -> None:
        if isinstance(self._worker, DryRun):
            await self._worker.run(self._stop)
        else:
            await self._worker.run(self._stop, self._step_down)

    def _new_worker(self) -> Operator | DryRun:
        api, options, reporting = self._api, self._options, (self.health, self.metrics)
        if options.dry_run:
            api.may_write = lambda: False
            return DryRun(api, self._config, options.shadowed, *reporting)
        webhook = WebhookCheck(api, options, self._takes_pods)
        return Operator(
            api, options, self._config, self._elector, webhook, self._standby, *reporting
        )

    def _helpers(self) -> Iterator[Coroutine[None, None, None]]:
        options = self._options
        yield heap.keep_trimmed()
        if options.config_path is not None:
            yield Reloader(options.config_path, self._config, self.metrics, self._reconfigure).run()
        if options.webhook is not None:
            webhook = Webhook(
                options.webhook,
                lambda: self._config,
                self.metrics,
                self._takes_pods,
                self._labels_of,
                self._group_of,
            )
            yield webhook.run(options.target, options.namespace)

    async def _step_down(self, writes_have_ended: bool) -> None:
        if self._elector is not None and self._electing is not None:
            self._elector.releases_at_end = writes_have_ended
            self._electing.cancel()
            await asyncio.wait([self._electing])

    def _not_ready_because(self) -> str | None:
        return "stopping" if self._stop.is_set() else self._worker.synced.not_ready_because()

    def _still_starting_because(self) -> str | None:
        return self._worker.synced.still_starting_because()

    def _takes_pods(self) -> bool:
        return self.health.is_fit() and (not self._elector or self._elector.is_ours_or_free())

    def _labels_of(self, namespace: str) -> Mapping[str, str]:
        namespaces = self._worker.synced.scheduler.cluster.objects.of(catalog.NAMESPACES)
        return namespaces.get(namespace, {})

    def _group_of(self, pod: Pod) -> NativeGroup | None:
        return self._worker.synced.scheduler.cluster.native_groups.find_for_new(pod)

    def _reconfigure(self, config: Config) -> None:
        self._config = config
        self._worker.reconfigure(config)
