"""Rounds of moves beside the load, each on nodes of its own: automatic ones, and applied plans."""

import contextlib
import itertools
import json
import threading
import time
import traceback
from collections import Counter

import yaml

from lambdag.sandbox import manifests
from lambdag.sandbox.client import ALL_PODS, NODES, RequestFailed, object_path
from tests import chart, objects
from tests.chaos import verdicts
from tests.chaos.load import CORES, STRICT
from tests.chaos.verdicts import AREA, MOVES
from tests.cluster.departures import Departures, broken_budgets, is_ready
from tests.helpers import lambdag, polls

PODS = f"/api/v1/namespaces/{MOVES}/pods"
AUTOMATIC, APPLIED = "Pods moved automatically", "Pods moved by an applied plan"
STOPPED = "Plans that stopped, or lost their command"
_JOURNAL = f"/api/v1/namespaces/{chart.NAMESPACE}/configmaps/lambda-g-rebalance"
_BUDGETS = f"/apis/policy/v1/namespaces/{MOVES}/poddisruptionbudgets"
_REPLICA_SETS = f"/apis/apps/v1/namespaces/{MOVES}/replicasets"
_NODES, _REPLICAS = 4, 4
_ROUNDS_TO_MOVE = 6  # By then each kind of round must have moved a pod.
_SECONDS_TO_SETTLE = 150  # Longer than any fault, and than the leader's pause after a failed plan.


class Broken(Exception):
    """A promise that a round saw broken."""


