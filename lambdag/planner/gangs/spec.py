"""What a gang asks for, from whichever objects define it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from lambdag.cluster.changes import ChangeKey
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.gangs.pod_groups import SubGroupPolicy
from lambdag.model.pods import membership
from lambdag.model.pods.membership import GangId, Source, TopologyConstraint
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions

T = TypeVar("T")
_GROUPS = {Source.VOLCANO: catalog.VOLCANO_GROUPS, Source.PLUGINS: catalog.PLUGINS_GROUPS}
_JOBS = {Source.JOB: catalog.JOBS, Source.JOB_SET: catalog.JOB_SETS}


class GangNotReady(Exception):
    """Why a gang cannot be tried. No new node would help, so autoscalers must not hear of it."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    @classmethod
    def invalid(cls, gang: GangId, cause: str) -> "GangNotReady":
        return cls(actions.INVALID_GANG, f"Gang {gang} is invalid: {cause}.")

    @classmethod
    def waiting(cls, gang: GangId, what: str) -> "GangNotReady":
        return cls(actions.WAITING_FOR_GANG, f"Gang {gang} is waiting for {what}.")


class SubGroup(NamedTuple):
    policy: SubGroupPolicy
    values: tuple[str, ...]


@dataclass(frozen=True)
class GangSpec:
    minimum: int
    topology: TopologyConstraint | None = None
    roles: dict[str, int] = field(default_factory=dict)
    policies: tuple[SubGroupPolicy, ...] = ()
    timeout: float | None = None

    def subgroups(self, pods: Iterable[Pod]) -> dict[SubGroup | None, list[Pod]]:
        found: defaultdict[SubGroup | None, list[Pod]] = defaultdict(list)
        for pod in pods:
            policy = next((each for each in self.policies if each.captures(pod.labels)), None)
            values = tuple(pod.labels[key] for key in policy.keys) if policy else ()
            found[SubGroup(policy, values) if policy else None].append(pod)
        return found

    def lack(self, pods: Sequence[Pod]) -> str | None:
        """What these members are short of. It does not count them, so it holds as more come."""
        if len(pods) < self.minimum:
            return f"its members: it needs {self.minimum}"
        by_role = Counter(pod.member.role for pod in pods if pod.member) if self.roles else {}
        for role, count in self.roles.items():
            if by_role.get(role, 0) < count:
                return f"its members: it needs {count} with the role {role[:80]!r}"
        groups = self.subgroups(pods) if self.policies else {}
        whole = Counter(
            key.policy for key, own in groups.items() if key and len(own) >= key.policy.size
        )
        for each in self.policies:
            if whole[each] < each.minimum:
                wanted = f"{each.minimum} subgroups {each.name[:80]!r} of {each.size}"
                return f"its members: it needs {wanted}"
        return None


def change_key_of(gang: GangId) -> ChangeKey:
    """That of the object that defines the gang."""
    if gang.source is Source.VOLCANO:
        return gang
    return _GROUPS.get(gang.source) or _JOBS.get(gang.source), gang.defined_by


def spec_of(cluster: Cluster, gang: GangId, pods: Sequence[Pod]) -> GangSpec:
    """From its members that run or wait. Raises `GangNotReady`."""
    members = [pod.member for pod in pods if pod.member]
    if problem := next((each.problem for each in members if each.problem), None):
        raise GangNotReady.invalid(gang, problem)
    size = _agreed(gang, (each.size for each in members), "its size")
    topology = _agreed(gang, (each.topology for each in members), "its topology")

    if gang.source in _GROUPS:
        group = cluster.objects.of(_GROUPS[gang.source]).get(gang.defined_by)
        if group is None:
            raise GangNotReady.waiting(gang, f"its {gang.source}, which does not exist")
        if group.problem:
            raise GangNotReady.invalid(gang, group.problem)
        topology = _agreed(gang, (group.topology, topology), "its topology")
        minimum = max(group.minimum, size or 0)
        return GangSpec(minimum, topology, group.roles, group.policies, group.timeout)

    if gang.source in _JOBS:
        job = cluster.objects.of(_JOBS[gang.source]).get(gang.defined_by)
        if job is not None and job.uid and gang.owner_uid and job.uid != gang.owner_uid:
            job = None  # Another run has taken the name.
        if size is None and (job is None or gang.name not in job.sizes):
            raise GangNotReady.waiting(gang, f"its size, from the {gang.source} {gang.owner}")
        if job is not None:
            if size is None and gang.name in job.staged:
                cause = "its Jobs start one after another, so each needs a gang label of its own"
                raise GangNotReady.invalid(gang, cause)
            # A Job remembers the pods that it will not make again, even when they are gone.
            forgotten = max(job.ended - len(cluster.gangs.succeeded(gang)), 0)
            size = (size or job.sizes[gang.name]) - forgotten

    if size is None:
        key = membership.KUEUE_SIZE if gang.source is Source.KUEUE else membership.SIZE_KEY
        raise GangNotReady.invalid(gang, f"the annotation {key} is missing")
    return GangSpec(size, topology)


def _agreed(gang: GangId, values: Iterable[T | None], context: str) -> T | None:
    stated = {each for each in values if each is not None}
    if len(stated) > 1:
        raise GangNotReady.invalid(gang, f"its members disagree about {context}")
    return stated.pop() if stated else None
