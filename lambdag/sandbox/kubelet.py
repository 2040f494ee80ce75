"""A stand-in for the kubelets of all nodes. It writes what they would, and runs no container."""

import contextlib
import datetime
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

import msgspec

from lambdag.model.api.wire import Json
from lambdag.sandbox import admission
from lambdag.sandbox.client import ALL_PODS, NODES, Client, RequestFailed

_GONE = (404, 409, 422)  # The last two say that the name now belongs to another uid.
_RETRY_SECONDS = 0.2
_KILLED = 137


class Kubelet:
    """Admits bound pods, makes them Ready, and ends them after their grace period.

    `only_in` limits that to one namespace, and `runs_pods=False` to none. For any other pod it
    only finishes the deletion, and at once.
    """

    def __init__(
        self, client: Client, *, runs_pods: bool, seconds_to_ready: float, only_in: str
    ) -> None:
        self.runs_pods = runs_pods
        # Asked once, as a pod starts. One that it refuses runs, and is never Ready.
        self.gets_ready: Callable[[Json], bool] = lambda _: True
        self.rejected: dict[str, str] = {}  # The reason, by the pod's name.
        self._client = client
        self._only_in = only_in
        self._seconds_to_ready = seconds_to_ready
        # By node and uid: the requests of the pods that have room.
        self._admitted: defaultdict[str, dict[str, Counter[str]]] = defaultdict(dict)
        self._ending: dict[str, int] = {}  # Grace periods by uid. A later deletion can shorten one.
        self._stopped = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            with contextlib.suppress(RequestFailed):  # The API server is restarting.
                self._list_and_watch()
            self._stopped.wait(_RETRY_SECONDS)

    def _list_and_watch(self) -> None:
        listed = self._client.request("GET", ALL_PODS)
        self._admitted.clear()
        # Those that already run keep their room.
        for pod in sorted(listed["items"], key=lambda each: each["status"]["phase"] == "Pending"):
            self._sync(pod)
        for line in self._client.watch(ALL_PODS, listed["metadata"]["resourceVersion"]):
            if self._stopped.is_set():
                return
            if self.runs_pods or b'"deletionTimestamp"' in line:
                match msgspec.json.decode(line):
                    case {"type": "DELETED", "object": pod}:
                        self._free(pod)
                        self._ending.pop(pod["metadata"]["uid"], None)
                    case {"type": "ADDED" | "MODIFIED", "object": pod}:
                        self._sync(pod)

    def _sync(self, pod: Json) -> None:
        node_name, metadata = pod["spec"].get("nodeName"), pod["metadata"]
        if self._stopped.is_set() or not node_name:
            return
        uid, phase = metadata["uid"], pod["status"]["phase"]
        is_run = self.runs_pods and self._only_in in ("", metadata["namespace"])
        if not is_run or phase in ("Succeeded", "Failed"):
            self._free(pod)
        elif phase == "Running":  # A terminating pod too.
            self._admitted[node_name][uid] = admission.requests_of(pod)
        elif uid not in self._admitted[node_name] and "deletionTimestamp" not in metadata:
            self._admit(pod, node_name)
        if (grace := metadata.get("deletionGracePeriodSeconds")) and grace != self._ending.get(uid):
            if uid in self._admitted[node_name]:
                self._ending[uid] = grace
                self._after(grace, partial(self._kill, pod))
            else:
                self._delete(pod)

    def _free(self, pod: Json) -> None:
        self._admitted[pod["spec"].get("nodeName")].pop(pod["metadata"]["uid"], None)

    def _admit(self, pod: Json, node_name: str) -> None:
        node = self._unless_gone("GET", f"{NODES}/{node_name}")
        if node is None:
            return
        need, on_node = admission.requests_of(pod), self._admitted[node_name]
        if status := admission.rejection(need, on_node.values(), node):
            self.rejected[pod["metadata"]["name"]] = status["reason"]
            self._write_status(pod, status)
            return
        on_node[pod["metadata"]["uid"]] = need
        gets_ready = self.gets_ready(pod)
        running = _running(pod, is_ready=gets_ready and not self._seconds_to_ready)
        self._write_status(pod, running | {"phase": "Running", "startTime": _now()})
        if gets_ready and self._seconds_to_ready:
            self._after(self._seconds_to_ready, partial(self._make_ready, pod))

    def _make_ready(self, pod: Json) -> None:
        if pod["metadata"]["uid"] not in self._ending:
            self._write_status(pod, _running(pod, is_ready=True))

    def _kill(self, pod: Json) -> None:
        state = {"terminated": {"exitCode": _KILLED, "reason": "Error", "finishedAt": _now()}}
        self._write_status(pod, _status(pod, state, is_ready=False) | {"phase": "Failed"})
        self._delete(pod)

    def _delete(self, pod: Json) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._unless_gone("DELETE", _path(pod), options)

    def _write_status(self, pod: Json, status: Json) -> None:
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._unless_gone("PATCH", f"{_path(pod)}/status", patch)

    def _unless_gone(self, method: str, path: str, body: Json | None = None) -> Json | None:
        try:
            return self._client.request(method, path, body, merges_lists=True)
        except RequestFailed as error:
            if error.status not in _GONE:
                raise
            return None

    def _after(self, seconds: float, write: Callable[[], None]) -> None:
        def run() -> None:
            wait = seconds
            while not self._stopped.wait(wait):
                with contextlib.suppress(RequestFailed):
                    return write()
                wait = _RETRY_SECONDS
            return None

        threading.Thread(target=run, daemon=True).start()


def _running(pod: Json, *, is_ready: bool) -> Json:
    return _status(pod, {"running": {"startedAt": _now()}}, is_ready=is_ready)


def _status(pod: Json, state: Json, *, is_ready: bool) -> Json:
    return {
        "conditions": [
            {"type": kind, "status": str(is_ready), "lastTransitionTime": _now()}
            for kind in ("ContainersReady", "Ready")
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], "ready": is_ready, "state": state}
            for each in pod["spec"]["containers"]
        ],
    }


def _path(pod: Json) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
