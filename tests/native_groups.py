"""Short ways to write Kubernetes' own PodGroups and Workloads, and the pods that name them."""

from tests.objects import manifest

ALL = {"disruptionMode": {"all": {}}}


def policy(minimum):
    """`basic` for a minimum of 0."""
    return {"gang": {"minCount": minimum}} if minimum else {"basic": {}}


def pod_group(name, minimum=0, version="v1beta1", **spec):
    spec = {"schedulingPolicy": policy(minimum), **spec}
    return manifest(f"scheduling.k8s.io/{version}", "PodGroup", name, "default", spec=spec)


def workload(name, **minimums):
    spec = {"podGroups": [{"name": key, "policy": policy(n)} for key, n in minimums.items()]}
    return manifest("scheduling.k8s.io/v1alpha1", "Workload", name, "default", spec=spec)


def within(label):
    return {"schedulingConstraints": {"topology": [{"key": label}]}}


def in_group(name):
    return {"schedulingGroup": {"podGroupName": name}}


def in_workload(name, entry, key=""):
    return {"workloadRef": {"name": name, "podGroup": entry, "podGroupReplicaKey": key}}
