"""A pod, reduced to what scheduling reads."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from lambdag.model.api import wire
from lambdag.model.api.owner import Owner, owner_of
from lambdag.model.dra import extended
from lambdag.model.dra.claims import Consumer, ResourceClaim
from lambdag.model.gangs import closeness
from lambdag.model.gangs.layout import JobId, Stage
from lambdag.model.gangs.membership import membership_of
from lambdag.model.gangs.native import NativeGroup, SharedClaim
from lambdag.model.gangs.spec import Closeness, GangId, Membership
from lambdag.model.node import Node
from lambdag.model.pods import (
    eviction_mark,
    exclusive,
    foreign_needs,
    local_data,
    requests,
    unsupported,
)
from lambdag.model.pods.features import NO_FEATURES, required_features
from lambdag.model.pods.inter_pod import (
    NO_INTER_POD_RULES,
    InterPodRules,
    inter_pod_from_wire,
    reads_labels,
)
from lambdag.model.pods.priority import Priority, allows_preemption
from lambdag.model.pods.replicas import once_per_spec
from lambdag.model.pods.sizes import Size, Sizes, sizes_of
from lambdag.model.storage import attachable
from lambdag.model.values import quantity, selectors, taints
from lambdag.model.values.sharing import shared

KUBE_SCHEDULER = "default-scheduler"
LOWEST_PRIORITY = -(2**31)
PREEMPTION_REASON = "PreemptionByScheduler"
REASON_KEY = "lambdag.io/reason"
_SERVICE_CONTROLLERS = ("DaemonSet", "ReplicaSet", "StatefulSet", "ReplicationController")
MIRROR_POD = "kubernetes.io/config.mirror"
HOLD_GATE = "lambdag.io/hold"

NodePreferences = tuple[tuple[int, selectors.NodeTerm], ...]


class NodeConstraints(msgspec.Struct, frozen=True, cache_hash=True):
    """What a pod asks of a node's labels, taints and features. Equal values share a cached mask."""

    tolerations: tuple[wire.Toleration, ...] = ()
    selector: selectors.Selector = ()
    affinity: selectors.NodeTerms = None
    features: frozenset[str] = NO_FEATURES

    def accepts(self, node: Node) -> bool:
        """Whether one node's labels and taints suit them. `Selection` judges many at once."""
        terms = self.affinity
        return (
            selectors.matches(self.selector, node.labels)
            and (terms is None or any(term.accepts(node.name, node.labels) for term in terms))
            and not any(taints.blocks(taint, self.tolerations) for taint in node.taints)
        )


class SchedulingFailure(msgspec.Struct, frozen=True, gc=False):
    """The status of a pod that waits: its `PodScheduled=False` condition, and its nomination."""

    reason: str
    message: str
    nominated_node: str = ""


class PvcUse(NamedTuple):
    """A pod's reference to a PersistentVolumeClaim."""

    key: str
    ephemeral: bool = False


class ResourceClaimUse(NamedTuple):
    """A pod's reference to a ResourceClaim."""

    key: str  # Empty until the claim has been made from its template.
    template: str = ""
    name: str = ""  # Within the pod, if it has a template or the pod has a native group.
    group: Consumer | None = None  # The pod's PodGroup, if the claim is reserved for that instead.

    def is_among(self, claims: Iterable[SharedClaim]) -> bool:
        """Whether a PodGroup with these claims shares this one."""
        named = "" if self.template else self.key.partition("/")[2]
        return SharedClaim(self.name, named, self.template) in claims


