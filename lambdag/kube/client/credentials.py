"""Finds the cluster as kubectl does, and keeps the credentials for it current."""

import asyncio
import contextvars
import functools
import os
import ssl
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import msgspec
import structlog
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException, load_incluster_config
from yarl import URL

from lambdag.kube.client import identity, kubeconfig, proxies, tls
from lambdag.model.errors import BadInput, LambdagError, errors_at
from lambdag.model.values.text import one_line

log = structlog.get_logger()
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_MIN_SECONDS_BETWEEN_LOGINS = 5.0


class Credentials(NamedTuple):
    """What a request needs from one login."""

    headers: identity.Headers
    tls: ssl.SSLContext


class KubeConfig:
    """One cluster, fixed at start so that a later `kubectl config use-context` cannot move us.

    All connections and threads share its logins, so a plugin prompts only once.
    """

    def __init__(self, paths: tuple[Path, ...], context: kubeconfig.Context) -> None:
        self._paths = paths  # None at all means the pod's service account.
        self._source = kubeconfig.listed(paths) or "the pod's service account"
        self._context = context
        self.namespace = context.namespace
        self.wants_compression = not context.cluster.disable_compression
        with errors_at(self._source):
            self._url = _parse_server(context.cluster.server)
            self.proxy = proxies.choose(self._url, context.cluster.proxy_url)
        self.server = str(self._url.with_user(None)).rstrip("/")
        # While the certificates stay the same, so does the context, and so do the connections.
        self._tls_context = functools.lru_cache(1)(tls.context)
        self._current: Credentials | None = None
        self._expires_at = 0.0
        self._lock = threading.Lock()
        self._login: Future[LambdagError | None] | None = None  # The latest.
        self._next_retry = 0.0
        self._last_failure = ""

    async def credentials(self) -> Credentials:
        """Logs in if they have expired. If that fails, the server may still take the old ones."""
        if self._current is None or time.time() >= self._expires_at:
            with self._lock:
                if self._current is None or time.time() >= self._expires_at:
                    self._begin_login()
            failure = await self._latest_login()
            if self._current is None:
                assert failure is not None
                raise failure
        return self._current

    async def renew(self, rejected: Credentials) -> bool:
        """Returns whether there are credentials from a later login than those that got a 401."""
        with self._lock:
            if self._current is rejected and time.monotonic() >= self._next_retry:
                self._begin_login(is_retry=True)
        failure = await self._latest_login()
        if failure and self._current is rejected:
            raise type(failure)(str(failure))
        return self._current is not rejected

    async def _latest_login(self) -> LambdagError | None:
        assert self._login is not None
        return await asyncio.wrap_future(self._login)

    def _begin_login(self, *, is_retry: bool = False) -> None:
        """On a thread that neither a cancelled request nor our exit waits for."""
        if self._login is None or self._login.done():
            self._login = outcome = Future[LambdagError | None]()
            outcome.set_running_or_notify_cancel()
            arguments = self._log_in, outcome, is_retry
            run = contextvars.copy_context().run
            threading.Thread(target=run, args=arguments, name="login", daemon=True).start()

    def _log_in(self, outcome: Future[LambdagError | None], is_retry: bool) -> None:
        failure = None
        try:
            self._current, self._expires_at = self._fresh_credentials()
        except LambdagError as error:
            failure = error
            if self._current and not is_retry and str(error) != self._last_failure:
                log.warning("cannot renew the credentials", error=one_line(error))
        except Exception as error:
            outcome.set_exception(error)
            return
        self._last_failure = str(failure or "")
        if is_retry or failure:
            self._next_retry = time.monotonic() + _MIN_SECONDS_BETWEEN_LOGINS
        if self._expires_at <= time.time():  # That must not cost a login for each request.
            self._expires_at = time.time() + _MIN_SECONDS_BETWEEN_LOGINS
        outcome.set_result(failure)

    def _fresh_credentials(self) -> tuple[Credentials, float]:
        if self._current is not None:
            self._context = self._read_again()
        context = self._context
        if self._url.user:
            names = {"username": self._url.user, "password": self._url.password or ""}
            user = msgspec.structs.replace(context.user, token="", token_file="", **names)
            context = context._replace(user=user)
        elif "://" not in context.cluster.server:  # Nobody asked for secrets to go in the clear.
            context = context._replace(user=kubeconfig.User())
        with errors_at(self._source):
            found = identity.of(context, has_tls=self._url.scheme == "https")
            return Credentials(found.headers, self._tls_context(found.tls)), found.expires_at

    def _read_again(self) -> kubeconfig.Context:
        if not self._paths:
            return _service_account()
        if not (files := [each for each in self._paths if each.is_file()]):
            return self._context  # Such as a pipe, which can be read only once.
        context = kubeconfig.read(files, self._context.name)
        if context is None or context.cluster.server != self._context.cluster.server:
            raise BadInput(f"{self._source}: the context no longer names {self.server}")
        return context


def find_target(path: Path | None, context: str | None) -> KubeConfig:
    listed = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    named = [path] if path else listed
    candidates = [each.expanduser() for each in named or [Path("~/.kube/config")]]
    paths = tuple(each for each in candidates if os.path.exists(each))  # noqa: PTH110 (it can raise)
    if paths and (found := kubeconfig.read(paths, context)):
        return KubeConfig(paths, found)
    # A kubeconfig that was named is for some other cluster, so the pod's cannot stand in for it.
    if not named and context is None and "KUBERNETES_SERVICE_HOST" in os.environ:
        return KubeConfig((), _service_account())
    if paths:
        raise BadInput(
            f"{paths[0]}: the kubeconfig has no current-context; name one with --context"
        )
    looked_in = ", ".join(map(str, candidates))
    raise BadInput(f"no kubeconfig at {looked_in}; name one with --kubeconfig or KUBECONFIG")


def own_namespace(target: KubeConfig) -> str:
    """The namespace of our pod, else that of the kubeconfig's context."""
    if "KUBERNETES_SERVICE_HOST" in os.environ and _POD_NAMESPACE.exists():
        return _POD_NAMESPACE.read_text().strip()
    return target.namespace or "default"


def _service_account() -> kubeconfig.Context:
    found = Configuration()
    try:
        load_incluster_config(found)
    except (ConfigException, OSError) as error:
        raise LambdagError(f"cannot use the pod's service account: {one_line(error)}") from None
    cluster = kubeconfig.Cluster(str(found.host), certificate_authority=str(found.ssl_ca_cert))
    user = kubeconfig.User(token=found.api_key["BearerToken"].removeprefix("Bearer "))
    return kubeconfig.Context("", cluster, user)


def _parse_server(server: str) -> URL:
    try:
        url = URL(server if "://" in server else f"http://{server}")
        if url.scheme in ("http", "https") and url.host:
            return url.with_query(None).with_fragment(None)
    except ValueError:
        pass
    raise BadInput("server: expected a URL such as https://host:6443")
