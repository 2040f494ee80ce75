"""Which pods may move, from manifests as people write them."""

import copy
import json

import numpy as np
import pytest

from lambdag.config.config import Config
from lambdag.inputs.files import kinds
from lambdag.inputs.live.trimming import Trimmer
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.pods.template import unpacked
from lambdag.model.values import times
from lambdag.offline.api_server.server import load
from lambdag.planner import queries
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.moves.search.request import MoveRequest
from lambdag.planner.moves.trial import Change, MoveTrial
from lambdag.sandbox import manifests
from tests import device_manifests, networks, objects
from tests.helpers import GPU, POOL_TAINT, anti_affinity, node_affinity, term

NOW = times.unix_time("2026-06-01T12:00:00Z")
WEB = {"app": "web"}
MOVABLE = {"lambdag.io/movable": "true"}
CA = "cluster-autoscaler.kubernetes.io/"
KARPENTER = "karpenter.sh/do-not-disrupt"
CONSENT = 'lacks the annotation lambdag.io/movable: "true"'
OPT_IN = "lambdag.io/schedule"
THEIRS = {"schedulerName": "default-scheduler"}
IGNORE_DISRUPTION = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL_ON_KILL = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [137]}}
VERSIONS = {"Job": "batch/v1", "ReplicationController": "v1", "Rollout": "example.com/v1"}


def ago(seconds):
    return times.timestamp(NOW - seconds)


def running(seconds=86_400, ready="True"):
    conditions = [{"type": "Ready", "status": ready}]
    return {"phase": "Running", "startTime": ago(seconds), "conditions": conditions}


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return copy.deepcopy(changes)
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def owned_by(kind, name):
    reference = {"apiVersion": VERSIONS.get(kind, "apps/v1"), "kind": kind, "name": name}
    return {"ownerReferences": [reference | {"uid": name, "controller": True}]}


def replicas(count=2, kind="ReplicaSet", owner="web", marks=None, labels=None, **spec):
    """The pods OWNER-0, OWNER-1 and so on, each on the node with its number."""
    metadata = {"labels": WEB | (labels or {}), "annotations": marks or {}, **owned_by(kind, owner)}
    return [
        manifests.pod(f"{owner}-{n}", {"cpu": 1}, metadata, nodeName=f"n{n}", **spec)
        for n in range(count)
    ]


def changed(pods, index=0, **changes):
    return [merged(pod, changes) if n == index else pod for n, pod in enumerate(pods)]


def controller(kind="ReplicaSet", name="web", template=None, metadata=None, status=None, **spec):
    made = {"metadata": {"labels": WEB}, "spec": manifests.pod("", {"cpu": 1})["spec"]}
    size = {"parallelism": 2} if kind == "Job" else {"replicas": 2}
    selector = WEB if kind == "ReplicationController" else {"matchLabels": WEB}
    spec = size | {"selector": selector, "template": merged(made, template or {})} | spec
    version, metadata = VERSIONS.get(kind, "apps/v1"), {"uid": name, **(metadata or {})}
    return objects.manifest(
        version, kind, name, "default", metadata, spec=spec, status=status or {}
    )


def marked(marks, **spec):
    return replicas(marks=marks, **spec)


def with_template(pod_spec=None, **spec):
    return [*replicas(**(pod_spec or {})), controller(template={"spec": spec})]


def job(status=None, count=2, **spec):
    pods = replicas(count, "Job", marks=MOVABLE)
    return [*pods, controller("Job", status=status, parallelism=count, **spec)]


def stateful(*revisions, status=None, **spec):
    pods = replicas(kind="StatefulSet", marks=MOVABLE)
    for n, revision in enumerate(revisions):
        pods = changed(pods, n, metadata={"labels": {"controller-revision-hash": revision}})
    return [*pods, controller("StatefulSet", status=status, **spec)]


def revision(name, count):
    pods = replicas(count, owner=f"web-{name}", labels={"pod-template-hash": name})
    return changed(pods, metadata={"name": "web-0"}) if name == "a1" else pods


def revisions(wanted_of_new):
    parent = owned_by("Rollout", "web")
    new = controller(name="new", metadata=parent, replicas=wanted_of_new)
    return [*replicas(), controller(metadata=parent), new]


