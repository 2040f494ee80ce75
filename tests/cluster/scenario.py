"""What the tests of rebalancing set up, do and check, through the commands and the API server."""

import json
import shlex
import subprocess
import sys

from lambdag.sandbox import manifests
from lambdag.sandbox.client import NODES, PODS
from tests.audited import as_json
from tests.cluster.departures import Departures, app_of, broken_budgets, is_ready
from tests.cluster.namespaces import NAMESPACES
from tests.cluster.release import OPT_IN
from tests.cluster.rivals import Rivals
from tests.helpers import eventually, lambdag, polls

MOVABLE = {"annotations": {"lambdag.io/movable": "true"}}
_BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
_STOP_SECONDS = 1
_START_SECONDS = 0.3  # Long enough that a second eviction would come too early.


class Scenario:
    """One test's workloads, beside rivals and under a kubelet. `close` ends what it started."""

    def __init__(self, cluster, release, folder):
        self.cluster, self.release, self._client = cluster, release, cluster.client
        self.kubelet = cluster.sandbox.start_kubelet(seconds_to_ready=_START_SECONDS)
        self.rivals = Rivals(self._client)
        self._departures = Departures(self._client, PODS)
        self._replicas = {}  # By app.
        self._before = {}  # The pods when the plan was made, by name.
        self._plan_file = folder / "plan.yaml"
        self._access = f"--kubeconfig={cluster.sandbox.kubeconfig}"
        self._opt_in("false")

    def close(self):
        self.rivals.close()
        self._departures.close()

    def deploy(self, app, replicas, requests, kind="Deployment", metadata=None, **spec):
        """kube-scheduler places its pods, and its budget lets one at a time go."""
        spec |= {
            "schedulerName": "default-scheduler",
            "terminationGracePeriodSeconds": _STOP_SECONDS,
        }
        template = manifests.pod(
            app, requests, {"labels": {"app": app}, **(metadata or {})}, **spec
        )
        budget = manifests.budget_of_one(template)
        self.cluster.create(manifests.workload(kind, template, replicas), budget)
        self._replicas[app] = replicas
        self._wait_until_whole()

    def _wait_until_whole(self):
        """Until every replica is Ready, and each budget knows."""

        def is_whole():
            budgets = self._client.items(_BUDGETS)
            ready = sum(
                app_of(pod) in self._replicas and is_ready(pod) for pod in self._pods().values()
            )
            return ready == sum(self._replicas.values()) and all(
                each["status"]["disruptionsAllowed"] for each in budgets
            )

        eventually(is_whole)

    def switch_to_lambdag(self):
        self._opt_in("true")
        probe = manifests.pod("probe", {}, schedulerName="default-scheduler")
        eventually(lambda: self.cluster.accepts(probe)["spec"]["schedulerName"] == "lambda-g")

    def plan(self, *flags):
        """Saves a plan, and returns the report."""
        config = self.release.config_file()
        arguments = f"--save={self._plan_file}", f"--config={config}", "-o", "json", *flags
        result = lambdag("rebalance", self._access, *arguments)
        assert result.returncode == 0, result.stderr
        self._before = self._pods()
        return json.loads(result.stdout)

    def audit(self):
        return as_json("audit", self._access, "--no-replay")

    def do_as_the_audit_says(self):
        """Runs the commands that it prints, with no flag of our own. Returns its report."""
        found, self._before = self.audit(), self._pods()
        text = lambdag("audit", self._access, "--no-replay").stdout
        lines = (line.strip() for line in text.splitlines())
        commands = [shlex.split(line) for line in lines if line.startswith("lambdag ")]
        assert [each[1] for each in commands] == ["rebalance", "apply"], text
        for each in commands:
            subprocess.run([sys.executable, "-m", *each], cwd=self._plan_file.parent, check=True)
        return found

    def start_applying(self):
        command = [sys.executable, "-m", "lambdag", "apply", self._plan_file, self._access]
        return self.cluster.sandbox.workspace.start("apply", command)

    def apply(self):
        self.finish(self.start_applying())

    def finish(self, applying, code=0):
        any(applying.process.poll() is not None for _ in polls(60))
        assert applying.process.poll() == code, applying.log.read_text()

    def has_evicted(self):
        return self._departures.has_any()

    def departures(self):
        return self._departures.so_far()

    def check_went_as_planned(self, plan):
        moves = plan["moves"]
        victims = [move["pod"].removeprefix("default/") for move in moves]
        assert sorted(each.name for each in self.departures()) == sorted(victims)
        known = {pod["metadata"]["uid"] for pod in self._before.values()}
        new = [pod for pod in self._pods().values() if pod["metadata"]["uid"] not in known]
        assert sorted((app_of(pod), pod["spec"].get("nodeName")) for pod in new) == sorted(
            (app_of(self._before[name]), move["to"])
            for name, move in zip(victims, moves, strict=True)
        )
        placements = self.cluster.placements()
        for key, node in plan["placements"].items():
            if key.startswith("default/"):
                assert placements.get(key.removeprefix("default/")) == node
        eventually(lambda: self.kubelet.rejected or all(map(is_ready, self._pods().values())))
        self.check_no_harm(tainted=plan["emptiedNodes"])

    def check_no_harm(self, tainted=()):
        departures = self.departures()
        assert all(each.was_evicted for each in departures)
        assert broken_budgets(departures, self._replicas) == []
        assert self.kubelet.rejected == {}
        eventually(lambda: not self.cluster.stand_ins() and self.tainted() == list(tainted))

    def tainted(self):
        nodes = self._client.items(NODES)
        return [each["metadata"]["name"] for each in nodes if each["spec"].get("taints")]

    def _pods(self):
        return {pod["metadata"]["name"]: pod for pod in self._client.items(PODS)}

    def _opt_in(self, value):
        labels = {"metadata": {"labels": {OPT_IN: value}}}
        self._client.request("PATCH", f"{NAMESPACES}/default", labels)
