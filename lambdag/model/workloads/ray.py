"""RayClusters, and so the RayJobs and RayServices that make them."""

import msgspec

from lambdag.model.api import wire
from lambdag.model.gangs import closeness
from lambdag.model.gangs.layout import JobId, Layout, PodSet, Template
from lambdag.model.gangs.membership import index_in
from lambdag.model.gangs.spec import Closeness, SubGroupPolicy, checked_count
from lambdag.model.pods.pod import Pod
from lambdag.model.values import selectors
from lambdag.model.workloads.adapter import Adapter, JobOwner, Position, owner_kind

CLUSTER, NODE_TYPE, GROUP = "ray.io/cluster", "ray.io/node-type", "ray.io/group"
REPLICA_NAME, REPLICA_INDEX = (
    "ray.io/worker-group-replica-name",
    "ray.io/worker-group-replica-index",
)
HOST_INDEX = "ray.io/replica-host-index"
HEAD_GROUP = "headgroup"


class HeadGroup(wire.Fields):
    template: wire.Pod = msgspec.field(default_factory=wire.Pod)


class WorkerGroup(HeadGroup):
    group_name: str = ""
    replicas: int | None = None
    min_replicas: int | None = None
    max_replicas: int | None = None
    num_of_hosts: int = 1
    suspend: bool | None = None

    @property
    def held_replicas(self) -> int:
        """`replicas`, held between the least and the most."""
        wanted = max(self.replicas or 0, self.min_replicas or 0)
        return (
            0
            if self.suspend
            else min(wanted, wanted if self.max_replicas is None else self.max_replicas)
        )


class ClusterSpec(wire.Fields):
    head_group_spec: HeadGroup = msgspec.field(default_factory=HeadGroup)
    worker_group_specs: list[WorkerGroup] = []
    enable_in_tree_autoscaling: bool | None = None


class WireRayCluster(wire.Object):
    spec: ClusterSpec = msgspec.field(default_factory=ClusterSpec)


def _from_wire(found: WireRayCluster) -> JobOwner:
    spec, policies = found.spec, []
    pod_sets = [PodSet(HEAD_GROUP, 1, Template.of(spec.head_group_spec.template), needed=1)]
    for index, group in enumerate(spec.worker_group_specs):
        field, name = f"spec.workerGroupSpecs[{index}]", group.group_name
        hosts = checked_count(f"{field}.numOfHosts", group.num_of_hosts) or 1
        needed = replicas = checked_count(f"{field}.replicas", group.held_replicas)
        if spec.enable_in_tree_autoscaling:  # It runs in the head, and may ask for any number.
            needed = min(checked_count(f"{field}.minReplicas", group.min_replicas or 0), replicas)
            # With its number left out, the autoscaler's edits change nothing for the other pods.
            replicas = 0 if group.suspend else max(needed, 1)
        pod_sets.append(PodSet(name, replicas * hosts, Template.of(group.template), needed * hosts))
        if hosts > 1:
            own = selectors.from_labels({GROUP: name})
            policies.append(SubGroupPolicy(name, own, (REPLICA_NAME,), hosts, 0, None))
    head = frozenset([HEAD_GROUP])
    minimum = sum(each.needed for each in pod_sets)
    layout = Layout(
        tuple(pod_sets),
        minimum,
        tuple(policies),
        head,
        may_run_short=True,
        survivors=head,
        caps_minimum=True,  # Any further pod may be one that the running head asks for.
    )
    return JobOwner(found.metadata.uid, layout)


RAY_CLUSTERS = owner_kind("RayCluster", "ray.io/v1", WireRayCluster, _from_wire)


class RayAdapter(Adapter[JobOwner]):
    """The head and the workers. A RayJob's submitter and the Redis clean-up are no members."""

    label = CLUSTER
    kinds = (RAY_CLUSTERS,)

    def job_of(self, pod: Pod) -> JobId | None:
        if pod.labels.get(NODE_TYPE) not in ("head", "worker"):
            return None
        return JobId(RAY_CLUSTERS, pod.namespace, pod.labels[CLUSTER])

    def position(self, owner: JobOwner | None, pod: Pod) -> Position:
        labels = pod.labels
        role = HEAD_GROUP if labels[NODE_TYPE] == "head" else labels.get(GROUP, "")
        return Position(role, (index_in(labels, [REPLICA_INDEX]), index_in(labels, [HOST_INDEX])))

    def closeness(self, owner: JobOwner | None, pod: Pod) -> tuple[Closeness, ...]:
        if not (pod.closeness and owner and REPLICA_INDEX in pod.labels):
            return pod.closeness
        role, (replica, host), *_ = self.position(owner, pod)
        hosts = next((each.size for each in owner.layout.policies if each.name == role), 1)
        return closeness.in_slices(pod.closeness, replica * hosts + host)