def gang(count, size, marks=MOVABLE, kind="ReplicaSet"):
    marks = {"lambdag.io/gang-size": str(size), **marks}
    return replicas(count, kind, marks=marks, labels={"lambdag.io/gang": "g"})


def budget(name="b", allowed=None, selector=None, generation=1, **spec):
    found = objects.budget(name, WEB, allowed, **spec)
    found["spec"]["selector"] = found["spec"]["selector"] if selector is None else selector
    if allowed is not None:
        found["metadata"]["generation"], found["status"]["observedGeneration"] = generation, 1
    return found


def mounting(*volumes, marks=None):
    return changed(marked(marks), spec={"volumes": list(volumes)})


def with_claim(users=1, modes=("ReadWriteOnce",), **volume):
    pods = replicas()
    for n in range(users):
        pods = changed(pods, n, spec={"volumes": objects.mounts("data")})
    claim = objects.claim("data", bound_to="pv", accessModes=list(modes))
    return [*pods, claim, objects.volume("pv", phase="Bound", **volume)]


def nodes():
    size = {"cpu": 8, GPU: 8}
    return [manifests.node(f"n{n}", size, {objects.ZONE: "ab"[n % 2]}) for n in range(4)]


SCRATCH = {"name": "scratch", "emptyDir": {}}
LOGS = {"name": "logs", "hostPath": {"path": "/var/log"}}
LONG_NAMES = [{"name": f"{'cache-' * 9}{n}", "emptyDir": {}} for n in range(2)]
EPHEMERAL = {"name": "work", "ephemeral": {"volumeClaimTemplate": {"spec": objects.claim_spec("")}}}
IN_ZONE_A = node_affinity(term(objects.ZONE, "In", "a"))
SPREAD = [objects.spread(WEB, matchLabelKeys=["pod-template-hash"])]
PORT = [manifests.container({"cpu": 1}, ports=[{"containerPort": 80, "hostPort": 80}])]

