"""One record per gang: its members by state, and its spec."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from lambdag.cluster.changes import Changes
from lambdag.cluster.nodes.table import NodeTable
from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.by_node import Placement, PodsByNode
from lambdag.cluster.pods.done import DoneCounts
from lambdag.cluster.topology.job_counts import JobCounts
from lambdag.model.gangs import sources
from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.sources.workload import WorkloadSource
from lambdag.model.gangs.spec import Declared, GangId, GangNotReady, GangSpec, Membership
from lambdag.model.gangs.stages import Stages
from lambdag.model.pods.pod import Pod
from lambdag.model.values.indexes import tally, unfile


class Gang:
    """A gang's members, wherever they are. Its id is the change key for them and for its spec."""

    def __init__(self, gang_id: GangId, index: "GangIndex") -> None:
        self.id = gang_id
        self.source = sources.BY_NAME[gang_id.source]
        self._index = index
        # Each by uid, in order of arrival. The queue and the placements have the pods themselves.
        self.waiting_uids: dict[str, None] = {}
        self.placed_uids: dict[str, None] = {}
        self.succeeded_pods: dict[str, Pod] = {}
        self.job_row: int | None = None  # Where it counts as one job.
        self.generation = 0  # It differs after any change to the members or the spec.
        self.placed_generation = 0  # Likewise, but for those that wait, and for Bindings.
        # These are kept as members come and go, so that a large gang is counted in one step.
        self.bound_uids: dict[str, None] = {}  # With the next, the members of `placements`.
        self.assumed_uids: dict[str, None] = {}
        self.succeeded_uids: dict[str, None] = {}
        self.succeeded_count = 0  # Of `succeeded`.
        self.scheduler_names: Counter[str] = Counter()
        # A PodGroup's members may be only some of the pods that their job counts.
        done = index.done.of if isinstance(self.source, WorkloadSource) else None
        self.stages = Stages(done)
        self.placed_stages = Stages(done)  # As if no member waited.

    def placements(self) -> list[Placement]:
        """The members that are assumed or bound, on a node that exists, and not leaving it."""
        nodes, placements = self._index.nodes, self._index.placements
        members = (placements[uid] for uid in self.placed_uids)
        return [each for each in members if nodes[each.row] and _stays(each.pod)]

    def placed(self) -> list[Pod]:
        return [pod for pod, _ in self.placements()]

    def succeeded(self) -> list[Pod]:
        # Two watches tell of a pod's end, so for a moment it can be in both.
        return [pod for pod in self.succeeded_pods.values() if pod.uid not in self.placed_uids]

    def spec_as_victim(self, members: Sequence[Pod], *, all_stages: bool = False) -> GangSpec:
        """With no known minimum none can be spared, unless each may go alone whatever it is."""
        try:
            return self.spec(members, all_stages=all_stages)
        except GangNotReady:
            is_single = all(pod.member and pod.member.disruption == "single" for pod in members)
            return GangSpec(0, disruption="single" if is_single else "all")

    def spec(
        self, members: Sequence[Pod], *, all_stages: bool = False, as_placed: bool = False
    ) -> GangSpec:
        """What the gang asks for, by these members and its object. Raises `GangNotReady`.

        With `all_stages` it also counts the stages of which no pod waits or has a node. With
        `as_placed`, a stage has begun only once one of its pods has a node.
        """
        definition = self._index.definition(self.id)
        declared = Declared.by(self.id, [pod.member for pod in members if pod.member])
        spec = self.source.spec(self.id, declared, definition, self.succeeded_count)
        if declared.disruption:
            spec = dataclasses.replace(spec, disruption=declared.disruption)
        stages = self.placed_stages if as_placed else self.stages
        return stages.applied_to(spec, all_stages=all_stages)

    def start_digest(self, binding: int) -> str:
        """For the Bindings of this many assumed members. Empty unless they are the gang's first."""
        if self.bound_uids or len(self.assumed_uids) != binding:
            return ""
        try:
            return self.spec(self.placed()).digest([*self.assumed_uids, *self.waiting_uids])
        except GangNotReady:
            return ""


