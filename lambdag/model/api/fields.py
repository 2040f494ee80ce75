"""The known fields of each kind. Any other is of a newer release, or is misspelt."""

from typing import Any, NamedTuple, get_args

import msgspec

from lambdag.model.api import device_wire, wire
from lambdag.model.api.schema import (
    Path,
    Schema,
    merged,
    of_wire_type,
    spelled,
    unknown_paths,
    walk,
)


def _schema(leaves: str, **branches: Schema) -> Schema:
    return {**dict.fromkeys(leaves.split()), **branches}


_EXPRESSION = _schema("key operator values")
_SELECTOR = _schema("matchLabels", matchExpressions=_EXPRESSION)
_NODE_TERM = _schema("", matchExpressions=_EXPRESSION, matchFields=_EXPRESSION)
_POD_TERM = _schema(
    "topologyKey namespaces matchLabelKeys mismatchLabelKeys",
    labelSelector=_SELECTOR,
    namespaceSelector=_SELECTOR,
)
_POD_AFFINITY: Schema = {
    wire.REQUIRED: _POD_TERM,
    wire.PREFERRED: _schema("weight", podAffinityTerm=_POD_TERM),
}
_NODE_AFFINITY: Schema = {
    wire.REQUIRED: _schema("", nodeSelectorTerms=_NODE_TERM),
    wire.PREFERRED: _schema("weight", preference=_NODE_TERM),
}
# Under these, an unknown field may be a constraint that we would break.
CONSTRAINTS = {
    "affinity": _schema(
        "", nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY
    ),
    "tolerations": _schema("key operator value effect tolerationSeconds"),
    "topologySpreadConstraints": _schema(
        """maxSkew topologyKey whenUnsatisfiable minDomains matchLabelKeys nodeAffinityPolicy
        nodeTaintsPolicy""",
        labelSelector=_SELECTOR,
    ),
    "resourceClaims": _schema("name resourceClaimName resourceClaimTemplateName"),
}
_RESOURCES = _schema("limits requests", claims=_schema("name request"))
_CONTAINER = _schema(
    """name image command args workingDir envFrom env resizePolicy restartPolicy restartPolicyRules
    volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle
    terminationMessagePath terminationMessagePolicy imagePullPolicy securityContext stdin stdinOnce
    tty""",
    ports=_schema("name hostPort containerPort protocol hostIP"),
    resources=_RESOURCES,
)
_SHARED_SOURCES = """awsElasticBlockStore azureDisk azureFile cephfs cinder csi fc flexVolume
    flocker gcePersistentDisk glusterfs hostPath iscsi nfs photonPersistentDisk portworxVolume
    quobyte rbd scaleIO storageos vsphereVolume"""
_VOLUME = _schema(
    f"name configMap downwardAPI emptyDir gitRepo image projected secret {_SHARED_SOURCES}",
    persistentVolumeClaim=_schema("claimName readOnly"),
    ephemeral=_schema("volumeClaimTemplate"),
)
_POD_SPEC = _schema(
    """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
    ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers hostname hostnameOverride
    imagePullSecrets nodeName nodeSelector os overhead preemptionPolicy priority priorityClassName
    readinessGates restartPolicy runtimeClassName schedulerName securityContext serviceAccount
    serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
    terminationGracePeriodSeconds evictionResponders""",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_RESOURCES,
    schedulingGates=_schema("name"),
    volumes=_VOLUME,
    **CONSTRAINTS,
)
_METADATA = _schema(
    """annotations creationTimestamp deletionGracePeriodSeconds deletionTimestamp finalizers
    generateName generation labels managedFields name namespace ownerReferences resourceVersion
    selfLink uid"""
)
_POD = _schema("apiVersion kind status", metadata=_METADATA, spec=_POD_SPEC)


def _add_decoded(schema: Schema, wire_type: Any) -> None:
    """Add the fields that a wire type decodes, so that a new filter need not list them here."""
    for inner in get_args(wire_type):
        _add_decoded(schema, inner)
    is_struct = isinstance(wire_type, type) and issubclass(wire_type, msgspec.Struct)
    for each in msgspec.structs.fields(wire_type) if is_struct else ():
        if each.encode_name and (deeper := schema.setdefault(each.encode_name, None)):
            _add_decoded(deeper, each.type)


_add_decoded(_POD, wire.Pod)


def _object(spec_leaves: str, **spec_branches: Schema) -> Schema:
    return _POD | {"spec": _schema(spec_leaves, **spec_branches)}


def _workload(leaves: str, **branches: Schema) -> Schema:
    """Its template is a pod, which `unknown_in_pod` looks into."""
    return _object(f"template {leaves}", selector=_SELECTOR, **branches)