# What keeps the pod web-0 where it is, and the words that say so.
STAYS = {
    "bare": (changed(marked(MOVABLE), metadata={"ownerReferences": []}), "has no controller"),
    "DaemonSet": (replicas(kind="DaemonSet", marks=MOVABLE), "belongs to its node"),
    "mirror": (marked({"kubernetes.io/config.mirror": "x", **MOVABLE}), "belongs to its node"),
    "terminating": (changed(replicas(), metadata={"deletionTimestamp": ago(0)}), "is terminating"),
    "not Ready": (changed(marked(MOVABLE), status=running(ready="False")), "is not Ready"),
    "starting": (changed(replicas(), status={"phase": "Pending"}), "is not Ready"),
    "critical": (marked(MOVABLE, priorityClassName="system-node-critical"), "system-critical"),
    "kube-system": (changed(marked(MOVABLE), metadata={"namespace": "kube-system"}), "kube-system"),
    "unknown class": (replicas(priorityClassName="gold"), "no PriorityClass gold"),
    "young": (changed(replicas(), status=running(599)), "less than 600 s"),
    "young, in another time zone": (
        changed(replicas(), status=running() | {"startTime": "2026-06-01T06:55:00-05:00"}),
        "less than 600 s",
    ),
    "created lately": (
        changed(replicas(), metadata={"creationTimestamp": ago(5)}, status={"phase": "Running"}),
        "less than 600 s",
    ),
    "not movable": (marked({"lambdag.io/movable": "false", CA + "safe-to-evict": "true"}), "false"),
    "misspelt mark": (marked({"lambdag.io/movable": "no"}), 'movable: "no"'),
    "not safe to evict": (marked({CA + "safe-to-evict": "false", **MOVABLE}), "safe-to-evict"),
    "descheduler": (marked({"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}), "prefer"),
    "Koordinator": (marked({"scheduling.koordinator.sh/eviction-cost": "2147483647"}), "cost"),
    "KAI": (replicas(labels={"kai.scheduler/preemptibility": "non-preemptible"}), "kai"),
    "Karpenter": (marked({KARPENTER: "true", **MOVABLE}), KARPENTER),
    "Karpenter, for a time": (changed(marked({KARPENTER: "1h30m"}), status=running(5399)), "1h30m"),
    "Karpenter, misspelt": (changed(marked({KARPENTER: "1 hour"}), status=running()), "1 hour"),
    "single replica": (replicas(1), f"only Ready replica of its workload, and {CONSENT}"),
    "sibling not Ready": (changed(replicas(), 1, status=running(ready="False")), "only Ready"),
    "sibling terminating": (changed(replicas(), 1, metadata={"deletionTimestamp": ago(0)}), "only"),
    "sibling pending": (changed(replicas(), 1, spec={"nodeName": ""}), "only Ready"),
    "StatefulSet": (replicas(kind="StatefulSet"), f"a StatefulSet, and {CONSENT}"),
    "Job": (replicas(kind="Job"), f"a Job, and {CONSENT}"),
    "unknown owner": (replicas(kind="Rollout"), f"may not make its pods again, and {CONSENT}"),
    "emptyDir": (mounting(SCRATCH), f"its volume scratch, and {CONSENT}"),
    "hostPath": (mounting(LOGS), "its volume logs"),
    "ephemeral volume": (mounting(EPHEMERAL), "its volume work"),
    "one volume not listed": (
        mounting(SCRATCH, LOGS, marks={CA + "safe-to-evict-local-volumes": "scratch"}),
        "its volume logs",
    ),
    "local volume": (with_claim(at={objects.HOSTNAME: "n0"}), "bound to its node"),
    "hostPath volume": (with_claim(hostPath={"path": "/data"}), "bound to its node"),
    "shared disk": (with_claim(users=2), "only one node can attach"),
    "missing claim": (mounting(*objects.mounts("data"), marks=MOVABLE), "was not found"),
    "missing volume": (with_claim()[:-1], "volume was not found"),
    "spent budget": ([*marked(MOVABLE), budget(allowed=0)], "default/b, which allows no"),
    "minAvailable": ([*replicas(), budget(minAvailable=2)], "allows no disruption"),
    "maxUnavailable": ([*replicas(), budget(maxUnavailable="0%")], "allows no disruption"),
    "budget spent by a sibling": (
        [*changed(replicas(3), 2, status=running(ready="False")), budget(maxUnavailable=1)],
        "allows no disruption",
    ),
    "budget for all": ([*replicas(), budget(allowed=0, selector={})], "allows no disruption"),
    "budget for a pod with no labels": (
        [*changed(replicas(), metadata={"labels": None}), budget(allowed=0, selector={})],
        "allows no disruption",
    ),
    "two budgets": ([*replicas(), budget("b", 1), budget("c", 1, {})], "default/b and default/c"),
    "budget just edited": ([*replicas(), budget(allowed=1, generation=2)], "out of date"),
    "being evicted": (
        [*replicas(), merged(budget(allowed=1), {"status": {"disruptedPods": {"web-0": ago(1)}}})],
        "is being evicted",
    ),
    "rollout, by its pods": ([*revision("a1", 2), *revision("b2", 1)], "mid-rollout"),
    "rollout, by its ReplicaSets": (revisions(1), "mid-rollout"),
    "rollout, by its Deployment": (
        [*revision("a1", 2), controller("Deployment", template={"spec": {"nodeSelector": WEB}})],
        "its template differs in its nodeSelector",
    ),
    "missing device claim": (
        replicas(resourceClaims=device_manifests.claiming("gpu")),
        "the ResourceClaim default/gpu, which was not found",
    ),
    "Deployment that scales down": (
        [*revision("a1", 3), controller("Deployment")],
        "wants fewer pods than it has",
    ),
    "StatefulSet of two revisions": (stateful("a", "b"), "mid-rollout"),
    "StatefulSet with an update": (stateful("a", "a", status={"updateRevision": "b"}), "rollout"),
    "ordered, with one not Ready": (
        changed(stateful(), 1, status=running(ready="False")),
        "only once the one before is ready",
    ),
    "scaling down": ([*replicas(), controller(replicas=1)], "wants fewer pods"),
    "owner being deleted": (
        [*replicas(), controller(metadata={"deletionTimestamp": ago(0)})],
        "is being deleted",
    ),
    "new selector": (with_template(nodeSelector={"disk": "ssd"}), "its nodeSelector"),
    "new node affinity": (with_template(affinity=IN_ZONE_A), "its node affinity"),
    "new anti-affinity": (with_template(affinity=anti_affinity(WEB)), "rules about other pods"),
    "new host port": (with_template(containers=PORT), "its host ports"),
    "new claim": (with_template(volumes=objects.mounts("data")), "its volumes"),
    "new device": (with_template(resourceClaims=device_manifests.claiming("c")), "resourceClaims"),
    "new class": (with_template(priorityClassName="gold"), "its priorityClassName"),
    "relabelled": (
        [
            *replicas(labels={"role": "primary"}),
            controller(template={"metadata": {"labels": {"role": "standby"}}}),
        ],
        "its labels",
    ),
    "pinned template": (with_template(nodeName="n0"), "names a node"),
    "gated template": (with_template(schedulingGates=[{"name": "example.com/g"}]), "gates"),
    "no retries": (job(backoffLimit=0), "would use up its backoffLimit"),
    "last retry": (job({"failed": 5}), "would use up its backoffLimit"),
    "last retry of an index": (job(backoffLimitPerIndex=1), "backoffLimitPerIndex"),
    "exit code first": (job(podFailurePolicy={"rules": [FAIL_ON_KILL, IGNORE_DISRUPTION]}), "fail"),
    "suspended": (job(suspend=True), "is suspended"),
    "gang": (gang(2, 2, marks={}), f"is in a gang, and {CONSENT}"),
    "spare member": (gang(3, 2, marks={}), CONSENT),
    "gang with a protected member": (
        changed(gang(2, 2), 1, metadata={"annotations": {KARPENTER: "true"}}),
        f"moves only as a whole, and its pod web-1 has the annotation {KARPENTER}",
    ),
    "gang whose spare is not Ready": (
        changed(gang(3, 2), 2, status=running(ready="False")),
        "its pod web-2 is not Ready",
    ),
    "gang over its budget": ([*gang(2, 2), budget(allowed=1)], "That is 2 evictions"),
    "gang over its retries": (
        [*gang(2, 2, kind="Job"), controller("Job", backoffLimit=2)],
        "backoffLimit",
    ),
    "ordered gang": ([*gang(2, 2, kind="StatefulSet"), controller("StatefulSet")], "only once"),
    "incomplete gang": (gang(2, 3), "is below its minimum"),
    "another scheduler's": (replicas(schedulerName="volcano"), "another scheduler"),
    "template of another scheduler": (with_template(schedulerName="volcano"), "another scheduler"),
    "opted out": (replicas(labels={OPT_IN: "false"}, **THEIRS), "another scheduler"),
    "lambdag's own": (replicas(labels={"app.kubernetes.io/name": "lambda-g"}, **THEIRS), "another"),
}

# The nearest cases in which it may move.
MOVES = {
    "no status and no owner in the input": replicas(),
    "with its ReplicaSet": [*changed(replicas(), status=running(600)), controller()],
    "ReplicationController": [
        *replicas(kind="ReplicationController"),
        controller("ReplicationController"),
    ],
    "no status, though created lately": changed(replicas(), metadata={"creationTimestamp": ago(5)}),
    "Running, with no conditions": changed(replicas(), status={"phase": "Running"}),
    "high priority": [*replicas(priorityClassName="c"), objects.priority_class("c", 10**9)],
    "Koordinator's price": marked({"scheduling.koordinator.sh/eviction-cost": "100"}),
    "KAI": replicas(labels={"kai.scheduler/preemptibility": "preemptible"}),
    "Karpenter": marked({KARPENTER: "false"}),
    "Karpenter's time is over": changed(marked({KARPENTER: "1.5h"}), status=running(5400)),
    "single replica": replicas(1, marks=MOVABLE),
    "safe to evict": replicas(1, marks={CA + "safe-to-evict": "true"}, volumes=[SCRATCH]),
    "StatefulSet": stateful("a", "a", status={"updateRevision": "a"}),
    "parallel, with one not Ready": changed(
        stateful(podManagementPolicy="Parallel"), 1, status=running(ready="False")
    ),
    "unknown owner": replicas(kind="Rollout", marks=MOVABLE),
    "local data": mounting(SCRATCH, LOGS, EPHEMERAL, marks=MOVABLE),
    "memory": mounting({"name": "shm", "emptyDir": {"medium": "Memory"}}),
    "ConfigMap": mounting({"name": "config", "configMap": {"name": "web"}}),
    "listed volumes": mounting(
        *LONG_NAMES,
        marks={CA + "safe-to-evict-local-volumes": ", ".join(v["name"] for v in LONG_NAMES)},
    ),
    "zonal volume": with_claim(at={objects.ZONE: "a"}),
    "shared file system": with_claim(users=2, modes=["ReadWriteMany"]),
    "budget": [*replicas(), budget(allowed=1)],
    "minAvailable": [*replicas(), budget(minAvailable="50%")],
    "budget of others": [*replicas(), budget(allowed=0, selector={"matchLabels": {"app": "db"}})],
    "budget with no selector": [
        *replicas(),
        merged(budget(allowed=0), {"spec": {"selector": None}}),
    ],
    "rollout has ended": revisions(0),
    "old revision is terminating": [
        *revision("a1", 2),
        *changed(revision("b2", 1), metadata={"deletionTimestamp": ago(0)}),
    ],
    "admission has added rules": with_template({"affinity": IN_ZONE_A, "nodeSelector": {"a": "b"}}),
    "matchLabelKeys": [
        *replicas(labels={"pod-template-hash": "x"}, topologySpreadConstraints=SPREAD),
        controller(template={"spec": {"topologySpreadConstraints": SPREAD}}),
    ],
    "retries to spare": job({"failed": 4}),
    "retries of an index": job(backoffLimitPerIndex=2),
    "ignored disruption": job(
        backoffLimit=0, podFailurePolicy={"rules": [IGNORE_DISRUPTION, FAIL_ON_KILL]}
    ),
    "gang": [*gang(2, 2), budget(allowed=2)],
    "spare member": [
        *changed(gang(3, 2), 1, metadata={"annotations": {KARPENTER: "true"}}),
        budget(allowed=1),
    ],
    "namespace has yet to opt in": replicas(**THEIRS),
}


class Case:
    def __init__(self, snapshot, **options):
        self.scheduler = load(snapshot, Config())
        self.cluster = self.scheduler.cluster
        self.protections = Protections(self.cluster, NOW, **{"assumes_opt_in": True} | options)
        self.pods = {pod.name: pod for pod, _ in self.cluster.placements.values()}
        self.pod = self.pods["web-0"]

    @property
    def why(self):
        return self.protections.why_stays(self.pod)

    def trial(self):
        return MoveTrial(self.scheduler.filters, self.scheduler.profiles, self.protections)

    def move(self, trial, name, node_name):
        """Returns the harm that it does."""
        victim, row = (
            self.cluster.placements[self.pods[name].uid],
            self.cluster.table.rows[node_name],
        )
        (new,) = trial.evict([victim.pod])
        harm = self.protections.keep_harmless(new, victim.row, np.arange(4) == row)
        trial.add(Change(trial.assign(trial.filters.for_pod(new), row), victim))
        return harm


@pytest.fixture
def case(read):
    def make(documents, cluster_nodes=None, **options):
        return Case(read(json.dumps([*(cluster_nodes or nodes()), *documents])), **options)

    return make


def saved(documents, **header):
    """What `lambdag snapshot` writes for these objects."""
    wire_types = {kind.name: kind.wire_type for kind in kinds.ALL}
    items = [objects.manifest("lambdag.io/v1", "Snapshot", "cluster", **header)]
    for each in copy.deepcopy([*nodes(), *documents]):
        each["metadata"].setdefault("uid", each["metadata"]["name"])
        identity = {"apiVersion": each["apiVersion"], "kind": each["kind"]}
        items.append(identity | Trimmer(Config()).trimmed(each, wire_types[each["kind"]]))
    return json.dumps(items)


@pytest.mark.parametrize(("documents", "words"), STAYS.values(), ids=STAYS)
def test_a_protected_pod_stays(case, documents, words):
    assert words in case(documents).why


@pytest.mark.parametrize("documents", MOVES.values(), ids=MOVES)
def test_a_pod_that_nothing_protects_may_move(case, documents):
    assert case(documents).why is None


@pytest.mark.parametrize(
    "name",
    [
        *("not Ready", "young", "emptyDir", "hostPath", "hostPath volume", "not safe to evict"),
        *("Karpenter", "descheduler", "Koordinator", "budget just edited", "being evicted"),
        *("rollout, by its ReplicaSets", "StatefulSet with an update", "new selector"),
        *("last retry", "exit code first", "template of another scheduler"),
    ],
)
def test_a_snapshot_keeps_what_protects_a_pod(read, name):
    documents, words = STAYS[name]
    if not any(each["metadata"]["name"] == "web" for each in documents):
        documents = [*documents, controller()]
    assert words in Case(read(saved(documents, hasLocalVolumes=True))).why


def test_a_snapshot_keeps_a_templates_digest_and_none_of_its_secrets(read):
    container = manifests.container({"cpu": 1}, env=[{"name": "PASSWORD", "value": "hunter2"}])
    volumes = [{"name": "key", "hostPath": {"path": "/hunter2"}}]
    secret = {"annotations": {"token": "hunter2"}}
    owner = controller(
        template={"metadata": secret, "spec": {"containers": [container], "volumes": volumes}}
    )
    marks = {"controller.kubernetes.io/pod-deletion-cost": "-7"}
    text = saved([*marked(marks), owner], hasLocalVolumes=True)
    assert "hunter2" not in text
    found = Case(read(text))
    assert (found.why, found.protections.tie_break(found.pod)) == (None, -7)

    def digest_with(manifest):
        live = catalog.REPLICA_SETS.convert(wire.decode(manifest, catalog.REPLICA_SETS.wire_type))
        found.cluster.objects.put(catalog.REPLICA_SETS, "default/web", live)
        found.protections.forget()
        return found.protections.describe(found.pod, "n0", "n1").template

    digest = found.protections.describe(found.pod, "n0", "n1").template
    assert digest == digest_with(owner) != digest_with(controller())


@pytest.mark.parametrize("kind", [catalog.REPLICA_SETS, catalog.STATEFUL_SETS, JOBS])
def test_an_export_gives_the_digest_that_the_cluster_gives(case, kind):
    owner = controller(kind.name, template={"spec": {"topologySpreadConstraints": SPREAD}})
    found = case([*replicas(kind=kind.name), owner])
    live = kind.convert(wire.decode(owner, kind.wire_type))
    digest = found.protections.describe(found.pod, "n0", "n1").template
    assert digest == unpacked(live.template, "default").digest


def test_a_deployment_gives_the_template_that_its_replica_set_would(case):
    def digest(owner):
        found = case([*revision("a1", 2), owner])
        assert found.why is None
        return found.protections.describe(found.pod, "n0", "n1").template

    hashed = {"metadata": {"labels": {"pod-template-hash": "a1"}}}
    assert digest(controller("Deployment")) == digest(controller("ReplicaSet", "web-a1", hashed))
    assert digest(controller("Deployment"))


def test_an_old_snapshot_does_not_say_how_many_pods_a_replica_set_wants(read):
    parent = owned_by("Deployment", "web")
    today, earlier = (controller(name=name, metadata=parent) for name in ("web", "earlier"))
    old = [each | {"spec": {"selector": {"matchLabels": WEB}}} for each in (today, earlier)]
    assert Case(read(saved([*replicas(), *old]))).why is None


def test_an_old_snapshot_moves_no_pod_whose_volumes_may_be_local(read):
    def why(*names, marks=None):
        pods = mounting(*({"name": name} for name in names), marks=marks)
        return Case(read(saved([*pods, controller(template={"spec": {"containers": []}})]))).why

    assert "old snapshot does not record" in why("kube-api-access-x7k2p", "scratch")
    assert why("kube-api-access-x7k2p") is why("scratch", marks=MOVABLE) is None


@pytest.mark.parametrize(
    ("documents", "unseen", "words"),
    [
        (replicas(), [], "is gone or has ended"),
        ([*replicas(), controller(metadata={"uid": "another"})], [], "is gone or has ended"),
        (job({"conditions": [{"type": "Failed", "status": "True"}]}), [], "is gone or has ended"),
        (replicas(), ["replicasets.apps"], "could not be listed"),
        ([*replicas(), controller()], ["poddisruptionbudgets.policy"], "could not be listed"),
    ],
)
def test_in_a_cluster_nothing_that_is_missing_is_assumed(read, documents, unseen, words):
    assert words in Case(read(saved(documents, unseen=unseen))).why


@pytest.mark.parametrize(
    ("documents", "needs_opt_in", "needs_webhook"),
    [
        (replicas(), False, False),
        (replicas(schedulerName="lambda-g-strict"), False, False),
        (replicas(**THEIRS), True, True),
        ([*replicas(**THEIRS), objects.namespace("default", **{OPT_IN: "true"})], False, True),
        ([*replicas(**THEIRS), objects.namespace("default", **{OPT_IN: "other"})], True, True),
        (replicas(labels={OPT_IN: "lambda-g"}, **THEIRS), False, True),
        (with_template(THEIRS), False, False),
        (with_template(**THEIRS), True, True),
        (
            [
                *replicas(**THEIRS),
                controller(template={"metadata": {"labels": {OPT_IN: "true"}}, "spec": THEIRS}),
            ],
            False,
            True,
        ),
    ],
)
def test_the_template_and_the_label_say_who_schedules_a_replacement(
    case, documents, needs_opt_in, needs_webhook
):
    for is_serving, stays in ((True, needs_opt_in), (False, needs_webhook)):
        found = case(documents, assumes_opt_in=False, is_webhook_serving=is_serving)
        assert (found.protections.needs_opt_in(found.pod), bool(found.why)) == (stays, stays)


def test_only_our_own_values_of_the_label_opt_in(case):
    found = case([*replicas(**THEIRS), objects.namespace("default", **{OPT_IN: "true"})])
    found.cluster.origin = found.cluster.origin._replace(opt_in_values=("research",))
    assert found.protections.needs_opt_in(found.pod)


def test_a_replacement_has_the_larger_of_each_request(case):
    def requests(own, of_template):
        pods = replicas(containers=[manifests.container(own)])
        container = {"name": "c", "image": "app", "resources": {"limits": of_template}}
        found = case([*pods, controller(template={"spec": {"containers": [container]}})])
        new = found.protections.replacement(found.pod)
        assert (new.uid, new.node_name) == (found.pod.uid, "")
        return new.requests is found.pod.requests or dict(new.requests)

    assert requests({"cpu": 2}, {"cpu": 1, GPU: 1}) == {"cpu": 2000, GPU: 1, "pods": 1}
    assert requests({"cpu": 2}, {"cpu": 1}) is True


@pytest.mark.parametrize(
    ("documents", "tolerates"),
    [
        (replicas(**THEIRS), True),
        (with_template({"tolerations": [POOL_TAINT | {"operator": "Equal"}]}), False),
        (with_template({"tolerations": [POOL_TAINT]}, tolerations=[POOL_TAINT]), True),
    ],
)
def test_a_replacement_tolerates_our_pool_by_its_template_or_the_webhook(
    case, documents, tolerates
):
    found = case(documents, changed(nodes(), 3, spec={"taints": [POOL_TAINT]}))
    new = found.protections.replacement(found.pod)
    assert new.constraints.accepts(found.cluster.node("n3")) == tolerates


def test_a_gang_moves_whole_unless_it_can_spare_the_member(case):
    def names(documents):
        found = case(documents)
        return [pod.name for pod in found.protections.goes_with(found.pod)]

    assert names(gang(2, 2)) == ["web-0", "web-1"]
    assert names(gang(3, 2)) == ["web-0"]
    group = networks.volcano_group("g", 2, minTaskMember={"leader": 1})
    members = replicas(3, marks={"scheduling.k8s.io/group-name": "g", **MOVABLE})
    leader = {"annotations": {"volcano.sh/task-spec": "leader"}}
    assert names([group, *changed(members, 0, metadata=leader)]) == ["web-0", "web-1", "web-2"]
    assert names([group, *changed(members, 1, metadata=leader)]) == ["web-0"]


@pytest.mark.parametrize("documents", [replicas(), gang(3, 2)])
def test_a_trial_move_does_not_change_what_its_siblings_may_do(case, documents):
    found = case([*documents, budget(allowed=1)])
    with found.trial() as trial:
        found.move(trial, "web-1", "n3")
        assert found.why is None
        found.protections.forget()
        assert found.why is None
        assert found.protections.goes_with(found.pod) == [found.pod]
        moved = found.cluster.placements["default/web-1"].pod
        assert found.protections.why_stays(moved) == "has been moved already"


def test_a_jobs_retries_add_up_over_a_plan(case):
    found = case(job(count=3, backoffLimit=3))
    with found.trial() as trial:
        assert found.move(trial, "web-0", "n2") is found.move(trial, "web-1", "n3") is None
        assert "would use up its backoffLimit" in found.move(trial, "web-2", "n0")


def test_a_resting_workload_stays(case):
    assert "moved lately" in case(replicas(), resting=lambda pod: True).why


@pytest.mark.parametrize(
    ("kind", "marks", "gpus", "cost"),
    [
        ("ReplicaSet", {}, 2, 1),
        ("Job", {}, 0, 1),
        ("Job", {}, 2, 7),
        ("Job", {"lambdag.io/checkpointed-at": "2026-06-01T13:30:00+02:00"}, 2, 2),
        ("Job", {"lambdag.io/checkpointed-at": ago(10**6)}, 2, 7),
        ("Job", {"lambdag.io/checkpointed-at": ago(-60)}, 2, 1),
        ("Job", {"lambdag.io/checkpointed-at": "2026-13-01T00:00:00Z"}, 2, 7),
        ("ReplicaSet", {"scheduling.k8s.io/group-name": "g"}, 2, 7),
    ],
)
def test_a_move_costs_one_and_the_gpu_hours_lost(case, kind, marks, gpus, cost):
    pods = replicas(kind=kind, marks=marks, containers=[manifests.container({GPU: gpus})])
    found = case(changed(pods, status=running(3 * 3600)))
    assert found.protections.cost(found.pod) == cost


def test_claimed_devices_count_as_gpus(case):
    result = {"request": "r0", "driver": device_manifests.DRIVER, "pool": "n0"}
    results = [result | {"device": name} for name in ("a", "b")]
    claim = device_manifests.claim("c") | {
        "status": {"allocation": {"devices": {"results": results}}}
    }
    spec = {"resourceClaims": device_manifests.claiming("c")}
    found = case([claim, *changed(replicas(kind="Job"), spec=spec, status=running(3600))])
    assert found.protections.cost(found.pod) == 3


def tainted(key, effect="NoSchedule"):
    return {"spec": {"taints": [{"key": key, "effect": effect}]}}


@pytest.mark.parametrize(
    ("change", "may_empty", "may_fill", "may_leave"),
    [
        ({}, True, True, True),
        (tainted("example.com/busy", "PreferNoSchedule"), True, True, True),
        ({"spec": {"unschedulable": True}}, False, False, True),
        (tainted("ToBeDeletedByClusterAutoscaler"), False, False, True),
        (tainted("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule"), False, False, True),
        (tainted("karpenter.sh/disrupted"), False, False, True),
        (tainted("node.kubernetes.io/unreachable"), False, False, True),
        (tainted("node.kubernetes.io/disk-pressure"), False, False, True),
        ({"metadata": {"annotations": {CA + "scale-down-disabled": "true"}}}, False, True, True),
        ({"metadata": {"annotations": {CA + "scale-down-disabled": "false"}}}, True, True, True),
        ({"metadata": {"annotations": {KARPENTER: "true"}}}, False, True, False),
    ],
)
def test_the_marks_on_a_node(case, change, may_empty, may_fill, may_leave):
    found = case(replicas(), changed(nodes(), **change))
    assert (found.protections.why_node_stays(0) is None) == may_empty
    assert found.protections.fillable().tolist() == [may_fill, True, True, True]
    assert (found.why is None) == may_leave


def test_the_search_empties_a_node_only_if_its_pods_may_go(case):
    def moves(documents):
        found = case(documents)
        plan = queries.find_moves(found.scheduler, MoveRequest(goal="empty-nodes"), NOW).plan
        return [(move.source, move.budget) for move in plan.moves]

    # The replica on n1 is the only one in its zone.
    assert moves([*replicas(3), budget(allowed=1)]) in ([("n0", "b")], [("n2", "b")])
    assert moves([*replicas(3), budget(allowed=0)]) == moves(replicas(2)) == []
