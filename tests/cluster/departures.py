"""Which pods were made to leave, and how many replicas were Ready then, from a watch of its own."""

import contextlib
import json
import threading
from typing import NamedTuple

from lambdag.sandbox.client import RequestFailed
from tests.helpers import eventually


def app_of(pod):
    return pod["metadata"].get("labels", {}).get("app")


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and not is_leaving(pod)


class Departure(NamedTuple):
    """A pod at the moment that its deletion began."""

    name: str
    app: str
    was_evicted: bool  # Through the Eviction API.
    ready_siblings: int


class Departures:
    """Follows the pods at a path, until it is closed."""

    def __init__(self, client, path):
        self._client, self._path = client, path
        self._staying = {}  # By uid.
        self._seen = []
        self._closed = threading.Event()
        first = client.request("GET", path)
        threading.Thread(target=self._run, args=(first,), daemon=True).start()

    def close(self):
        self._closed.set()

    def has_any(self):
        return bool(self._seen)

    def so_far(self):
        def has_caught_up():
            pods = (pod for pod in self._client.items(self._path) if not is_leaving(pod))
            return {pod["metadata"]["uid"] for pod in pods} == self._staying.copy().keys()

        eventually(has_caught_up)
        return self._seen.copy()

    def note(self, pod, is_gone=False):
        uid = pod["metadata"]["uid"]
        if not (is_gone or is_leaving(pod)):
            self._staying[uid] = pod
        elif uid in self._staying:
            others = (each for key, each in self._staying.items() if key != uid)
            ready = sum(is_ready(each) and app_of(each) == app_of(pod) for each in others)
            reasons = {each.get("reason") for each in pod["status"].get("conditions", ())}
            was_evicted = "EvictionByEvictionAPI" in reasons
            name = pod["metadata"]["name"]
            self._seen.append(Departure(name, app_of(pod), was_evicted, ready))
            del self._staying[uid]

    def _run(self, listed):
        while not self._closed.is_set():
            with contextlib.suppress(RequestFailed):  # The API server is restarting.
                self._follow(listed or self._client.request("GET", self._path))
            listed = None
            self._closed.wait(0.1)

    def _follow(self, listed):
        for pod in sorted(listed["items"], key=is_leaving):
            self.note(pod)
        for uid in self._staying.keys() - {pod["metadata"]["uid"] for pod in listed["items"]}:
            self.note(self._staying[uid], is_gone=True)
        for line in self._client.watch(self._path, listed["metadata"]["resourceVersion"]):
            event = json.loads(line)
            if self._closed.is_set() or event["type"] == "ERROR":
                return
            self.note(event["object"], is_gone=event["type"] == "DELETED")


def broken_budgets(departures, replicas):
    """Each app's budget lets one of its `replicas` be unavailable."""
    return [
        f"{each.name} left while {each.ready_siblings} of {replicas[each.app]} replicas were Ready"
        for each in departures
        if each.ready_siblings < replicas[each.app] - 1
    ]