_CLAIM = _object(
    """accessModes volumeName storageClassName volumeMode dataSource dataSourceRef
    volumeAttributesClassName""",
    selector=_SELECTOR,
    resources=_schema("limits requests"),
)
_DEVICE_SELECTOR = _schema("", cel=_schema("expression"))
_OPAQUE = _schema("driver parameters")
_DEVICE_REQUEST = _schema(
    "deviceClassName allocationMode count",
    selectors=_DEVICE_SELECTOR,
    tolerations=CONSTRAINTS["tolerations"],
    capacity=_schema("requests"),
)
_DEVICE_CLAIM_SPEC = _schema(
    "",
    devices=_schema(
        "",
        requests=_schema(
            "name",
            exactly=_DEVICE_REQUEST | _schema("adminAccess"),
            firstAvailable=_DEVICE_REQUEST | _schema("name"),
        ),
        constraints=_schema("requests matchAttribute distinctAttribute"),
        config=_schema("requests", opaque=_OPAQUE),
    ),
)
# The kinds in which a mistake would move a pod.
_OTHER_KINDS = {
    "Node": _object(
        "podCIDR podCIDRs providerID unschedulable configSource externalID podPreemptionPolicy",
        taints=_schema("key value effect timeAdded"),
    ),
    "Deployment": _workload(
        "replicas strategy minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds"
    ),
    "ReplicaSet": _workload("replicas minReadySeconds"),
    "DaemonSet": _workload("updateStrategy minReadySeconds revisionHistoryLimit"),
    "StatefulSet": _workload(
        """replicas serviceName podManagementPolicy updateStrategy revisionHistoryLimit
        minReadySeconds persistentVolumeClaimRetentionPolicy ordinals""",
        volumeClaimTemplates=_CLAIM,
    ),
    "Job": _workload(
        """parallelism completions activeDeadlineSeconds podFailurePolicy successPolicy backoffLimit
        backoffLimitPerIndex maxFailedIndexes manualSelector ttlSecondsAfterFinished completionMode
        suspend podReplacementPolicy managedBy scheduling"""
    ),
    "PodDisruptionBudget": _object(
        "minAvailable maxUnavailable unhealthyPodEvictionPolicy", selector=_SELECTOR
    ),
    "PersistentVolumeClaim": _CLAIM,
    "PersistentVolume": _object(
        f"""capacity accessModes claimRef persistentVolumeReclaimPolicy storageClassName
        mountOptions volumeMode volumeAttributesClassName local {_SHARED_SOURCES}""",
        nodeAffinity=_schema("", required=_schema("", nodeSelectorTerms=_NODE_TERM)),
    ),
    "StorageClass": _schema(
        """apiVersion kind provisioner parameters reclaimPolicy mountOptions allowVolumeExpansion
        volumeBindingMode""",
        metadata=_METADATA,
        allowedTopologies=_schema("", matchLabelExpressions=_schema("key values")),
    ),
}


def _decoded(wire_type: type[wire.Object], spec: Schema) -> Schema:
    """The fields that the type decodes, and those of `spec`, which ask nothing more of us."""
    return _POD | {"spec": merged((of_wire_type(wire_type) or {})["spec"], spec)}


_TIME_ADDED = _schema("timeAdded")
# In these kinds any field may be a constraint, so one that we do not decode is not supported.
_DEVICE_KINDS: dict[type[wire.Object], Schema] = {
    device_wire.DeviceClass: _decoded(
        device_wire.DeviceClass, _schema("", config=_schema("", opaque=_OPAQUE))
    ),
    device_wire.Slice: _decoded(
        device_wire.Slice,
        _schema("partitionTypeAttribute", devices=_schema("", taints=_TIME_ADDED)),
    ),
    device_wire.TaintRule: _decoded(device_wire.TaintRule, _schema("", taint=_TIME_ADDED)),
    device_wire.Claim: _POD | {"spec": _DEVICE_CLAIM_SPEC},
    device_wire.ClaimTemplate: _object("metadata", spec=_DEVICE_CLAIM_SPEC),
}


class Unknown(NamedTuple):
    """The unknown fields of a pod."""

    constraints: list[str]
    others: list[str]  # Without list positions, so that each can be reported once.


def unknown_in_pod(source: wire.Source) -> Unknown:
    unknown = Unknown([], [])
    for path in unknown_paths("Pod", _POD, source):
        if (len(path) > 2 and path[1] in CONSTRAINTS) or "claims" in path[:-1]:
            unknown.constraints.append(spelled(path, positions=True))
        else:
            unknown.others.append(f"Pod {spelled(path, positions=False)}")
    return unknown


def unknown_in_claim(spec: dict[str, Any]) -> list[str]:
    """The unknown fields of a ResourceClaim's spec, any of which may be a constraint."""
    return [spelled(path, positions=True) for path in walk(spec, _DEVICE_CLAIM_SPEC, ("spec",))]


def unknown_in(kind: str, source: wire.Source) -> list[str]:
    """The unknown fields of an object of any kind but Pod."""
    if kind not in _OTHER_KINDS:
        return []
    paths = unknown_paths(kind, _OTHER_KINDS[kind], source)
    return [f"{kind} {spelled(path, positions=False)}" for path in paths]


def unsupported_in(wire_type: type[wire.Object], source: wire.Source) -> list[Path]:
    """The unknown fields of an object of Dynamic Resource Allocation, apart from its metadata."""
    if wire_type not in _DEVICE_KINDS:
        return []
    paths = unknown_paths(wire_type.__qualname__, _DEVICE_KINDS[wire_type], source)
    return [path for path in paths if path[0] != "metadata"]


def mark_unsupported(kind: str, found: wire.Object, source: wire.Source) -> list[str]:
    """Tell a decoded object which of its fields keep devices or pods out. Returns their names."""
    paths = unsupported_in(type(found), source)
    if isinstance(found, device_wire.Published):
        found.unsupported = paths
    return [f"{kind} {spelled(path, positions=False)}" for path in paths]
