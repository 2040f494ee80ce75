"""Jobs of each kind: the owner, and the pods that its controller makes, stage by stage."""

import copy
from typing import NamedTuple

from lambdag.sandbox import manifests
from tests.networks import WHOLE
from tests.objects import manifest

LWS, JOB_SET, KUBEFLOW = (
    "leaderworkerset.sigs.k8s.io",
    "jobset.sigs.k8s.io",
    "training.kubeflow.org",
)
KUEUE = "kueue.x-k8s.io"
SMALL = {"cpu": "100m"}


class Job(NamedTuple):
    owner: dict
    stages: list  # Of lists of pods. Each is made once the one before it runs.

    @property
    def pods(self):
        return [pod for stage in self.stages for pod in stage]


def template(requests=WHOLE, labels=None, annotations=None, **spec):
    metadata = {"labels": labels or {}, "annotations": annotations or {}}
    return {"metadata": metadata, "spec": manifests.pod("", requests, **spec)["spec"]}


def made(name, source, owner, labels=None, annotations=None):
    """A pod from a template. `owner` is its controller's apiVersion, kind and name."""
    pod = manifests.pod(name, {}) | {"spec": copy.deepcopy(source["spec"])}
    reference = dict(zip(("apiVersion", "kind", "name"), owner, strict=True))
    pod["metadata"] |= {
        "labels": source["metadata"]["labels"] | (labels or {}),
        "annotations": source["metadata"]["annotations"] | (annotations or {}),
        "ownerReferences": [reference | {"controller": True}],
    }
    return pod


def marked(job, labels=None, annotations=None):
    """The job with more on each pod, as a webhook or a controller would add it."""
    job = copy.deepcopy(job)
    for pod in job.pods:
        pod["metadata"]["labels"] |= labels or {}
        pod["metadata"]["annotations"] |= annotations or {}
    return job


def under_kueue(job, *, is_fast=False):
    """With the group that Kueue adds by itself to a LeaderWorkerSet or a StatefulSet."""
    annotations = {
        f"{KUEUE}/pod-group-total-count": str(len(job.pods)),
        f"{KUEUE}/pod-group-serving": "true",
    } | ({f"{KUEUE}/pod-group-fast-admission": "true"} if is_fast else {})
    return marked(job, {f"{KUEUE}/pod-group-name": job.pods[0]["metadata"]["name"]}, annotations)


def leader_worker_set(name, size, worker=None, leader=None, group=0, exclusive=None, **spec):
    """One of its groups."""
    worker = worker or template()
    stated = {f"{LWS}/exclusive-topology": exclusive} if exclusive else {}
    templates = {"size": size, "workerTemplate": worker} | spec.pop("leaderWorkerTemplate", {})
    templates |= {"leaderTemplate": leader} if leader else {}
    owner = manifest(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        name,
        "default",
        {"annotations": stated},
        spec={"leaderWorkerTemplate": templates, **spec},
    )
    first = f"{name}-{group}"
    pods = [
        made(
            f"{first}-{index}" if index else first,
            worker if index else leader or worker,
            ("apps/v1", "StatefulSet", first if index else name),
            {
                f"{LWS}/name": name,
                f"{LWS}/group-index": str(group),
                f"{LWS}/worker-index": str(index),
                f"{LWS}/template-revision-hash": "r1",
                "apps.kubernetes.io/pod-index": str(index or group),
            },
            stated | {f"{LWS}/size": str(size)},
        )
        for index in range(size)
    ]
    is_staged = exclusive or spec.get("startupPolicy") == "LeaderReady"
    return Job(owner, [pods[:1], pods[1:]] if is_staged else [pods])


def entry(name, replicas, size, source=None, **depends_on):
    """An entry of a JobSet. The keywords name the entries that it waits for, with their status."""
    spec = {"parallelism": size, "completions": size, "template": source or template()}
    waits = [{"name": each, "status": status} for each, status in depends_on.items()]
    return {"name": name, "replicas": replicas, "template": {"spec": spec}} | (
        {"dependsOn": waits} if waits else {}
    )


