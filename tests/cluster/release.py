"""A release of the chart in a sandbox. This plays the kubelet: containers run as processes."""

import sys
import tempfile
from pathlib import Path

import yaml

from lambdag.sandbox.client import RequestFailed, object_path
from lambdag.sandbox.manifests import node, pod
from lambdag.sandbox.processes import LOOPBACK, free_ports
from tests import chart, objects
from tests.cluster.replica import Replica
from tests.helpers import POOL, eventually, lambdag

LEASE_SECONDS = 8
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{chart.NAMESPACE}/leases"
OPT_IN = "lambdag.io/schedule"
QUICK = {"leaseSeconds": LEASE_SECONDS}
# For tests that say who leads when: candidates take over a quarter of the Lease apart.
ORDERLY = {"leaseSeconds": 2 * LEASE_SECONDS}


def pool_node(name, allocatable, scheduler="lambda-g"):
    taint = {"key": POOL, "value": scheduler, "effect": "NoSchedule"}
    return node(name, allocatable, {POOL: scheduler}, taints=[taint])


def pool_pod(name, requests, metadata=None, **spec):
    return pod(name, requests, metadata, tolerations=[{"key": POOL, "operator": "Exists"}], **spec)


def opted_in(name, value="true", labels=None, metadata=None, **spec):
    metadata = {"labels": {OPT_IN: value, **(labels or {})}, **(metadata or {})}
    return pod(name, {"cpu": 1}, metadata, **{"schedulerName": "default-scheduler", **spec})


class Release:
    """The chart's objects in the cluster, and the processes of its Deployments."""

    def __init__(self, cluster, values=None):
        self._cluster, self._sandbox = cluster, cluster.sandbox
        self.name = (values or {}).get("config", {}).get("schedulerName", "lambda-g")
        self.objects = chart.render(values)
        self.replicas = []
        # The replicas share it, as they would share the Service.
        (self.webhook_port,) = free_ports(1)
        self._folder = Path(tempfile.mkdtemp(dir=self._sandbox.workspace.folder))
        if not any(
            each["metadata"]["name"] == chart.NAMESPACE
            for each in cluster.client.items("/api/v1/namespaces")
        ):
            cluster.client.create(objects.namespace(chart.NAMESPACE))
        for each in self.objects.values():
            for webhook in each.get("webhooks", ()):
                path = webhook["clientConfig"]["service"]["path"]
                webhook["clientConfig"] = {"url": f"https://{LOOPBACK}:{self.webhook_port}{path}"}
            is_hook = "helm.sh/hook" in each["metadata"].get("annotations", {})
            if not (is_hook or each["apiVersion"].startswith(("monitoring.", "cert-manager."))):
                cluster.create(each)

    def read(self, kind, suffix=""):
        return self._cluster.client.request("GET", self.path(kind, suffix))

    def path(self, kind, suffix=""):
        return object_path(self.objects[kind, self.name + suffix])

    def kubeconfig(self, suffix="", token=None, **cluster):
        account = chart.pod_spec(self.objects["Deployment", self.name + suffix])
        token = token or self._cluster.token(account["serviceAccountName"], chart.NAMESPACE)
        return self._sandbox.write_kubeconfig(token, **cluster)

    def launch_replica(self, kubeconfig=None, entry=("-m", "lambdag"), **cluster):
        (port,) = free_ports(1)
        arguments = [
            each.replace(":9259", f":{port}").replace(":9443", f":{self.webhook_port}")
            for each in self._arguments("")
        ]
        arguments.append(f"--kubeconfig={kubeconfig or self.kubeconfig(**cluster)}")
        program = self._sandbox.workspace.start("lambdag", [sys.executable, *entry, *arguments])
        self.replicas.append(Replica(program, f"http://{LOOPBACK}:{port}"))
        return self.replicas[-1]

    def start_replica(self, **options):
        return self.launch_replica(**options).wait_until_ready()

    def start_standby(self):
        arguments, kubeconfig = self._arguments("-standby"), str(self.kubeconfig("-standby"))
        path = Path(arguments[0].removeprefix("--config="))
        config = yaml.safe_load(path.read_text()) | {"clientConnection": {"kubeconfig": kubeconfig}}
        path.write_text(yaml.safe_dump(config))
        (container,) = chart.pod_spec(self.objects["Deployment", f"{self.name}-standby"])[
            "containers"
        ]
        probe = container["readinessProbe"]["httpGet"]["path"]
        return self._sandbox.start_component(*container["command"], probe, *arguments)

    def run_uninstall_hook(self):
        (container,) = chart.pod_spec(self.objects["Job", f"{self.name}-sweep"])["containers"]
        return lambdag(*container["args"], f"--kubeconfig={self.kubeconfig()}")

    def running(self):
        return [each for each in self.replicas if each.program.process.poll() is None]

    def wait_for_leader(self):
        return eventually(lambda: next(filter(Replica.leads, self.running()), None))

    def wait_for_webhook(self):
        def mutates():
            admitted = self._cluster.accepts(opted_in("probe", self.name))
            return admitted and admitted["spec"]["schedulerName"] == self.name

        eventually(mutates)

    def lease(self):
        try:
            return self._cluster.client.request("GET", f"{LEASES}/{self.name}")
        except RequestFailed:
            return None

    def holder(self):
        return (self.lease() or {}).get("spec", {}).get("holderIdentity", "")

    def config_file(self):
        flag = next(each for each in self._arguments("") if each.startswith("--config="))
        return Path(flag.removeprefix("--config="))

    def mount(self, path):
        return self._folder / path.lstrip("/")

    def _arguments(self, suffix):
        spec = chart.pod_spec(self.objects["Deployment", self.name + suffix])
        (container,) = spec["containers"]
        volumes = {each["name"]: each for each in spec["volumes"]}
        arguments = [each.replace("$(POD_IP)", LOOPBACK) for each in container["args"]]
        for mount in container["volumeMounts"]:
            folder = self.mount(mount["mountPath"])
            folder.mkdir(parents=True, exist_ok=True)
            if source := volumes[mount["name"]].get("configMap"):
                for name, text in self.objects["ConfigMap", source["name"]]["data"].items():
                    (folder / "draft").write_text(text)
                    (folder / "draft").replace(folder / name)
        return [each.replace("=/", f"={self._folder}/") for each in arguments]
