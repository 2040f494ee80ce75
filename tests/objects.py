"""Short ways to write the manifests of everything but nodes and pods."""

from lambdag.model.api import wire
from lambdag.model.pods.features import RESTART_ALL
from lambdag.model.storage import storage
from lambdag.sandbox.manifests import container

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
STORAGE = "storage.k8s.io/v1"
DRIVER = "disk.example.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
LACKS_FEATURES = "node(s) didn't match Pod's required features"


def manifest(version, kind, name, namespace=None, metadata=None, **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **(metadata or {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def namespace(name, **labels):
    return manifest("v1", "Namespace", name, metadata={"labels": labels})


def priority_class(name, value, **fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def service(name, selector):
    spec = {"selector": selector, "clusterIP": "None"}
    return manifest("v1", "Service", name, "default", spec=spec)


def workload(kind, name, template, **spec):
    """`template` is a pod, whose labels become the selector."""
    labels = template["metadata"]["labels"]
    spec["selector"] = {"matchLabels": labels}
    spec["template"] = {"metadata": {"labels": labels}, "spec": template["spec"]}
    return manifest("apps/v1", kind, name, "default", spec=spec)


def owned_by(kind, name, uid="unknown"):
    version = "apps/v1" if kind.endswith("Set") else "v1"
    owner = {"apiVersion": version, "kind": kind, "name": name, "uid": uid, "controller": True}
    return {"ownerReferences": [owner]}


def budget(name, labels, allowed=None, **spec):
    spec["selector"] = {"matchLabels": labels}
    status = {} if allowed is None else {"status": {"disruptionsAllowed": allowed}}
    return manifest("policy/v1", "PodDisruptionBudget", name, "default", spec=spec, **status)


def storage_class(name, provisioner=DRIVER, mode="WaitForFirstConsumer", zones=(), **fields):
    if zones:
        expression = {"key": ZONE, "values": list(zones)}
        fields["allowedTopologies"] = [{"matchLabelExpressions": [expression]}]
    fields |= {"provisioner": provisioner, "volumeBindingMode": mode}
    return manifest(STORAGE, "StorageClass", name, **fields)


def claim_spec(class_name, size=1, **spec):
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{size}Gi"}}}
    return wanted | {"storageClassName": class_name} | spec


def claim(name, class_name="", size=1, metadata=None, bound_to=None, **spec):
    if bound_to:
        metadata = {"annotations": {storage.BIND_COMPLETED: "yes"}, **(metadata or {})}
        spec["volumeName"] = bound_to
    spec = claim_spec(class_name, size, **spec)
    return manifest("v1", "PersistentVolumeClaim", name, "default", metadata, spec=spec)


def volume(name, class_name="", size=1, at=None, metadata=None, phase="Available", **spec):
    """`at` is the node labels that it needs."""
    if at:
        expressions = [{"key": k, "operator": "In", "values": [v]} for k, v in at.items()]
        spec["nodeAffinity"] = {
            "required": {"nodeSelectorTerms": [{"matchExpressions": expressions}]}
        }
    if not spec.keys() & {"awsElasticBlockStore", "gcePersistentDisk", "nfs"}:
        spec.setdefault("csi", {"driver": DRIVER, "volumeHandle": name})
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": f"{size}Gi"}} | spec
    spec["storageClassName"] = class_name
    return manifest(
        "v1", "PersistentVolume", name, None, metadata, spec=spec, status={"phase": phase}
    )


def claim_ref(name):
    return {"namespace": "default", "name": name}


def csi_node(name, limits, migrated=()):
    drivers = [
        {"name": driver, "nodeID": name}
        | ({} if count is None else {"allocatable": {"count": count}})
        for driver, count in limits.items()
    ]
    annotations = {"storage.alpha.kubernetes.io/migrated-plugins": ",".join(migrated)}
    metadata = {"annotations": annotations}
    return manifest(STORAGE, "CSINode", name, None, metadata, spec={"drivers": drivers})


def csi_driver(name, reports_capacity):
    return manifest(STORAGE, "CSIDriver", name, spec={"storageCapacity": reports_capacity})


def required_driver(name=DRIVER):
    return manifest(STORAGE, "CSIDriver", name, spec={"preventPodSchedulingIfMissing": True})


def capacity(name, class_name, labels, **sizes):
    fields = {"storageClassName": class_name, **sizes}
    if labels is not None:
        fields["nodeTopology"] = {"matchLabels": labels}
    return manifest(STORAGE, "CSIStorageCapacity", name, "default", **fields)


def attachment(name, node_name, volume_name):
    source = {"persistentVolumeName": volume_name}
    spec = {"attacher": DRIVER, "nodeName": node_name, "source": source}
    return manifest(STORAGE, "VolumeAttachment", name, spec=spec)


def mounts(*claim_names):
    return [
        {"name": f"v{index}", "persistentVolumeClaim": {"claimName": name}}
        for index, name in enumerate(claim_names)
    ]


def pod_term(labels, topology_key=HOSTNAME, **fields):
    return {"labelSelector": {"matchLabels": labels}, "topologyKey": topology_key, **fields}


def required(kind, *terms):
    return {kind: {wire.REQUIRED: list(terms)}}


def preferred(kind, *weighted):
    name = "preference" if kind == "nodeAffinity" else "podAffinityTerm"
    return {kind: {wire.PREFERRED: [{"weight": weight, name: term} for weight, term in weighted]}}


def spread(labels, topology_key=ZONE, skew=1, when="DoNotSchedule", **fields):
    return pod_term(labels, topology_key, maxSkew=skew, whenUnsatisfiable=when, **fields)


def declaring(node, *features):
    """The node's manifest, with the feature that `restarting_all` needs, or with these."""
    return node | {"status": node["status"] | {"declaredFeatures": list(features or [RESTART_ALL])}}


def restarting_all(requests):
    """A pod's spec that needs a declared feature."""
    rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}}
    return {"containers": [container(requests, restartPolicy="Never", restartPolicyRules=[rule])]}


def holding(allocated, actual, name=None):
    """The cores in the status of a pod, or of the container with that name."""
    status = {"allocatedResources": {"cpu": str(allocated)}} | ({"name": name} if name else {})
    return status | ({"resources": {"requests": {"cpu": str(actual)}}} if actual else {})


INFEASIBLE = {
    "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
}
# Three cores pass from one container to the other. That holds 8, or from 1.37 on, 5.
SWAP = {
    "containers": [container({"cpu": 1}, "a"), container({"cpu": 4}, "b")],
    "status": {"containerStatuses": [holding(4, 4, "a"), holding(1, 1, "b")]},
}