def job_set(name, *entries, in_order=False, exclusive=None):
    stated = {f"alpha.{JOB_SET}/exclusive-topology": exclusive} if exclusive else {}
    spec = {"replicatedJobs": list(entries)}
    spec |= {"startupPolicy": {"startupPolicyOrder": "InOrder"}} if in_order else {}
    owner = manifest(
        "jobset.x-k8s.io/v1alpha2", "JobSet", name, "default", {"annotations": stated}, spec=spec
    )
    stages = {}
    for number, each in enumerate(entries):
        own = each["template"]["spec"]
        for replica in range(each["replicas"]):
            job = f"{name}-{each['name']}-{replica}"
            labels = {
                f"{JOB_SET}/jobset-name": name,
                f"{JOB_SET}/restart-attempt": "0",
                f"{JOB_SET}/replicatedjob-name": each["name"],
                f"{JOB_SET}/job-index": str(replica),
            }
            for index in range(own["parallelism"]):
                stage = (
                    number if in_order else str(each.get("dependsOn")),
                    bool(exclusive and index),
                )
                annotations = stated | {"batch.kubernetes.io/job-completion-index": str(index)}
                stages.setdefault(stage, []).append(
                    made(
                        f"{job}-{index}",
                        own["template"],
                        ("batch/v1", "Job", job),
                        labels,
                        annotations,
                    )
                )
    return Job(owner, list(stages.values()))


_MAPS = {
    "PyTorchJob": "pytorch",
    "TFJob": "tf",
    "XGBoostJob": "xgb",
    "PaddleJob": "paddle",
    "JAXJob": "jax",
    "MPIJob": "mpi",
}


def training_job(name, roles, kind="PyTorchJob", version="v1", **spec):
    """`roles` has a count, or a count and a template, for each key of its map."""
    roles = {
        key: each if isinstance(each, tuple) else (each, template()) for key, each in roles.items()
    }
    spec[f"{_MAPS[kind]}ReplicaSpecs"] = {
        key: {"replicas": count, "template": source} for key, (count, source) in roles.items()
    }
    api_version, is_v2 = f"kubeflow.org/{version}", version == "v2beta1"
    first, last = [], []
    for key, (count, source) in roles.items():
        role = key.lower()
        labels = {
            f"{KUBEFLOW}/job-name": name,
            f"{KUBEFLOW}/operator-name": "mpi-operator" if is_v2 else f"{kind.lower()}-controller",
            f"{KUBEFLOW}/{'job-role' if is_v2 else 'replica-type'}": role,
        }
        if is_v2 and role == "launcher":
            pod = made(
                f"{name}-launcher-x", source, ("batch/v1", "Job", f"{name}-launcher"), labels
            )
            (last if spec.get("launcherCreationPolicy") == "WaitForWorkersReady" else first).append(
                pod
            )
            continue
        first += [
            made(
                f"{name}-{role}-{i}",
                source,
                (api_version, kind, name),
                labels | {f"{KUBEFLOW}/replica-index": str(i)},
            )
            for i in range(count)
        ]
    return Job(
        manifest(api_version, kind, name, "default", spec=spec), [first, last] if last else [first]
    )


def mpi_job(name, workers, launcher=None, worker=None, *, is_launcher_last=False):
    roles = {
        "Launcher": (1, launcher or template(SMALL)),
        "Worker": (workers, worker or template()),
    }
    policy = {"launcherCreationPolicy": "WaitForWorkersReady"} if is_launcher_last else {}
    return training_job(name, roles, "MPIJob", "v2beta1", **policy)


def ray_cluster(name, replicas, worker=None, head=None, hosts=1, autoscaling_from=None):
    head, worker = head or template(SMALL), worker or template()
    group = {"groupName": "gpu", "replicas": replicas, "numOfHosts": hosts, "template": worker}
    spec = {"headGroupSpec": {"template": head}, "workerGroupSpecs": [group]}
    if autoscaling_from is not None:
        group["minReplicas"], spec["enableInTreeAutoscaling"] = autoscaling_from, True
    owner = "ray.io/v1", "RayCluster", name

    def labels(node_type, group_name):
        return {"ray.io/cluster": name, "ray.io/node-type": node_type, "ray.io/group": group_name}

    pods = [made(f"{name}-head", head, owner, labels("head", "headgroup"))]
    for replica in range(replicas):
        for host in range(hosts):
            own = {
                "ray.io/worker-group-replica-name": f"gpu-{replica}",
                "ray.io/worker-group-replica-index": str(replica),
                "ray.io/replica-host-index": str(host),
            }
            own = labels("worker", "gpu") | (own if hosts > 1 else {})
            pods.append(made(f"{name}-worker-{replica}-{host}", worker, owner, own))
    return Job(manifest(*owner, "default", spec=spec), [pods])


def stateful_set(name, count, source=None, start=0):
    """An ordered one."""
    source = copy.deepcopy(source or template())
    source["metadata"]["labels"]["app"] = name
    spec = {
        "replicas": count,
        "selector": {"matchLabels": {"app": name}},
        "podManagementPolicy": "OrderedReady",
        "ordinals": {"start": start},
        "template": source,
    }
    owner = "apps/v1", "StatefulSet", name
    stages = [[made(f"{name}-{start + index}", source, owner)] for index in range(count)]
    return Job(manifest(*owner, "default", spec=spec), stages)
