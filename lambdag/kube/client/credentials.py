"""Finds the cluster and its credentials as kubectl does, and opens an HTTP session with them."""

import logging
import os
import ssl
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config, load_kube_config

from lambdag import __version__
from lambdag.kube.client.fast_http import ConnectionPool
from lambdag.model.errors import BadInput, LambdagError
from lambdag.model.values.text import one_line

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# It logs each error that it also raises.
logging.getLogger("kubernetes_asyncio.config.kube_config").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class KubeConfig:
    """One cluster, fixed at start so that a later `kubectl config use-context` cannot move us."""

    kubeconfigs: tuple[Path, ...] = ()  # None at all means the pod's service account.
    context: str | None = None


@dataclass(frozen=True)
class Connection:
    """The HTTP clients for one server, with one reading of the credentials."""

    server: str
    session: aiohttp.ClientSession
    pool: ConnectionPool | None  # None where only aiohttp knows the way, as through a proxy.

    async def close(self) -> None:
        if self.pool is not None:
            self.pool.close()
        await self.session.close()


def find_target(kubeconfig: Path | None, context: str | None) -> KubeConfig:
    listed = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    named = [kubeconfig] if kubeconfig else listed
    candidates = [path.expanduser() for path in named or [Path("~/.kube/config")]]
    found = tuple(path for path in candidates if path.exists())
    if found:
        return KubeConfig(found, context or _current_context(found))
    if not named and context is None and "KUBERNETES_SERVICE_HOST" in os.environ:
        return KubeConfig()
    looked_in = ", ".join(map(str, candidates))
    raise BadInput(f"no kubeconfig at {looked_in}; name one with --kubeconfig or KUBECONFIG")


def _documents(paths: tuple[Path, ...]) -> Iterator[dict[str, Any]]:
    for path in paths:
        try:
            document = yaml.safe_load(path.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise BadInput(f"{path}: cannot read the kubeconfig: {one_line(error)}") from None
        if isinstance(document, dict):
            yield document


def _current_context(paths: tuple[Path, ...]) -> str:
    """The first file's current context, as in kubectl. The library would take the last one's."""
    for document in _documents(paths):
        if document.get("current-context"):
            return str(document["current-context"])
    raise BadInput(f"{paths[0]}: the kubeconfig has no current-context; name one with --context")


def own_namespace(target: KubeConfig) -> str:
    """The namespace of our pod, else that of the kubeconfig's context."""
    if "KUBERNETES_SERVICE_HOST" in os.environ and _POD_NAMESPACE.exists():
        return _POD_NAMESPACE.read_text().strip()
    return str(_entry(target, "context", target.context).get("namespace") or "default")


def _entry(target: KubeConfig, kind: str, name: str | None) -> dict[str, Any]:
    """A named cluster, user or context. A malformed file has none, and `connect` reports it."""
    for document in _documents(target.kubeconfigs):
        entries = document.get(f"{kind}s")
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, dict) and entry.get("name") == name:
                return found if isinstance(found := entry.get(kind), dict) else {}
    return {}


def _impersonation(target: KubeConfig) -> list[tuple[str, str]]:
    """The headers for `as`. The library ignores it, and would act with the user's own rights."""
    user = _entry(target, "user", _entry(target, "context", target.context).get("user"))
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    return [(name, str(value)) for name, value in headers if value]


async def connect(
    target: KubeConfig, middlewares: Sequence[aiohttp.ClientMiddlewareType] = ()
) -> Connection:
    """Opens a session on the running loop, with credentials that are read afresh."""
    configuration = Configuration()
    files = os.pathsep.join(map(str, target.kubeconfigs))
    try:
        if files:
            await load_kube_config(files, target.context, configuration)
        else:
            load_incluster_config(configuration)
        if not configuration.host or configuration.host == Configuration().host:
            raise ValueError("the cluster has no server")
        return await _open(configuration, _impersonation(target), middlewares)
    except Exception as error:  # The loader raises whatever a malformed file makes it trip over.
        if str(error).startswith("exec:"):
            raise LambdagError(f"the kubeconfig's login plugin failed: {one_line(error)}") from None
        if files:
            raise BadInput(f"{files}: cannot use the kubeconfig: {one_line(error)}") from None
        raise LambdagError(f"cannot use the pod's service account: {one_line(error)}") from None


async def _open(
    configuration: Configuration,
    extra_headers: list[tuple[str, str]],
    middlewares: Sequence[aiohttp.ClientMiddlewareType],
) -> Connection:
    headers = [("User-Agent", f"lambdag/{__version__}"), *extra_headers]
    if authorization := await configuration.get_api_key_with_prefix("BearerToken"):
        headers.append(("Authorization", authorization.strip()))

    async def name_the_server(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.server_hostname = configuration.tls_server_name
        return await send(request)

    server, tls, pool = str(configuration.host), _tls(configuration), None
    proxy = configuration.proxy or _proxy_from_environment(server)
    if not proxy and "@" not in server and server.startswith(("http://", "https://")):
        accept = ("Accept", "application/json")
        pool = ConnectionPool(server, tls, configuration.tls_server_name, [*headers, accept])
    # The library adds credentials per call. kopf needs a session that carries them itself.
    # The pool is unbounded: watches hold connections for ever, and each writer has its own cap.
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=tls),
        headers=headers,
        proxy=proxy,
        middlewares=[*middlewares, *([name_the_server] if configuration.tls_server_name else [])],
    )
    return Connection(server, session, pool)


def _tls(configuration: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _proxy_from_environment(server: str) -> str | None:
    """Looks the proxy up once. aiohttp's `trust_env` would, on a thread, for every request."""
    url = urllib.parse.urlsplit(server)
    host = url.hostname or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(url.scheme)
