"""Whether our webhook would take a replacement now. It fails open, so nothing else would tell."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from lambdag.kube import rbac
from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import stand_ins
from lambdag.model.pods.opt_in import OPT_IN_KEY
from lambdag.operator.admission import mutation
from lambdag.operator.options import Options

_CONNECT_SECONDS = 2


@dataclass
class WebhookCheck:
    """Asks the API server, which also shows a firewall, a bad certificate or no registration."""

    api: Api
    options: Options
    takes_pods: Callable[[], bool]

    async def is_serving(self) -> bool:
        options, webhook = self.options, self.options.webhook
        if webhook is None or not self.takes_pods():
            return False
        labels = {OPT_IN_KEY: webhook.opt_in_values[0]}
        namespace = options.hold_namespace
        writer = stand_ins.StandInWriter(self.api, namespace, options.hold_security)
        try:
            # It takes no pod in kube-system.
            if namespace != "kube-system" and await rbac.may_hold(self.api, namespace):
                admitted = await writer.scheduler_after_admission(mutation.PROBE_NAME, labels)
                return admitted in options.config.scheduler_names
        except ApiError as error:
            if error.transient:
                return False
        # With no pod to try it on, we know only that our own server listens.
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                _, connection = await asyncio.open_connection(*webhook.listen)
        except OSError:
            return False
        connection.close()
        return True