class GangIndex:
    """The gangs that have a member. Any other id gives an empty record."""

    def __init__(
        self,
        table: NodeTable,
        placed: PodsByNode,
        objects: Objects,
        job_counts: JobCounts,
        changes: Changes,
    ) -> None:
        self.nodes = table.nodes
        self.placements = placed.by_uid
        self.objects = objects
        self._job_counts = job_counts
        self._changes = changes
        self._clock = itertools.count(1)
        self._gangs: dict[GangId, Gang] = {}
        self._by_definition: dict[tuple[str, str], dict[GangId, None]] = {}  # By source and key.
        self.done = DoneCounts(objects, self._see_done)
        for source in sources.BY_NAME.values():
            if source.kind is not None:
                objects.follow(source.kind, partial(self._see_definition, source))

    def __getitem__(self, gang_id: GangId) -> Gang:
        return self._gangs.get(gang_id) or Gang(gang_id, self)

    def definition(self, gang_id: GangId) -> Any:
        """The gang's PodGroup or Job, if it has one."""
        kind = sources.BY_NAME[gang_id.source].kind
        return kind and self.objects.of(kind).get(gang_id.defined_by)

    def defined_by(self, source: GangSource[Any], key: str) -> Iterable[GangId]:
        """The gangs of a PodGroup or Job."""
        return self._by_definition.get((source.name, key), ())

    def record_waiting(self, gang_id: GangId, pod: Pod, sign: int) -> None:
        gang = self[gang_id]
        _file(gang.waiting_uids, pod.uid, sign)
        gang.stages.set_active(("waiting", pod.uid), pod.stage if sign > 0 else None)
        tally(gang.scheduler_names, pod.scheduler_name, sign)
        self.update(gang)

    def record_placed(self, gang_id: GangId, pod: Pod, sign: int) -> None:
        gang = self[gang_id]
        _file(gang.placed_uids, pod.uid, sign)
        gang.placed_generation = next(self._clock)
        tally(gang.scheduler_names, pod.scheduler_name, sign)
        if pod.uid in gang.succeeded_uids:
            gang.succeeded_count -= sign
        self._refile(gang, pod.uid)
        self.update(gang)

    def record_succeeded(self, member: Membership, key: str, pod: Pod, sign: int) -> None:
        gang = self[member.gang]
        if sign > 0:
            gang.succeeded_pods[key] = pod
        else:
            del gang.succeeded_pods[key]
        _file(gang.succeeded_uids, pod.uid, sign)
        gang.placed_generation = next(self._clock)
        tally(gang.scheduler_names, pod.scheduler_name, sign)
        if pod.uid not in gang.placed_uids:
            gang.succeeded_count += sign
        if member.stage is not None:
            for stages in (gang.stages, gang.placed_stages):
                stages.record_succeeded(member.stage, member.role, sign)
        self.update(gang)

    def refresh(self, pod: Pod) -> None:
        """Take note that a placed pod may now be bound, or have lost or regained its node."""
        if pod.member is not None and self._refile(self[pod.member.gang], pod.uid):
            self._changes.keys.append(pod.member.gang)
            self.touch(pod.member.gang)

    def reorder(self, gang_id: GangId, placed_uids: dict[str, None]) -> None:
        """Put the placed members back in an earlier order."""
        self[gang_id].placed_uids = placed_uids
        self.update(self[gang_id])

    def touch(self, gang_id: GangId) -> None:
        self[gang_id].generation = next(self._clock)

    def update(self, gang: Gang) -> None:
        """Take note that the gang's members, their nodes or their order have changed."""
        self._changes.keys.append(gang.id)
        gang.generation = next(self._clock)
        placements = map(self.placements.__getitem__, gang.placed_uids)
        job_row = next((row for pod, row in placements if not pod.belongs_to_node), None)
        if job_row != gang.job_row:
            self._job_counts.move_gang(gang.job_row, job_row)
            gang.job_row = job_row
        definition = gang.id.source, gang.id.defined_by
        if not (gang.waiting_uids or gang.placed_uids or gang.succeeded_pods):
            del self._gangs[gang.id]
            unfile(self._by_definition, definition, gang.id)
        elif gang.id not in self._gangs:
            self._gangs[gang.id] = gang
            self._by_definition.setdefault(definition, {})[gang.id] = None

    def _refile(self, gang: Gang, uid: str) -> bool:
        """File a member as bound, as assumed, or as neither. True if that is a change."""
        wanted = stage = None
        if uid in gang.placed_uids:
            pod, row = self.placements[uid]
            if self.nodes[row] and _stays(pod):
                wanted = gang.bound_uids if pod.node_name else gang.assumed_uids
                stage = pod.stage
        if is_restaged := gang.stages.set_active(uid, stage):
            gang.placed_stages.set_active(uid, stage)
            gang.placed_generation = next(self._clock)
        current = next((each for each in (gang.bound_uids, gang.assumed_uids) if uid in each), None)
        if current is wanted:
            return is_restaged
        if current is not None:
            del current[uid]
        if wanted is not None:
            wanted[uid] = None
        return True

    def _see_done(self, owner_key: str) -> None:
        for gang in self._gangs.values():
            if gang.stages.forget_counts_of(owner_key):
                gang.placed_stages.forget_counts_of(owner_key)
                self._changes.keys.append(gang.id)
                gang.generation = gang.placed_generation = next(self._clock)

    def _see_definition(self, source: GangSource[Any], key: str, before: Any, after: Any) -> None:
        if before is None or after is None or source.changes_spec(before, after):
            for gang_id in self.defined_by(source, key):
                self._changes.keys.append(gang_id)
                self[gang_id].generation = self[gang_id].placed_generation = next(self._clock)


def _stays(pod: Pod) -> bool:
    return not (pod.terminating or pod.preempted)


def _file(uids: dict[str, None], uid: str, sign: int) -> None:
    if sign > 0:
        uids[uid] = None
    else:
        del uids[uid]
