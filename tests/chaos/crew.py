"""Two replicas behind the proxy, and the programs beside them, restarted as a kubelet would."""

from lambdag.operator.election.candidate import TAKEBACKS_KEY
from tests import chart
from tests.cluster.release import LEASES, QUICK, Release
from tests.helpers import eventually

_MOVES = {
    "automatic": ["pending"],
    "minPodAgeSeconds": 0,
    "workloadRestSeconds": 0,
    "maxMovesPerHour": 10_000,
}
VALUES = QUICK | {
    "config": {"gangs": {"releaseAfterSeconds": 10}, "rebalance": _MOVES},
    "rebalance": {"enabled": True},
    "webhook": {"enabled": False},
}
_SECONDS_TO_ELECT = 120  # A replica waits longer each time that it ousts the standby.


class Crew:
    """The programs under test."""

    def __init__(self, cluster, proxy):
        self._cluster, self._proxy, self._sandbox = cluster, proxy, cluster.sandbox
        self.release = Release(cluster, VALUES)
        self._kubeconfig = self._sandbox.workspace.folder / "rotated.kubeconfig"
        self._token = None
        self.replace_token()
        self._others = self._start_others()
        self._standby = None

    def replace_token(self):
        """Returns the one before."""
        before, self._token = self._token, self._cluster.token("lambda-g", chart.NAMESPACE)
        self.release.kubeconfig(token=self._token, server=self._proxy.url).replace(self._kubeconfig)
        return before

    def leader(self):
        def find():
            self._restart_what_has_exited()
            return next((each for each in self.release.running() if each.leads()), None)

        return eventually(find, _SECONDS_TO_ELECT)

    def recover(self):
        self.leader()
        # These faults come so often that lambdag would rightly take them for a crash loop.
        if TAKEBACKS_KEY in self.release.lease()["metadata"].get("annotations", {}):
            forget = {"metadata": {"annotations": {TAKEBACKS_KEY: None}}}
            self._cluster.client.request("PATCH", f"{LEASES}/lambda-g", forget)

    def crashes(self):
        return [
            f"a replica exited with {code}: {replica.program.log.read_text()[-3000:]}"
            for replica in self.release.replicas
            if (code := replica.program.process.poll()) not in (None, 0, -9)
        ]

    def restart_api_server(self):
        for replica in self.release.running():
            replica.wait_until_ready()  # One that is starting would exit.
        self._sandbox.api_server.kill()
        for program in self._others:
            program.kill()  # They would back off for up to a minute.
        self._sandbox.start_api_server()
        self._others = self._start_others()

    def _restart_what_has_exited(self):
        while len(self.release.running()) < 2:
            self.release.launch_replica(self._kubeconfig)
        is_ours = self.release.holder().startswith("lambdag/")
        if is_ours and (self._standby is None or self._standby.process.poll() is not None):
            self._standby = self.release.start_standby()

    def _start_others(self):
        names = ["resourceclaim-controller", "garbagecollector", "replicaset"]
        names += ["deployment", "disruption"]
        return self._sandbox.start_controller_manager(names), self._sandbox.start_kube_scheduler()
