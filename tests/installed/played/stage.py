"""A release of the chart among played controllers, and the loop that takes them in turns."""

from lambdag.sandbox.manifests import node, pod
from tests.cluster.namespaces import NAMESPACES
from tests.cluster.release import OPT_IN, Release
from tests.cluster.test_gangs import install
from tests.helpers import GPU, eventually, polls
from tests.installed.played import job_set, kubeflow, kueue, leader_worker_set, no_gang, ray
from tests.installed.played.run import BLOCK, RACK, RUN, PodCache, Run
from tests.installed.played.webhooks import Webhooks
from tests.networks import definition

_IDLE_SECONDS = 20
_MADE = "/apis/apps/v1/namespaces/default/statefulsets", "/apis/batch/v1/namespaces/default/jobs"


def definitions():
    """No real cluster serves both versions of MPIJob. These do, so that both can be played."""
    kinds = [leader_worker_set.KIND, job_set.KIND, no_gang.SPARK]
    kinds += [(ray.VERSION, kind) for kind in ray.KINDS]
    found = [definition(*kind) for kind in kinds]
    for kind in kubeflow.JOBS:
        found.append(definition(kubeflow.VERSION, kind))
        if kind == "MPIJob":
            versions = found[-1]["spec"]["versions"]
            versions.append(versions[0] | {"name": "v2beta1", "storage": False})
    return found


class Stage:
    """The default namespace has opted in. `close` undoes what `LiveCluster.reset` does not."""

    def __init__(self, cluster, folder, values=None, installed=None):
        self.cluster, self.client = cluster, cluster.client
        install(cluster, *(definitions() if installed is None else installed))
        self.release = Release(cluster, {"webhook": {"timeoutSeconds": 10}} | (values or {}))
        self.kubelet = cluster.sandbox.start_kubelet(only_in="default")
        self._webhooks = Webhooks(self.client, folder)
        self._cache = PodCache(self.client)
        self._controllers = {}  # By the job's name.
        self._runs = []
        cluster.create(self._webhooks.configuration)
        self._opt_in("true")
        controllers = "statefulset", "job", "garbagecollector"
        self._controller_manager = cluster.sandbox.start_controller_manager(controllers)
        probe = pod("probe", {}, {"labels": {RUN: "probe", **kueue.QUEUE}})
        eventually(lambda: "schedulingGates" in cluster.accepts(probe)["spec"])

    def close(self):
        self._cache.close()
        self._webhooks.shutdown()
        self._webhooks.server_close()
        self._opt_in("false")
        self._controller_manager.kill()
        for path in _MADE:
            self.client.request("DELETE", path, {"propagationPolicy": "Background"})

    def add_block(self, block):
        """Six GPUs: four in one rack, and two in another, which is the tighter fit for a leader."""
        for number, rack in enumerate("abb"):
            labels = {BLOCK: block, RACK: f"{block}-{rack}", **kueue.FLAVOR}
            self.cluster.create(node(f"{block}-{number}", {"cpu": 8, GPU: 2}, labels))

    def start(self, controller, name, block, **options):
        run = Run(self.client, self._cache, name, block, **options)
        self._runs.append(run)
        self._controllers[name] = [controller(run), *([kueue.lift_gates(run)] * run.queued)]
        return run

    def end(self, run):
        del self._controllers[run.name]
        run.delete()

    def perform(self, scripts):
        """Runs these generators, by name, side by side. Returns what went wrong in each."""
        scripts, faults, ended = dict(scripts), {}, object()
        for _ in self._turns():
            for each in [each for own in self._controllers.values() for each in own]:
                next(each, None)
            for name, script in list(scripts.items()):
                try:
                    if next(script, ended) is ended:
                        del scripts[name]
                except AssertionError as error:
                    faults[name] = f"{error}\n{self._pods_in(name)}"
                    del scripts[name]
            if not scripts:
                break
        return faults | {name: f"it never ended\n{self._pods_in(name)}" for name in scripts}

    def _turns(self):
        """Yields until no pod has changed for a long time."""
        seen = None
        while seen != self._cache.changes:
            seen = self._cache.changes
            for _ in polls(_IDLE_SECONDS):
                yield
                if seen != self._cache.changes:
                    break

    def _pods_in(self, block):
        return "\n".join(str(run) for run in self._runs if run.block == block)

    def _opt_in(self, value):
        labels = {"metadata": {"labels": {OPT_IN: value}}}
        self.client.request("PATCH", f"{NAMESPACES}/default", labels)
