"""A stream of pods for kube-scheduler, which would take any room that is not held."""

import itertools
import threading

from lambdag.sandbox.manifests import pod

NAMESPACE = "rivals"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
_SECONDS_APART = 0.5


class Rivals:
    """Keeps sending a pod with each of the requests that it has been given, until it is closed."""

    def __init__(self, client):
        self._client = client
        self._shapes = []
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def send(self, requests, once=lambda: True):
        """Until a plan holds its room, a rival that fits there is right to take it."""
        self._shapes.append((requests, once))

    def bound(self):
        return self._client.items(PODS, fieldSelector="spec.nodeName!=")

    def refused(self):
        waiting = self._client.items(PODS, fieldSelector="spec.nodeName=")
        return [each for each in waiting if each["status"].get("conditions")]

    def close(self):
        self._stopped.set()
        self._thread.join()
        self._client.delete_now(PODS)

    def _run(self):
        names = (f"rival-{number}" for number in itertools.count())
        metadata, spec = {"namespace": NAMESPACE}, {"schedulerName": "default-scheduler"}
        while not self._stopped.wait(_SECONDS_APART):
            for requests, once in self._shapes:
                if once():
                    self._client.create(pod(next(names), requests, metadata, **spec))
