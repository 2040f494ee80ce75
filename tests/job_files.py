"""Manifests of the kinds of job that only files have, and ways to put jobs in a dump."""

import copy
import json

from lambdag.config.config import Config
from lambdag.config.document import HEADER, config_from_document
from lambdag.inputs.files import kinds
from lambdag.inputs.live.trimming import Trimmer
from lambdag.sandbox.manifests import node
from tests import jobs
from tests.helpers import GPU
from tests.jobs import SMALL, entry, template
from tests.objects import manifest

TRAINER = "trainer.kubeflow.org/v1alpha1"


def config(infers):
    return config_from_document(HEADER | {"gangs": {"infer": infers}})


def racks(*counts):
    """The nodes r0-0, r0-1, r1-0 and so on, with the label `rack`."""
    size = {"cpu": 16, "memory": "64Gi", GPU: 8}
    return [
        node(f"r{at}-{index}", size, {"rack": f"r{at}"})
        for at, count in enumerate(counts)
        for index in range(count)
    ]


def edited(document, status=None, **spec):
    document = copy.deepcopy(document)
    document["spec"] |= spec
    return document | ({"status": status} if status else {})


def ended(condition):
    return {"conditions": [{"type": condition, "status": "True"}]}


def bound(pods, node_names, **spec):
    return [
        edited(each, nodeName=name, **spec) for each, name in zip(pods, node_names, strict=True)
    ]


def runtime(*entries, trainer="node", kind="ClusterTrainingRuntime", **spec):
    entries = copy.deepcopy(list(entries))
    for each in entries:
        each["template"]["spec"]["template"]["spec"]["containers"][0]["name"] = "node"
        if each["name"] == trainer:
            labels = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
            each["template"]["metadata"] = {"labels": labels}
    return manifest(
        TRAINER, kind, "torch", spec={"template": {"spec": {"replicatedJobs": entries}}, **spec}
    )


TORCH = runtime(entry("node", 1, 1, template(SMALL)))


def train_job(name, nodes=None, limits=None, **spec):
    trainer = {"numNodes": nodes, "resourcesPerNode": {"limits": limits or {}}}
    spec = {"runtimeRef": {"name": "torch"}, "trainer": trainer} | spec
    return manifest(TRAINER, "TrainJob", name, spec=spec)


def ray_owner(kind, name, replicas=2, worker=None, **spec):
    field = "rayClusterSpec" if kind == "RayJob" else "rayClusterConfig"
    cluster = jobs.ray_cluster("", replicas, worker).owner["spec"]
    return manifest("ray.io/v1", kind, name, spec={field: cluster, **spec})


def spark(name, executor=None, driver=None, **spec):
    spec |= {"driver": driver or {}, "executor": {"instances": 2} | (executor or {})}
    return manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", name, spec=spec)


def scheduled_spark(name, **spec):
    return spark(name) | {
        "kind": "ScheduledSparkApplication",
        "spec": {"template": spark(name)["spec"], **spec},
    }


def volcano_job(name, *tasks, **spec):
    return manifest("batch.volcano.sh/v1alpha1", "Job", name, spec={"tasks": list(tasks), **spec})


def task(name, replicas, source=None, **fields):
    return {"name": name, "replicas": replicas, "template": source or template(), **fields}


def cron_job(name, source=None, job=None, **spec):
    job = {"parallelism": 2, "template": source or template()} | (job or {})
    return manifest("batch/v1", "CronJob", name, spec={"jobTemplate": {"spec": job}, **spec})


def snapshot_of(documents):
    """What `lambdag snapshot` writes for these objects."""
    items = [manifest("lambdag.io/v1", "Snapshot", "cluster", hasLocalVolumes=True)]
    for each in copy.deepcopy(documents):
        group, _, version = each["apiVersion"].rpartition("/")
        each["metadata"]["uid"] = f"{each['kind']} {each['metadata']['name']}"
        wire_type = kinds.kind_of(group, each["kind"], version).wire_type
        identity = {"apiVersion": each["apiVersion"], "kind": each["kind"]}
        items.append(identity | Trimmer(Config()).trimmed(each, wire_type))
    return json.dumps(items)
