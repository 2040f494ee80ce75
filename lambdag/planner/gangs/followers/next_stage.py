"""Whether a stage may simply take the room that is held for it, with no look at the whole gang."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import GangId, GangNotReady, GangSpec
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.followers import placeholders
from lambdag.planner.gangs.incomplete import Incomplete
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.scoring.profiles import Profiles


class NextStage:
    """What is kept of a gang's placed members and placeholders between its stages."""

    def __init__(self, gang: GangId, spec: GangSpec, placed: list[Pod], whole: SubGang) -> None:
        self._gang = gang
        self._topology = spec.topology
        incomplete = Incomplete()
        for pod in placed:
            incomplete.add_sample(pod)
        self.samples = incomplete.samples
        self._limits = defaultdict[str, list[SubGang]](list)  # By a placeholder's uid.
        for each in whole.walk():
            for pod in each.pods if each.limit.is_hard else ():
                self._limits[pod.uid].append(each)

    def held_for(
        self, cluster: Cluster, profiles: Profiles, ranked: Sequence[Pod]
    ) -> dict[str, str] | None:
        """By uid, each pod's placeholder. None unless they are whole stages, and as expected."""
        gang, reserved = cluster.gangs[self._gang], cluster.reservations.by_uid
        try:
            spec = gang.spec([*self.samples, *ranked])
        except GangNotReady:
            return None
        count = len(ranked) + len(gang.bound_uids) + len(gang.assumed_uids) + gang.succeeded_count
        if count < spec.minimum or spec.topology != self._topology or _needs_more(spec):
            return None
        default = profiles.pipeline(self.samples[0]).topology
        uids, rows = placeholders.uids_for(gang.id, ranked), defaultdict[SubGang, list[int]](list)
        for pod in ranked:
            if pod.uid in reserved or (held := reserved.get(uids[pod.uid])) is None:
                return None
            if _place(spec, pod) != _place(spec, held.pod):
                return None
            if profiles.pipeline(pod).topology != default:
                return None
            for each in self._limits.get(held.pod.uid, ()):
                rows[each].append(held.row)
        # With no bound member, these pods would choose the domain for others.
        holds = (s.bound_rows and len(s.domains(cluster).holding(own)) for s, own in rows.items())
        return uids if all(holds) else None


def _needs_more(spec: GangSpec) -> bool:
    """Whether a count of the members cannot tell that they are enough."""
    policies = (each for top in spec.policies for each in top.walk())
    has_needs = any(each.size > 1 or each.minimum or each.min_parts for each in policies)
    return bool(spec.roles or spec.min_parts or has_needs)


def _place(spec: GangSpec, pod: Pod) -> Hashable:
    return spec.path(pod), pod.member and pod.member.closeness