class Pod(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A pod. Filters and scorers declare by name which of these fields they read."""

    uid: str
    namespace: str
    name: str
    version: str = ""
    created: str = ""
    started: str = ""
    bound_at: str = ""  # Or when it started, which is soon after.
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}  # With long values cut short.
    controller: Owner | None = None
    member: Membership | None = None
    # In the planner's state, a pod of a known kind of job has these two, and `member` follows both.
    job: JobId | None = None
    stated_member: Membership | None = None  # What it says itself. Set with a `group` too.
    group: GangId | None = None  # Its native group. In the planner's state, `member` follows it.
    closeness: tuple[Closeness, ...] = ()  # As it states it. Placing goes by its `member`'s.
    scheduler_name: str = ""
    node_name: str = ""
    nominated_node: str = ""
    # In the planner's state, a gang's member has its gang's values in these three.
    priority: int = 0
    may_preempt: bool = True
    priority_class: str = ""
    overridden: Priority | None = None  # Its own, while they differ.
    evictable: bool = True  # False for a static pod.
    requests: quantity.Resources = ()
    unstated_requests: tuple[int, int] = (0, 0)  # What scores assume for missing CPU and memory.
    # If it is bound and holds more or less than its spec. The state takes those two from it.
    sizes: Sizes | None = None
    constraints: NodeConstraints = NodeConstraints()
    preferred_nodes: NodePreferences = ()
    inter_pod: InterPodRules = NO_INTER_POD_RULES
    ports: exclusive.ExclusiveUse = exclusive.NO_USE
    disks: exclusive.ExclusiveUse = exclusive.NO_USE
    pvcs: tuple[PvcUse, ...] = ()
    resource_claims: tuple[ResourceClaimUse, ...] = ()
    extended_requests: tuple[extended.ExtendedRequest, ...] = ()
    extended_claim: str = ""  # The key of the claim for those that its status names.
    inline_attachables: tuple[attachable.Attachable, ...] = ()
    images: tuple[str, ...] = ()  # One per container.
    volume_images: tuple[str, ...] = ()
    gates: tuple[str, ...] = ()
    unsupported: str | None = None  # Why no node can be chosen, whatever the cluster holds.
    failure: SchedulingFailure | None = None
    reason: str = ""  # What lambdag recorded when it bound the pod.
    terminating: bool = False
    preempted: bool = False  # A scheduler has preempted it, or must now that its gang is broken.
    eviction: eviction_mark.EvictionMark | None = None  # Until it is terminating.
    finished: bool = False
    is_follower: bool = False  # It stands for a member of its gang that does not exist yet.
    # Only moves read the rest.
    ready: bool = True
    has_status: bool = True  # False for a pod that is written by hand.
    local_volumes: tuple[str, ...] = ()  # Those with data that its eviction must not lose.
    is_replacement: bool = False  # It stands for the pod that a trial move brings.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def gang(self) -> GangId | None:
        return None if self.member is None else self.member.gang

    @property
    def role(self) -> str:
        return "" if self.member is None else self.member.role

    @property
    def stage(self) -> Stage | None:
        return None if self.member is None else self.member.stage

    @property
    def claim_keys(self) -> list[str]:
        """The keys of the ResourceClaims whose devices it holds once it has a node."""
        keys = [use.key for use in self.resource_claims]
        return [*keys, self.extended_claim] if self.extended_claim else keys

    @property
    def holds_devices(self) -> bool:
        """For a pod that has a node."""
        return bool(self.resource_claims or self.extended_claim)

    @property
    def is_long_running(self) -> bool:
        """Whether it is meant to run until someone stops it."""
        is_service = self.controller is not None and self.controller.kind in _SERVICE_CONTROLLERS
        return (is_service or not self.evictable) and not self.terminating

    @property
    def belongs_to_node(self) -> bool:
        """A DaemonSet's pod, or a static one."""
        return not self.evictable or bool(self.controller and self.controller.kind == "DaemonSet")

    @property
    def is_stand_in(self) -> bool:
        """Whether it only holds another pod's room against kube-scheduler, and will never run."""
        return HOLD_GATE in self.gates

    @property
    def needs_node(self) -> bool:
        return not (self.node_name or self.terminating or self.finished or self.is_stand_in)

    @property
    def given_priority(self) -> Priority:
        return Priority(self.priority, self.may_preempt, self.priority_class)

    @property
    def own_priority(self) -> Priority:
        """What its spec says, which is all that kube-scheduler and the kubelet go by."""
        return self.overridden or self.given_priority

    def with_priority(self, given: Priority) -> "Pod":
        if given == self.given_priority:
            return self
        own = self.own_priority
        return msgspec.structs.replace(
            self,
            priority=given.value,
            may_preempt=given.may_preempt,
            priority_class=given.class_name,
            overridden=None if given == own else own,
        )

    def with_size(self, size: Size) -> "Pod":
        requests, unstated = size
        return msgspec.structs.replace(self, requests=requests, unstated_requests=unstated)

    def as_new(self) -> "Pod":
        """The pod as its spec alone describes it, with no node."""
        pod = self.with_size(self.sizes.specified) if self.sizes else self
        return msgspec.structs.replace(
            pod,
            node_name="",
            nominated_node="",
            failure=None,
            terminating=False,
            extended_claim="",
            sizes=None,
        )

    def sharing_claims(self, group: NativeGroup | None) -> "Pod":
        """With those of its claims marked that its PodGroup shares."""
        if self.group is None or not self.resource_claims:
            return self
        consumer = None if group is None else Consumer.of_group(group.uid, self.group.name)
        uses = (
            use._replace(group=consumer if group and use.is_among(group.claims) else None)
            for use in self.resource_claims
        )
        return msgspec.structs.replace(self, resource_claims=tuple(uses))

    def consumer_of(self, claim_key: str) -> Consumer:
        """Whom this ResourceClaim of the pod's is reserved for."""
        groups = (use.group for use in self.resource_claims if use.group and use.key == claim_key)
        return next(groups, None) or Consumer(self.uid, self.name)

    def has_reserved(self, claim: ResourceClaim) -> bool:
        return claim.is_reserved_for(self.consumer_of(claim.key).uid)

    def releasing(self, claim: ResourceClaim) -> ResourceClaim:
        """The claim once the pod, or the PodGroup that holds it, has let go."""
        return claim.released_by(self.consumer_of(claim.key).uid)

    def is_preemptible_by(self, priority: int) -> bool:
        return self.evictable and self.priority < priority

    def is_newer_than(self, other: "Pod") -> bool:
        return is_later_version(self.version, other.version)


def is_later_version(version: str, other: str) -> bool:
    # Resource versions of one kind are decimal numbers of any length.
    return (len(version), version) > (len(other), other)


def pod_from_wire(pod: wire.Pod) -> Pod:
    """Read a pod. One that is bound keeps all that is needed to place it again."""
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    alike, annotations = _from_spec(metadata.namespace, spec), metadata.annotations
    stated, unstated = alike.requests, alike.unstated_requests
    if sizes := sizes_of(pod, stated, unstated) if spec.node_name else None:
        stated, unstated = sizes.largest
    terminating = metadata.deletion_timestamp is not None
    has_foreign_needs = any(foreign_needs.found_in(metadata))
    refusal = unsupported.find_unsupported(pod) if has_foreign_needs else alike.unsupported
    # A refusal comes before any need for a gang.
    close = () if refusal else closeness.stated_in(annotations, spec.node_selector, alike.gates)
    member = membership_of(metadata, close)
    return msgspec.structs.replace(
        alike,
        uid=metadata.uid,
        name=metadata.name,
        version=metadata.resource_version,
        created=metadata.creation_timestamp or "",
        started=status.start_time or "",
        bound_at=status.start_time or (_scheduled_at(status) if spec.node_name else ""),
        labels=_shared_map(tuple(metadata.labels.items())),
        annotations=_shared_map(tuple(quantity.brief(annotations, but=REASON_KEY).items())),
        controller=owner_of(metadata),
        member=member,
        stated_member=member if alike.group else None,
        closeness=close and shared(close),
        node_name=spec.node_name,
        nominated_node=status.nominated_node_name,
        # Deleting the mirror of a static pod stops nothing.
        evictable=MIRROR_POD not in annotations,
        requests=shared(stated) if sizes else stated,
        unstated_requests=unstated,
        sizes=sizes,
        inter_pod=inter_pod_from_wire(pod) if reads_labels(spec) else alike.inter_pod,
        pvcs=alike.pvcs and pvc_uses(spec.volumes, metadata.namespace, metadata.name),
        resource_claims=_device_claim_uses(pod) if spec.resource_claims else (),
        extended_claim=_extended_claim(pod),
        unsupported=refusal,
        failure=_failure(status),
        reason=shared(annotations[REASON_KEY][:1024]) if REASON_KEY in annotations else "",
        terminating=terminating,
        preempted=terminating and any(map(_marks_preemption, status.conditions)),
        eviction=None if terminating else eviction_mark.find(status.conditions),
        finished=status.finished,
        ready=_is_ready(status),
        has_status=bool(status.phase or status.conditions),
        local_volumes=alike.local_volumes and local_data.local_volumes(pod),
    )


@once_per_spec
def _from_spec(pod: wire.Pod) -> Pod:
    """What follows from a spec and its namespace alone, and so is the same for all replicas."""
    spec, namespace = pod.spec, pod.metadata.namespace
    node_affinity = spec.affinity.node_affinity
    stated = requests.pod_requests(pod)
    constraints = NodeConstraints(
        tuple(spec.tolerations),
        selectors.from_labels(spec.node_selector),
        selectors.from_node_selector(node_affinity.required if node_affinity else None),
        required_features(spec),
    )
    group, fault = unsupported.native_group(namespace, spec.scheduling_group, spec.workload_ref)
    return Pod(
        uid="",
        namespace=shared(namespace),
        name="",
        group=group,
        scheduler_name=shared(spec.scheduler_name),
        priority=spec.priority or 0,
        may_preempt=allows_preemption(spec.preemption_policy),
        priority_class=shared(spec.priority_class_name),
        requests=shared(stated),
        unstated_requests=requests.unstated_requests(pod, stated),
        constraints=shared(constraints),
        preferred_nodes=shared(_preferred_nodes(node_affinity)),
        inter_pod=inter_pod_from_wire(pod),
        ports=exclusive.host_ports(spec),
        disks=exclusive.inline_disks(spec),
        pvcs=pvc_uses(spec.volumes, namespace, ""),
        extended_requests=shared(extended.requests_of(spec)) if _has_extended(stated) else (),
        inline_attachables=tuple(filter(None, map(attachable.from_in_tree, spec.volumes))),
        images=shared(tuple([_tagged(c.image) for c in spec.init_containers + spec.containers])),
        volume_images=_volume_images(spec.volumes),
        gates=tuple(gate.name for gate in spec.scheduling_gates),
        unsupported=unsupported.find_unsupported(pod) or fault,
        local_volumes=local_data.local_volumes(pod),
    )


@functools.lru_cache(maxsize=4096)
def _shared_map(pairs: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {shared(key): value for key, value in pairs}


def pvc_uses(volumes: list[wire.Volume], namespace: str, pod_name: str) -> tuple[PvcUse, ...]:
    uses = []
    for volume in volumes:
        if volume.persistent_volume_claim is not None:
            uses.append(PvcUse(f"{namespace}/{volume.persistent_volume_claim.claim_name}"))
        elif volume.ephemeral is not None:
            uses.append(PvcUse(f"{namespace}/{pod_name}-{volume.name}", ephemeral=True))
    return tuple(dict.fromkeys(uses))


def _device_claim_uses(pod: wire.Pod) -> tuple[ResourceClaimUse, ...]:
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    namespace, uses = pod.metadata.namespace, []
    for claim in pod.spec.resource_claims:
        if not (template := claim.resource_claim_template_name):
            name = claim.name if pod.spec.scheduling_group else ""
            uses.append(ResourceClaimUse(f"{namespace}/{claim.resource_claim_name}", name=name))
        elif claim.name not in made:
            uses.append(ResourceClaimUse("", template, claim.name))
        elif made[claim.name]:  # Otherwise the controller has found that none is needed.
            uses.append(ResourceClaimUse(f"{namespace}/{made[claim.name]}", template, claim.name))
    return tuple(dict.fromkeys(uses))


@functools.lru_cache(maxsize=1024)
def _has_extended(stated: quantity.Resources) -> bool:
    return any(extended.is_extended(name) for name, _ in stated)


def _extended_claim(pod: wire.Pod) -> str:
    named = pod.status.extended_resource_claim_status
    name = named.resource_claim_name if named else ""
    return name and f"{pod.metadata.namespace}/{name}"


def _preferred_nodes(affinity: wire.NodeAffinity | None) -> NodePreferences:
    weighted = affinity.preferred if affinity else ()
    return tuple((each.weight, selectors.from_node_term(each.preference)) for each in weighted)


def _volume_images(volumes: list[wire.Volume]) -> tuple[str, ...]:
    return tuple([_tagged(each.image.reference) for each in volumes if each.image])


def _tagged(image: str) -> str:
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


def _marks_preemption(condition: wire.Condition) -> bool:
    marks = ("DisruptionTarget", "True", PREEMPTION_REASON)
    return (condition.type, condition.status, condition.reason) == marks


def _is_ready(status: wire.PodStatus) -> bool:
    for condition in status.conditions:
        if condition.type == "Ready":
            return condition.status == "True"
    return status.phase in ("", "Running")  # A kubelet writes the condition, but a file may not.


def _scheduled_at(status: wire.PodStatus) -> str:
    found = (each.last_transition_time for each in status.conditions if each.type == "PodScheduled")
    return next(found, None) or ""


def _failure(status: wire.PodStatus) -> SchedulingFailure | None:
    for condition in status.conditions:
        if condition.type == "PodScheduled" and condition.status == "False":
            return SchedulingFailure(
                condition.reason, condition.message, status.nominated_node_name
            )
    return None