class Moves:
    """Each round is judged before its workloads are deleted, which could hide what it left."""

    def __init__(self, cluster, release):
        self._sandbox, self._client = cluster.sandbox, cluster.client
        self._config = release.config_file()
        self._kubelet = self._sandbox.start_kubelet(seconds_to_ready=0.3, only_in=MOVES)
        self._rounds = 0
        self._stop = threading.Event()
        self.counts = Counter(dict.fromkeys((AUTOMATIC, APPLIED, STOPPED), 0))
        self.problems = []
        self._create(objects.namespace(MOVES))

    @contextlib.contextmanager
    def running(self):
        """It plays the last round to its end, and more if one kind has yet to move a pod."""
        self._stop.clear()
        thread = threading.Thread(target=self._run)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            thread.join()

    def _run(self):
        try:
            while not self._stop.is_set() or (self._unseen() and self._rounds < _ROUNDS_TO_MOVE):
                self._play_round(self._rounds)
                self._rounds += 1
            self.problems += [f"{kind}: none in {self._rounds} rounds" for kind in self._unseen()]
        except Broken as problem:
            self.problems.append(str(problem))
        except Exception:
            self.problems.append(traceback.format_exc())

    def _unseen(self):
        return [kind for kind in (AUTOMATIC, APPLIED) if not self.counts[kind]]

    def _play_round(self, number):
        names = [f"m{number}-{each}" for each in range(_NODES)]
        apps = dict.fromkeys((f"web{number}", f"api{number}"), _REPLICAS)
        made = [manifests.node(name, {"cpu": CORES}, {AREA: MOVES}) for name in names]
        made += [each for app in apps for each in _service(app)]
        self._create(*made)
        self._require(lambda: self._unsettled(apps, names))
        with contextlib.closing(self._patiently(Departures, self._client, PODS)) as departures:
            if number % 2:
                kind, victims = APPLIED, self._apply_a_plan(names)
            else:
                kind, victims = AUTOMATIC, self._ask_for_a_whole_node(f"large{number}")
            self._require(lambda: self._unsettled(apps, names))
            left = self._patiently(departures.so_far)
        problems = verdicts.wrong_moves(left, victims) + broken_budgets(left, apps)
        problems += [f"the kubelet failed {n}: {why}" for n, why in self._kubelet.rejected.items()]
        if problems:
            raise Broken("\n".join(problems))
        self.counts[kind] += len(left)
        self._delete(made)

    def _ask_for_a_whole_node(self, name):
        """Returns the names of the pods that are in the way."""
        pods = self._patiently(self._client.items, PODS)
        ((node, _),) = Counter(map(verdicts.node_of, pods)).most_common(1)
        earlier = self._patiently(self._progress).get("id")
        self._create(large := _pod(name, CORES, nodeSelector={objects.HOSTNAME: node}))

        def still_waits():
            progress = self._progress()
            # The leader then leaves these workloads alone for longer than we can wait.
            if progress.get("id") != earlier and progress.get("phase") == "Stopped":
                self.counts[STOPPED] += 1
                return []
            found = self._client.request("GET", object_path(large))
            return [] if is_ready(found) else [f"{name} got no room: {found['status']}"]

        self._require(still_waits)
        return {pod["metadata"]["name"] for pod in pods if verdicts.node_of(pod) == node}

    def _apply_a_plan(self, names):
        """Returns the names of its victims."""
        path = self._sandbox.workspace.folder / "plan.yaml"
        access = f"--kubeconfig={self._sandbox.kubeconfig}"
        flags = "--goal=empty-nodes", f"--config={self._config}", f"--save={path}", access

        def fails_to_plan():
            result = lambdag("rebalance", *flags)
            return [result.stderr] if result.returncode else []

        self._require(fails_to_plan, tries=20)  # It fails while the API server restarts.
        plan = yaml.safe_load(path.read_text())
        plan["clearings"] = [each for each in plan["clearings"] if each["frees"] in names]
        path.write_text(yaml.safe_dump(plan))
        result = lambdag("apply", path, access)
        if "Traceback" in result.stderr:
            raise Broken(f"lambdag apply crashed: {result.stderr}")
        self.counts[STOPPED] += bool(result.returncode)
        moves = [move for each in plan["clearings"] for move in each.get("moves", ())]
        return {move["pod"].partition("/")[2] for move in moves}

    def _progress(self):
        journal = self._client.request("GET", _JOURNAL).get("data", {})
        return json.loads(journal.get("progress", "{}"))

    def _unsettled(self, apps, names):
        progress = self._progress()
        nodes = [each for each in self._client.items(NODES) if each["metadata"]["name"] in names]
        problems = verdicts.left_by_moves(nodes, self._client.items(ALL_PODS), progress, apps)
        budgets = self._client.items(_BUDGETS)
        return problems + [
            f"the budget {each['metadata']['name']} allows no disruption"
            for each in budgets
            if not each["status"]["disruptionsAllowed"]
        ]

    def _create(self, *made):
        for manifest in made:
            self._patiently(self._client.create, manifest, done_if=409)

    def _delete(self, made):
        """The nodes go last, as an autoscaler would remove them."""
        for manifest in reversed(made):
            if manifest["kind"] != "Node":
                self._patiently(self._client.delete_now, object_path(manifest), done_if=404)

        def pods_left():
            self._client.delete_now(_REPLICA_SETS)
            self._client.delete_now(PODS)
            return [f"{pod['metadata']['name']} does not end" for pod in self._client.items(PODS)]

        self._require(pods_left)
        self._patiently(self._client.request, "DELETE", f"{NODES}?labelSelector={AREA}%3D{MOVES}")

    def _patiently(self, call, *arguments, done_if=0):
        """A write whose reply was lost with the API server may have landed."""
        for _ in polls(_SECONDS_TO_SETTLE):
            try:
                return call(*arguments)
            except RequestFailed as error:
                if error.status == done_if:
                    return None
                failure = error
        raise failure

    def _require(self, find_problems, tries=None):
        for _ in itertools.islice(polls(_SECONDS_TO_SETTLE), tries):
            if not (problems := self._patiently(find_problems)):
                return
            time.sleep(0.3)
        raise Broken("\n".join(problems))


def _pod(name, cores, **spec):
    metadata = {"namespace": MOVES, "labels": {"app": name}}
    spec = {"nodeSelector": {AREA: MOVES}, "terminationGracePeriodSeconds": 1, **STRICT, **spec}
    return manifests.pod(name, {"cpu": cores}, metadata, **spec)


def _service(app):
    spread = objects.spread({"app": app}, objects.HOSTNAME, when="ScheduleAnyway")
    template = _pod(app, 1, topologySpreadConstraints=[spread])
    return manifests.workload("Deployment", template, _REPLICAS), manifests.budget_of_one(template)
