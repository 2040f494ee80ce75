"""What the cluster tests do and ask, through the API server alone."""

import functools

from lambdag.sandbox.client import (
    ALL_PODS,
    NODES,
    PODS,
    RequestFailed,
    collection_path,
    object_path,
)
from tests.audit import overcommitments
from tests.cluster import namespaces
from tests.cluster.replica import Replica
from tests.helpers import eventually

EVENTS = "/apis/events.k8s.io/v1/namespaces/default/events"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
DEVICE_CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
SLICES = "/apis/resource.k8s.io/v1/resourceslices"
HOLD_NAMESPACE = "lambda-g-holds"
MADE_BY_CONTROLLERS = (
    CLAIMS,
    VOLUMES,
    DEVICE_CLAIMS,
    "/apis/apps/v1/namespaces/default/replicasets",
)
ENTRY = """
from lambdag.cli import app
app.tune_process()
from lambdag.operator.watch import pending
assert pending.LIST_EVERY_SECONDS
pending.LIST_EVERY_SECONDS = {}
app.main()
"""


class LiveCluster:
    """One test's use of a sandbox, which `reset` undoes."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.client = sandbox.client
        self._first_program = len(sandbox.workspace.programs)
        self._to_delete = []

    def reset(self):
        for program in self.sandbox.workspace.programs[self._first_program :]:
            if program is not self.sandbox.api_server:
                program.kill()
            if program.name == "lambdag":
                print(program.log.read_text()[-4000:])  # pytest shows it if the test failed.
        if self.sandbox.kubelet and self.sandbox.kubelet.runs_pods:
            self.sandbox.start_kubelet(runs_pods=False)
        for path in (*reversed(self._to_delete), *MADE_BY_CONTROLLERS, PODS, NODES, EVENTS):
            self.client.delete_now(path)
        namespaces.clear_holds(self.client)
        eventually(lambda: not self.client.items(DEFINITIONS))
        for left in self.client.items(PODS):
            self.release(left["metadata"]["name"])
        for left in self.client.items(DEVICE_CLAIMS):
            self.release(left["metadata"]["name"], DEVICE_CLAIMS)

    def release(self, name, collection=PODS):
        """Lets an object that is being deleted go."""
        self.client.request("PATCH", f"{collection}/{name}", {"metadata": {"finalizers": None}})

    def create(self, *manifests):
        for manifest in manifests:
            eventually(functools.partial(self._is_admitted, manifest))
            if manifest["kind"] not in ("Pod", "Node", "PersistentVolume", "PersistentVolumeClaim"):
                self._to_delete.append(object_path(manifest))
            elif (path := collection_path(manifest)) not in (PODS, NODES, CLAIMS, VOLUMES):
                self._to_delete.append(path)  # In another namespace.

    def _is_admitted(self, manifest):
        """Admission hears of a new PriorityClass through a watch, so it can lag."""
        try:
            self.client.create(manifest)
        except RequestFailed as error:
            if "no PriorityClass with name" not in str(error):
                raise
            return False
        return True

    def accepts(self, pod):
        try:
            return self.client.request("POST", f"{PODS}?dryRun=All", pod)
        except RequestFailed:
            return None

    def token(self, account="lambda-g", namespace="kube-system", **spec):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.client.request("POST", path, {"spec": spec})["status"]["token"]

    def start(self, *flags, kubeconfig=None, list_every=86_400, **cluster):
        """Starts the operator, with only the rights in manifests/.

        Its periodic list is off by default, or a slow test would pass with a broken watch.
        """
        kubeconfig = kubeconfig or self.sandbox.write_kubeconfig(self.token(), **cluster)
        options = {"kubeconfig": kubeconfig, "entry": ("-c", ENTRY.format(list_every))}
        flags = f"--hold-namespace={HOLD_NAMESPACE}", *flags
        self.operator, self.url = self.sandbox.start_lambdag(*flags, **options)

    def stop(self):
        return Replica(self.operator, self.url).stop()

    def pod(self, name):
        return self.client.request("GET", f"{PODS}/{name}")

    def placements(self):
        bound = self.client.items(PODS, fieldSelector="spec.nodeName!=")
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in bound}

    def stand_ins(self):
        return self.client.items(ALL_PODS, labelSelector="app.kubernetes.io/component=stand-in")

    def wait_for_node(self, name):
        return eventually(lambda: self.pod(name)["spec"].get("nodeName"))

    def wait_for_refusal(self, name, containing=""):
        def refusal():
            conditions = self.pod(name)["status"].get("conditions", [])
            return next((c for c in conditions if containing in c.get("message", "")), None)

        condition = eventually(refusal)
        assert (condition["type"], condition["status"]) == ("PodScheduled", "False")
        return condition

    def wait_until_all_decided(self):
        eventually(self.client.all_pods_decided)

    def events(self, name):
        return [event for event in self.client.items(EVENTS) if event["regarding"]["name"] == name]

    def overcommitments(self):
        return overcommitments(self.client.items(NODES), self.client.items(ALL_PODS))

    def probe(self, path):
        return Replica(self.operator, self.url).probe(path)

    def metric(self, name, **labels):
        return Replica(self.operator, self.url).metric(name, **labels)

    def logs(self):
        return Replica(self.operator, self.url).logs()
