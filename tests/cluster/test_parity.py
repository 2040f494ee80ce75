"""The real kube-scheduler and API server judge our messages and defaults."""

import json
import random

import yaml

from lambdag.filters import signatures
from lambdag.inputs.from_files import read_files
from lambdag.kube.watch.kinds import read_pod
from lambdag.model.api import fields
from lambdag.sandbox.client import NODES, PODS
from lambdag.sandbox.manifests import container, node, pod
from lambdag.scoring import registry as scoring_registry
from tests.differential.scenario import TAINTS, TOLERATIONS
from tests.helpers import GPU, anti_affinity, eventually, lambdag, node_affinity, term

TERMS = [
    term("zone", "In", "a"),
    term("zone", "NotIn", "a", "b"),
    term("size", "Gt", "3"),
    term("size", "Lt", "2"),
    term("size", "DoesNotExist"),
    term("zone", "Gt", "1"),
    {},
]


def random_node(chance, name):
    labels = {"zone": chance.choice("abc")} | chance.choice(
        [{}, {"size": str(chance.randrange(6))}]
    )
    size = {"cpu": chance.randint(1, 6), "memory": f"{chance.randint(1, 6)}Gi"}
    size |= {GPU: chance.randint(0, 2), "pods": chance.choice([0, 9, 9, 9])}
    taints = chance.sample(TAINTS, chance.choice([0, 0, 1, 2]))
    return node(name, size, labels, taints=taints, unschedulable=chance.random() < 0.15)


def random_spec(chance):
    """Every pod is repelled by the guard, so all stay pending and each reports its reasons."""
    requests = {"cpu": f"{chance.randint(0, 3000)}m", "memory": f"{chance.randint(0, 4)}Gi"}
    starters = [
        container({"cpu": chance.randint(0, 3)}, f"init{index}", **policy)
        for index, policy in enumerate(chance.choices([{}, {"restartPolicy": "Always"}], k=2))
    ]
    return {
        "containers": [container(requests | {GPU: chance.randint(0, 1)})],
        "initContainers": starters[: chance.randint(0, 2)],
        "tolerations": chance.sample(TOLERATIONS, chance.randint(0, 3)),
        "nodeSelector": chance.choice([{}, {}, {"zone": "b"}]),
        "affinity": chance.choice([{}, node_affinity(*chance.sample(TERMS, 2))]),
    }


def test_pending_messages_equal_kube_schedulers(cluster):
    chance = random.Random(0)
    for index in range(40):
        manifest = random_node(chance, f"n{index}")
        manifest["metadata"]["labels"]["region"] = "one"
        cluster.create(manifest)
    cluster.create(pod("guard", {"cpu": 1}, nodeName="n0", affinity=anti_affinity({}, "region")))
    specs = [random_spec(chance) for _ in range(80)]
    for index, spec in enumerate(specs):
        cluster.create(pod(f"ours{index}", {}, **spec))
        cluster.create(pod(f"theirs{index}", {}, schedulerName="default-scheduler", **spec))
    cluster.sandbox.start_kube_scheduler()
    cluster.start()

    messages = set()
    for index in range(len(specs)):
        ours, theirs = (cluster.wait_for_refusal(f"{who}{index}") for who in ("ours", "theirs"))
        assert ours["reason"] == theirs["reason"]
        # kube-scheduler goes on to say why preemption would not help.
        assert theirs["message"].startswith(ours["message"] + " ")
        messages.add(ours["message"])
    assert len(messages) > 40


HAND_WRITTEN = """
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: usual}
value: 10
globalDefault: true
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: high}
value: 1000
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: kata}
handler: kata
overhead: {podFixed: {cpu: 250m, memory: 120Mi}}
scheduling:
  nodeSelector: {runtime: kata}
  tolerations: [{key: kata, operator: Exists}]
---
apiVersion: v1
kind: LimitRange
metadata: {name: defaults, namespace: default}
spec:
  limits:
    - type: Container
      default: {ephemeral-storage: 2Gi}
      defaultRequest: {ephemeral-storage: 1Gi}
"""


