"""Finds what keeps a pod off every node: a hard constraint that is invalid or not implemented."""

from collections.abc import Iterator

from lambdag.model import selectors, wire

_GANG_LABELS = (
    "lambdag.io/gang",
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "pod-group.scheduling.sigs.k8s.io/name",
    "kueue.x-k8s.io/pod-group-name",
)
_GANG_ANNOTATIONS = (
    "lambdag.io/gang-size",
    "scheduling.k8s.io/group-name",
    "kueue.x-k8s.io/pod-group-name",
    "pod-group-name",
)
# Volumes that are tied to a zone, clash on a node or count against its attach limit.
_PLACED_VOLUMES = (
    "persistentVolumeClaim",
    "ephemeral",
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "gcePersistentDisk",
    "iscsi",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
)


def find_blocker(pod: wire.Pod) -> str | None:
    if invalid := next(_invalid_node_affinity(pod.spec.affinity.node_affinity), None):
        return invalid
    if fields := [*_unsupported_constraints(pod.spec), *_gang_fields(pod)]:
        return f"lambdag does not support {', '.join(fields)}"
    return None


def _unsupported_constraints(spec: wire.PodSpec) -> Iterator[str]:
    yield from _host_ports(spec)
    for name, affinity in (
        ("podAffinity", spec.affinity.pod_affinity),
        ("podAntiAffinity", spec.affinity.pod_anti_affinity),
    ):
        if affinity is not None and affinity.required:
            yield f"spec.affinity.{name}.{wire.REQUIRED}"
    for index, spread in enumerate(spec.topology_spread_constraints):
        if spread.when_unsatisfiable != "ScheduleAnyway":
            yield f"spec.topologySpreadConstraints[{index}] with DoNotSchedule"
    for index, volume in enumerate(spec.volumes):
        for kind in _PLACED_VOLUMES:
            if volume.get(kind) is not None:
                yield f"spec.volumes[{index}].{kind}"
    if spec.resource_claims:
        yield "spec.resourceClaims"


def _host_ports(spec: wire.PodSpec) -> Iterator[str]:
    groups = (("containers", spec.containers), ("initContainers", spec.init_containers))
    for group, containers in groups:
        for index, container in enumerate(containers):
            if group == "containers" or container.is_sidecar:
                for position, port in enumerate(container.ports):
                    if port.host_port > 0:
                        yield f"spec.{group}[{index}].ports[{position}].hostPort"


def _gang_fields(pod: wire.Pod) -> Iterator[str]:
    for key in _GANG_LABELS:
        if key in pod.metadata.labels:
            yield f"gangs (label {key})"
    for key in _GANG_ANNOTATIONS:
        if key in pod.metadata.annotations:
            yield f"gangs (annotation {key})"
    if pod.spec.workload_ref is not None:
        yield "gangs (spec.workloadRef)"
    if pod.spec.scheduling_group is not None:
        yield "gangs (spec.schedulingGroup)"


def _invalid_node_affinity(affinity: wire.NodeAffinity | None) -> Iterator[str]:
    if affinity is None or affinity.required is None:
        return
    for index, term in enumerate(affinity.required.node_selector_terms):
        field = f"spec.affinity.nodeAffinity.{wire.REQUIRED}.nodeSelectorTerms[{index}]"
        for position, expression in enumerate(term.match_expressions):
            if problem := _expression_problem(expression):
                yield f"{field}.matchExpressions[{position}] {problem}"
        for position, expression in enumerate(term.match_fields):
            if (
                expression.key != "metadata.name"
                or expression.operator not in selectors.SET_OPERATORS
                or len(expression.values) != 1
            ):
                yield f"{field}.matchFields[{position}] must be metadata.name In or NotIn one value"


def _expression_problem(expression: wire.Expression) -> str | None:
    operator, count = expression.operator, len(expression.values)
    if operator in selectors.SET_OPERATORS:
        return None if count else f"needs values for {operator}"
    if operator in selectors.PRESENCE_OPERATORS:
        return f"must have no values for {operator}" if count else None
    if operator in selectors.NUMBER_OPERATORS:
        return None if count == 1 else f"needs exactly one value for {operator}"
    return f"has the unknown operator {operator!r}"
