"""Does the one job of a kubelet that the tests need: finishing graceful pod deletions."""

import contextlib
import threading

import msgspec

from lambdag.model.api.wire import Json
from lambdag.sandbox.client import ALL_PODS, Client, RequestFailed


@contextlib.contextmanager
def finishing_deletions(sandbox):
    stop = threading.Event()
    threading.Thread(target=_keep_finishing, args=(sandbox.client, stop), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _keep_finishing(client: Client, stop: threading.Event) -> None:
    while not stop.is_set():
        with contextlib.suppress(RequestFailed):
            listed = client.request("GET", ALL_PODS)
            for pod in listed["items"]:
                _finish(client, pod["metadata"])
            for line in client.watch(ALL_PODS, listed["metadata"]["resourceVersion"]):
                if b'"deletionTimestamp"' in line:
                    _finish(client, msgspec.json.decode(line)["object"]["metadata"])
        stop.wait(0.2)


def _finish(client: Client, metadata: Json) -> None:
    if metadata.get("deletionGracePeriodSeconds"):
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        try:
            client.request("DELETE", path, options)
        except RequestFailed as error:
            if error.status not in (404, 409):  # It is gone already.
                raise
