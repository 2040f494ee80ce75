"""A pod, reduced to what scheduling reads."""

import msgspec

from lambdag.model import blockers, quantity, requests, selectors, wire


class NodeConstraints(msgspec.Struct, frozen=True, cache_hash=True):
    """What a pod asks of a node's labels and taints. Equal values share one cached mask."""

    tolerations: tuple[wire.Toleration, ...] = ()
    selector: selectors.Selector = ()
    affinity: tuple[selectors.NodeTerm, ...] | None = None


class AntiAffinity(msgspec.Struct, frozen=True, cache_hash=True):
    """A placed pod's demand that certain pods stay out of its domain."""

    topology_key: str
    selector: selectors.Selector
    namespaces: frozenset[str] | None  # None stands for all.


class Refusal(msgspec.Struct, frozen=True, gc=False):
    """The content of a `PodScheduled=False` condition."""

    reason: str
    message: str


class Pod(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    uid: str
    namespace: str
    name: str
    version: str = ""
    created: str = ""
    labels: dict[str, str] = {}
    scheduler_name: str = ""
    node_name: str = ""
    priority: int = 0
    requests: quantity.Resources = ()
    constraints: NodeConstraints = NodeConstraints()
    anti_affinity: tuple[AntiAffinity, ...] = ()
    gates: tuple[str, ...] = ()
    blocker: str | None = None  # Why no node can be chosen, whatever the cluster holds.
    refusal: Refusal | None = None
    terminating: bool = False
    finished: bool = False

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def needs_node(self) -> bool:
        return not (self.node_name or self.terminating or self.finished)

    def is_newer_than(self, other: "Pod") -> bool:
        # Resource versions of one kind are decimal numbers of any length.
        return (len(self.version), self.version) > (len(other.version), other.version)


def pod_from_wire(pod: wire.Pod) -> Pod:
    metadata, spec = pod.metadata, pod.spec
    return Pod(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=metadata.name,
        version=metadata.resource_version,
        created=metadata.creation_timestamp or "",
        labels=metadata.labels,
        scheduler_name=spec.scheduler_name,
        node_name=spec.node_name,
        priority=spec.priority or 0,
        requests=requests.pod_requests(pod),
        constraints=NodeConstraints(
            tuple(spec.tolerations),
            selectors.from_labels(spec.node_selector),
            selectors.from_node_affinity(spec.affinity.node_affinity),
        ),
        anti_affinity=_anti_affinity(pod),
        gates=tuple(gate.name for gate in spec.scheduling_gates),
        blocker=None if spec.node_name else blockers.find_blocker(pod),
        refusal=_refusal(pod.status),
        terminating=metadata.deletion_timestamp is not None,
        finished=pod.status.finished,
    )


def _anti_affinity(pod: wire.Pod) -> tuple[AntiAffinity, ...]:
    affinity = pod.spec.affinity.pod_anti_affinity
    if affinity is None:
        return ()
    return tuple(
        AntiAffinity(
            term.topology_key,
            selectors.from_label_selector(term.label_selector),
            # Namespace labels are not mirrored. Taking any selector as "all" never breaks the rule.
            frozenset(term.namespaces or [pod.metadata.namespace])
            if term.namespace_selector is None
            else None,
        )
        for term in affinity.required
        if term.label_selector is not None
    )


def _refusal(status: wire.PodStatus) -> Refusal | None:
    for condition in status.conditions:
        if condition.type == "PodScheduled" and condition.status == "False":
            return Refusal(condition.reason, condition.message)
    return None
