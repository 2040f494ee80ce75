"""Keeps the webhook's certificate in a Secret that the replicas share, and trusted by the server.

Every replica does this. Each write carries a version, so of two that race, one adopts the other's.
"""

import asyncio
import base64
import urllib.parse
from http import HTTPStatus
from pathlib import Path

import structlog

from lambdag.kube import clock
from lambdag.kube.client import credentials
from lambdag.kube.client.api import Api, ApiError, Backoff, decode_reply, open_api
from lambdag.model.api.wire import Json
from lambdag.operator.admission import certificates

log = structlog.get_logger()
CERTIFICATE, KEY = "tls.crt", "tls.key"
_PREVIOUS = "previous.crt"  # Still trusted, since the other replicas serve it a little longer.
_EVERY_SECONDS = 10
_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


class CertificateKeeper:
    """Renews the certificate, keeps the `caBundle` current, and writes the pair to a file."""

    def __init__(
        self, target: credentials.KubeConfig, namespace: str, name: str, pair: Path
    ) -> None:
        self._target = target
        self._secret = f"/api/v1/namespaces/{namespace}/secrets/{name}"
        self._configuration = f"{_CONFIGURATIONS}/{name}"
        self._file = pair
        self._served: certificates.Pair | None = None
        self.has_written = asyncio.Event()
        self.last_error = ""

    async def run(self) -> None:
        """Checks them periodically until cancelled."""
        backoff = Backoff(0.2, _EVERY_SECONDS)
        async with open_api(self._target) as api:
            while True:
                try:
                    await self._keep(api)
                except ApiError as error:
                    if error.status != HTTPStatus.CONFLICT and str(error) != self.last_error:
                        log.warning("cannot keep the webhook's certificate", error=error)
                    self.last_error = str(error)
                    await backoff.wait(error)
                else:
                    backoff, self.last_error = Backoff(0.2, _EVERY_SECONDS), ""
                    await asyncio.sleep(_EVERY_SECONDS)

    async def _keep(self, api: Api) -> None:
        # Read first, so that a bundle made from an outdated Secret meets a conflict.
        configuration = decode_reply(await api.request("GET", self._configuration), Json)
        webhooks = configuration.get("webhooks") or []
        if not (hosts := {_host_of(each["clientConfig"]) for each in webhooks}):
            raise ApiError(f"{self._configuration} has no webhooks")
        pair, previous = await self._current_pair(api, hosts)
        bundle = _encoded(pair.certificate + previous)
        if any(each["clientConfig"].get("caBundle") != bundle for each in webhooks):
            trust = [{"name": w["name"], "clientConfig": {"caBundle": bundle}} for w in webhooks]
            patch = {"metadata": _version_of(configuration), "webhooks": trust}
            await api.request("PATCH", self._configuration, patch)
        if pair != self._served:
            draft = self._file.with_suffix(".new")
            draft.write_bytes(pair.key + b"\n" + pair.certificate)
            draft.replace(self._file)
            self._served = pair
            self.has_written.set()

    async def _current_pair(self, api: Api, hosts: set[str]) -> tuple[certificates.Pair, bytes]:
        secret = decode_reply(await api.request("GET", self._secret), Json)
        stored = {name: base64.b64decode(text) for name, text in (secret.get("data") or {}).items()}
        pair = certificates.Pair(stored.get(CERTIFICATE, b""), stored.get(KEY, b""))
        if certificates.will_do(pair, hosts, now := clock.now()):
            return pair, stored.get(_PREVIOUS, b"")
        previous = pair.certificate if certificates.is_certificate(pair.certificate) else b""
        pair = certificates.make(hosts, now)
        data = {CERTIFICATE: pair.certificate, KEY: pair.key, _PREVIOUS: previous}
        encoded = {name: _encoded(each) or None for name, each in data.items()}
        await api.request("PATCH", self._secret, {"metadata": _version_of(secret), "data": encoded})
        log.info("made a certificate for the webhook", hosts=sorted(hosts))
        return pair, previous


def _host_of(client: Json) -> str:
    if service := client.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return str(urllib.parse.urlsplit(client["url"]).hostname)


def _version_of(found: Json) -> Json:
    return {"resourceVersion": found["metadata"]["resourceVersion"]}


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
