"""Serves admission through kopf, apart from the watch on pods so that it outlives its faults."""

import asyncio
import socket
import ssl
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kopf
import structlog

from lambdag.config.config import Config
from lambdag.kube.client import credentials
from lambdag.kube.watch import kinds
from lambdag.model.errors import BadInput, LambdagError
from lambdag.model.gangs.native import NativeGroup
from lambdag.model.pods.opt_in import OPT_IN_KEY
from lambdag.model.pods.pod import Pod
from lambdag.model.values.text import one_line
from lambdag.operator import embedded_kopf
from lambdag.operator.admission import mutation
from lambdag.operator.admission.keeper import CERTIFICATE, KEY, CertificateKeeper
from lambdag.operator.options import WebhookOptions
from lambdag.operator.status.metrics import Metrics

log = structlog.get_logger()
_SECONDS_BETWEEN_LOOKS_AT_THE_FILES = 2
_WAITS_FOR_A_NAMESPACE = (0.02, 0.08, 0.2)


def check(options: WebhookOptions) -> None:
    """Fails on a bad certificate or port, which kopf would only log, over and over."""
    if (folder := options.certificates) is not None:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(folder / CERTIFICATE, folder / KEY, password="")
        except OSError as error:
            cause = "not a matching pair" if isinstance(error, ssl.SSLError) else error.strerror
            raise BadInput(f"{folder}: expected {CERTIFICATE} and {KEY} in PEM: {cause}") from None
    try:
        family = socket.AF_INET6 if ":" in options.listen.host else socket.AF_INET
        socket.create_server(options.listen, family=family, reuse_port=True).close()
    except OSError as error:
        raise LambdagError(f"cannot listen on {options.listen}: {error.strerror}") from None


@dataclass(frozen=True)
class Webhook:
    """The mutating webhook. Its callbacks are called on kopf's thread."""

    options: WebhookOptions
    config: Callable[[], Config]
    metrics: Metrics
    is_healthy: Callable[[], bool]
    labels_of_namespace: Callable[[str], Mapping[str, str]]
    group_of: Callable[[Pod], NativeGroup | None]

    async def run(self, target: credentials.KubeConfig, namespace: str) -> None:
        """Serves until cancelled."""
        if (given := self.options.certificates) is not None:
            return await self._serve(target, given / CERTIFICATE, given / KEY)
        with _temporary_folder() as folder:
            # One file, so that kopf never reads a key without its certificate.
            pair = Path(folder) / "pair.pem"
            keeper = CertificateKeeper(target, namespace, self.options.object_name, pair)
            self.metrics.certificate_fails.set_function(lambda: bool(keeper.last_error))
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(keeper.run())
                await keeper.has_written.wait()
                return await self._serve(target, pair, pair)

    async def _serve(self, target: credentials.KubeConfig, certificate: Path, key: Path) -> None:
        def set_up(registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings) -> None:
            for path, review in (("schedule", self._take), ("strict", self._make_strict)):
                kopf.on.mutate("", "v1", "pods", id=path, registry=registry)(self._handler(review))
            settings.admission.server = kopf.WebhookServer(
                addr=self.options.listen.host,
                port=self.options.listen.port,
                certfile=certificate,
                pkeyfile=key,
                file_check_interval=_SECONDS_BETWEEN_LOOKS_AT_THE_FILES,
            )

        await embedded_kopf.run(target, set_up)

    def _handler(self, review: Callable[..., Awaitable[str]]) -> Callable[..., Any]:
        async def admit(**call: Any) -> None:
            try:
                result = await review(**call)
            except Exception as error:  # kopf would deny the pod, whatever the failure policy.
                log.warning("cannot review a new pod; it is left alone", error=one_line(error))
                result = "error"
            if call.get("name") != mutation.PROBE_NAME:
                self.metrics.admissions.labels(result).inc()

        return admit

    async def _make_strict(
        self, body: kopf.Body, patch: kopf.Patch, operation: str, **_: Any
    ) -> str:
        """It does not ask whether we are healthy: the standby acts just when we are not."""
        pod, config = kinds.read_pod(dict(body)), self.config()
        if operation != "CREATE" or not mutation.needs_strict_name(pod, self.group_of(pod), config):
            return "exempt"
        patch.spec["schedulerName"] = config.strict_name
        return "strict"

    async def _take(
        self, body: kopf.Body, patch: kopf.Patch, operation: str, warnings: list[str], **_: Any
    ) -> str:
        pod, config = kinds.read_pod(dict(body)), self.config()
        if operation != "CREATE" or mutation.is_exempt(pod, config):
            return "exempt"
        if not self.is_healthy():
            return "unhealthy"
        if not await self._opts_in(pod):
            return "exempt"
        group = self.group_of(pod)
        if (why := mutation.why_unplaceable(pod, group)) is not None:
            warnings.append(f"not handed to {config.scheduler_name}: {why}")
            return "unsupported"
        patch.spec.update(mutation.mutate(pod, group, dict(body.spec), config))
        return "taken"

    async def _opts_in(self, pod: Pod) -> bool:
        values = self.options.opt_in_values
        if (own := pod.labels.get(OPT_IN_KEY)) is not None:
            return own in values
        # A namespace can be so new that the API server knows its label, and our informer does not.
        for seconds in (0, *_WAITS_FOR_A_NAMESPACE):
            await asyncio.sleep(seconds)
            if self.labels_of_namespace(pod.namespace).get(OPT_IN_KEY) in values:
                return True
        return False


def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="lambdag-")
    except OSError as error:
        raise LambdagError(f"the webhook needs a writable TMPDIR: {one_line(error)}") from None
