"""A small blocking client for setting a sandbox up and looking at it, in plain dicts."""

import contextlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import msgspec
import urllib3

from lambdag.model.api.wire import Json
from lambdag.model.errors import LambdagError
from lambdag.sandbox.waiting import IDLE_SECONDS

NODES = "/api/v1/nodes"
ALL_PODS = "/api/v1/pods"
PODS = "/api/v1/namespaces/default/pods"
_THREADS = 8


class RequestFailed(LambdagError):
    """A failed request. `status` is None when no reply came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def collection_path(manifest: Json) -> str:
    version, kind = manifest["apiVersion"], manifest["kind"].lower()
    namespace = manifest["metadata"].get("namespace")
    return (
        ("/api/v1" if version == "v1" else f"/apis/{version}")
        + (f"/namespaces/{namespace}" if namespace else "")
        + f"/{_plural(kind)}"
    )


def _plural(kind: str) -> str:
    if kind.endswith("y"):
        return f"{kind[:-1]}ies"
    return f"{kind}es" if kind.endswith("s") else f"{kind}s"


def object_path(manifest: Json) -> str:
    return f"{collection_path(manifest)}/{manifest['metadata']['name']}"


class Client:
    """Talks to a sandbox's API server as its administrator."""

    def __init__(self, server: str, certificate: Path, token: str) -> None:
        self.server = server
        self._headers = {"Authorization": f"Bearer {token}"}
        self._pool = urllib3.PoolManager(
            maxsize=_THREADS, ca_certs=str(certificate), retries=False, timeout=IDLE_SECONDS
        )

    def request(
        self, method: str, path: str, body: Json | None = None, *, merges_lists: bool = False
    ) -> Json:
        """Returns the decoded reply. A PATCH is a merge patch, strategic if it `merges_lists`."""
        patch = "strategic-merge-patch" if merges_lists else "merge-patch"
        reply: Json = msgspec.json.decode(self._send(method, path, body, patch=patch).data)
        return reply

    def is_ready(self) -> bool:
        try:
            self._send("GET", "/readyz")
            self._send("GET", "/api/v1/namespaces/default")
        except RequestFailed:
            return False
        return True

    def create(self, manifest: Json) -> Json:
        return self.request("POST", collection_path(manifest), manifest)

    def create_all(self, manifests: Iterable[Json]) -> None:
        """Creates them concurrently, and so in no fixed order."""
        with ThreadPoolExecutor(_THREADS) as threads:
            for _ in threads.map(self.create, manifests):
                pass

    def items(self, path: str, **query: str) -> list[Json]:
        items: list[Json] = self.request("GET", f"{path}?{urlencode(query)}")["items"]
        return items

    def all_pods_decided(self) -> bool:
        """Whether each pod of the default namespace is bound, or has been told why not."""
        waiting = self.items(PODS, fieldSelector="spec.nodeName=")
        return all(pod["status"].get("conditions") for pod in waiting)

    def delete_now(self, path: str) -> None:
        """Deletes one object or a whole collection, with no grace period."""
        self._send("DELETE", f"{path}?gracePeriodSeconds=0")

    def version(self, path: str) -> str:
        return str(self.request("GET", f"{path}?limit=1")["metadata"]["resourceVersion"])

    def watch(self, path: str, version: str, **query: str) -> Iterator[bytes]:
        """The events after `version`, one JSON text each."""
        query |= {"watch": "true", "resourceVersion": version}
        response = self._send("GET", f"{path}?{urlencode(query)}", stream=True)
        with contextlib.closing(response), _as_request_failed():
            yield from response

    def _send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        patch: str = "",
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        media = f"{patch}+json" if method == "PATCH" else "json"
        with _as_request_failed():
            response = self._pool.request(
                method,
                self.server + path,
                body=None if body is None else msgspec.json.encode(body),
                headers={**self._headers, "Content-Type": f"application/{media}"},
                preload_content=not stream,
            )
            if response.status >= 300:
                problem = response.data.decode(errors="replace")
                raise RequestFailed(f"{method} {path}: {problem}", response.status)
        return response


@contextlib.contextmanager
def _as_request_failed() -> Iterator[None]:
    try:
        yield
    except urllib3.exceptions.HTTPError as error:
        raise RequestFailed(f"cannot reach the sandbox: {error}") from None