def test_files_get_the_api_servers_defaults(cluster, tmp_path):
    def limited(**resources):
        return [{"name": "main", "image": "pause", "resources": resources}]

    specs = [
        {"containers": limited(limits={"cpu": "2", "memory": "1Gi"}, requests={"cpu": "1"})},
        {"initContainers": [limited(limits={"cpu": "3"})[0] | {"name": "init"}]},
        {"priorityClassName": "high", "containers": limited(limits={"ephemeral-storage": "5Gi"})},
        {"priorityClassName": "system-node-critical"},
        {"runtimeClassName": "kata", "nodeSelector": {"zone": "a"}},
        {"resources": {"limits": {"cpu": "4", "memory": "1Gi"}}},
        {"hostNetwork": True, "containers": [container({}, ports=[{"containerPort": 80}])]},
        {
            "metadata": {"labels": {"a": "1", "b": "2"}},
            "affinity": anti_affinity({}, matchLabelKeys=["a", "c"], mismatchLabelKeys=["b"]),
        },
    ]
    classes = list(yaml.safe_load_all(HAND_WRITTEN))
    pods = [pod(f"p{index}", {"cpu": 1}, **spec) for index, spec in enumerate(specs)]
    cluster.create(*classes)
    # Admission reads the classes from a cache, so ask until it has them all.
    probe = pod("probe", {}, runtimeClassName="kata")
    eventually(
        lambda: cluster.client.request("POST", f"{PODS}?dryRun=All", probe)["spec"]["priority"]
    )
    admitted = [read_pod(cluster.client.create(each)) for each in pods]

    for each in pods:
        del each["metadata"]["namespace"]
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(classes + pods))

    seen_by_others = signatures.READS_OF_OTHERS | scoring_registry.READS_OF_OTHERS
    # Admission leaves a note of its own, and tolerations come in any order.
    seen_by_others -= {"annotations", "constraints"}

    def essentials(found):
        tolerations = set(found.constraints.tolerations)
        return (
            found.key,
            [getattr(found, field) for field in sorted(seen_by_others)],
            found.unsupported,
            tolerations,
            found.constraints.selector,
        )

    offline = read_files([tmp_path]).pods
    assert list(map(essentials, offline)) == list(map(essentials, admitted))


def test_a_dump_simulates_like_the_live_cluster(cluster, tmp_path):
    cluster.create(node("n", {"cpu": 4}), pod("running", {"cpu": 2}, nodeName="n"))
    cluster.create(pod("a", {"cpu": 2}), pod("b", {"cpu": 1}))
    (tmp_path / "nodes.json").write_text(json.dumps(cluster.client.request("GET", NODES)))
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump(cluster.client.request("GET", PODS)))
    live = lambdag("simulate", "-o", "json", "--kubeconfig", cluster.sandbox.kubeconfig).stdout
    assert json.loads(live)["placements"] == {"default/a": "n"}
    assert lambdag("simulate", "-o", "json", tmp_path).stdout == live


def test_no_field_of_the_api_servers_schema_is_called_unknown(cluster):
    definitions = cluster.client.request("GET", "/openapi/v2")["definitions"]

    def with_every_field(schema):
        if "$ref" in schema:
            return with_every_field(definitions[schema["$ref"].rpartition("/")[2]])
        if "items" in schema:
            return [with_every_field(schema["items"])]
        return {name: with_every_field(each) for name, each in schema.get("properties", {}).items()}

    def example(name):
        return with_every_field(definitions[f"io.k8s.api.{name}"])

    assert fields.unknown_in_pod(example("core.v1.Pod")) == ([], [])
    for group, kinds in {
        "core": ["Node", "PersistentVolume", "PersistentVolumeClaim"],
        "apps": ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"],
        "batch": ["Job"],
        "policy": ["PodDisruptionBudget"],
        "storage": ["StorageClass"],
    }.items():
        for kind in kinds:
            assert fields.unknown_in(kind, example(f"{group}.v1.{kind}") | {"new": 1}) == [
                f"{kind} new"
            ]
