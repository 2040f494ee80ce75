"""One job, as its played controller sees it."""

import contextlib
import copy
import hashlib
import json
import threading
from collections import defaultdict

from lambdag.sandbox import manifests
from lambdag.sandbox.client import PODS, RequestFailed, object_path
from tests import objects
from tests.cluster.departures import is_ready
from tests.helpers import GPU

RUN = "example.com/run"  # On every template: the job's name.
BLOCK, RACK = "example.com/block", "example.com/rack"  # Node labels.
ONE_GPU, NO_GPU = {GPU: 1}, {"cpu": "100m"}


class PodCache:
    """The pods of every job, by a watch."""

    def __init__(self, client):
        self.by_run = defaultdict(dict)  # By name.
        self.ever_bound = defaultdict(dict)  # By uid.
        self.changes = 0
        self._is_closed = False
        self._version = client.version(PODS)
        threading.Thread(target=self._follow, args=(client,), daemon=True).start()

    def close(self):
        self._is_closed = True

    def _follow(self, client):
        while not self._is_closed:  # The server ends a watch that falls behind.
            with contextlib.suppress(RequestFailed):
                for line in client.watch(PODS, self._version, labelSelector=RUN):
                    if self._is_closed:
                        return
                    self._apply(json.loads(line))

    def _apply(self, event):
        pod, metadata = event["object"], event["object"]["metadata"]
        run, self._version = metadata["labels"][RUN], metadata["resourceVersion"]
        if node_of(pod):
            self.ever_bound[run][metadata["uid"]] = pod
        if event["type"] == "DELETED":
            del self.by_run[run][metadata["name"]]
        else:
            self.by_run[run][metadata["name"]] = pod
        self.changes += 1


class Run:
    """A job whose pods may use the nodes of one block. `spec` goes into every template."""

    def __init__(self, client, cache, name, block, *, queued=False, labels=None, **spec):
        self.client, self.name, self.block = client, name, block
        self.queued = queued  # Whether Kueue manages it.
        self.root = None  # The object that its user made.
        self._cache, self._labels, self._spec = cache, labels or {}, spec

    def template(self, requests, **spec):
        spec |= {
            "containers": [manifests.container(requests)],
            "nodeSelector": {BLOCK: self.block},
            "terminationGracePeriodSeconds": 1,
            **self._spec,
        }
        return {"metadata": {"labels": {RUN: self.name, **self._labels}}, "spec": spec}

    def create(self, version, kind, spec, name=None, owner=None, **metadata):
        if owner:
            reference = {key: owner[key] for key in ("apiVersion", "kind")}
            reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
            metadata["ownerReferences"] = [reference | {"controller": True}]
        made = objects.manifest(version, kind, name or self.name, "default", metadata, spec=spec)
        made = self.client.create(made)
        self.root = self.root or made
        return made

    def create_pod(self, name, template, owner):
        return self.create("v1", "Pod", template["spec"], name, owner, **template["metadata"])

    def patch(self, target, change, part=""):
        return self.client.request("PATCH", object_path(target) + part, change)

    def delete(self):
        self.client.request("DELETE", object_path(self.root), {"propagationPolicy": "Background"})

    def pods(self, labels=None):
        found = list(self._cache.by_run[self.name].values())
        wanted = (labels or {}).items()
        return [_typed(each) for each in found if wanted <= each["metadata"]["labels"].items()]

    def ready(self, labels=None):
        return [each for each in self.pods(labels) if is_ready(each) and not has_ended(each)]

    def ever_bound(self):
        return list(self._cache.ever_bound[self.name].values())

    def __str__(self):
        return "\n".join(
            f"{pod['metadata']['name']} ({pod['spec']['schedulerName']}): "
            f"{node_of(pod) or refusal_of(pod).get('message')}"
            for pod in self.pods()
        )


def until(check):
    while not (result := check()):
        yield
    return result


def marked(template, labels=None, annotations=None):
    template = copy.deepcopy(template)
    for key, added in (("labels", labels), ("annotations", annotations)):
        template["metadata"][key] = template["metadata"].get(key, {}) | (added or {})
    return template


def under(prefix, keys):
    return {f"{prefix}/{key}": str(value) for key, value in keys.items()}


def digest(text):
    return hashlib.sha1(text.encode()).hexdigest()


def node_of(pod):
    return pod["spec"].get("nodeName")


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def refusal_of(pod):
    conditions = pod["status"].get("conditions", ())
    return next(
        (c for c in conditions if (c["type"], c["status"]) == ("PodScheduled", "False")), {}
    )


def _typed(pod):
    return {"apiVersion": "v1", "kind": "Pod"} | pod
