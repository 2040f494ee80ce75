"""The profiles of one config, and which of them each pod gets."""

from lambdag.claims.dra.allocator import Allocator
from lambdag.claims.dra.match import DeviceMatch
from lambdag.config.profiles import PROFILE_KEY
from lambdag.model.pods.pod import Pod
from lambdag.model.values.quantity import DEVICES
from lambdag.scoring.context import NodeMeasures, ScoreContext
from lambdag.scoring.device_policies import DevicePolicies
from lambdag.scoring.device_scores import DeviceScores
from lambdag.scoring.kept_domains import KeptDomains
from lambdag.scoring.packing import Packing
from lambdag.scoring.pipeline import ScoringPipeline
from lambdag.scoring.registry import TERM_BUILDERS
from lambdag.scoring.result import ScheduleResult


class Profiles:
    """The planner's way into scoring: each pod's pipeline, and its context."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._cluster = allocator.cluster
        self._watched: dict[str, list[ScheduleResult]] = {}
        self.reconfigure()

    def watch(self, uid: str) -> list[ScheduleResult]:
        """Returns a list that gains each choice of a node for this pod, with all its scores."""
        return self._watched.setdefault(uid, [])

    def reconfigure(self) -> None:
        config, release = self._cluster.config, self._cluster.server.release
        usable = (config.default_profile, *config.allowed_profiles)
        self._pipelines = {
            name: ScoringPipeline(config.profile_named(name, release)) for name in usable
        }
        self._measures = NodeMeasures(self._cluster)
        self._packing = Packing(self._cluster, TERM_BUILDERS)
        self._kept = KeptDomains(self._cluster)
        self._policies = DevicePolicies(self._allocator)

    def packing(self) -> Packing:
        """The packing scorers' terms, which are valid until the demand or a node changes."""
        self._cluster.cards.refresh()
        self._packing.refresh()
        return self._packing

    def context(
        self, pod: Pod, match: DeviceMatch | None = None, *, is_demand_known: bool = False
    ) -> ScoreContext:
        """What the pod is scored with. `match` saves looking its claims up again.

        The demand is known if, since the last call, pods of this priority have only been placed.
        """
        cluster, packing = self._cluster, self._packing
        if is_demand_known:
            cluster.cards.refresh()
            packing.refresh_usage()
        else:
            cluster.demand.ignore_waiting_below(pod.priority)
            self.packing()
        load = dict(cluster.demand.load(pod))
        if pod.resource_claims or pod.extended_requests:
            cards = sum(cluster.cards.loads.get(e, 0) for e in cluster.demand.device_requests(pod))
            if cards := cards + cluster.extended.cards_for(pod):
                load[DEVICES] = cards
        devices = DeviceScores(self._policies, self.pipeline(pod).criteria, pod, load, match)
        results = self._watched.get(pod.uid)
        return ScoreContext(self._measures, packing, self._kept, pod, load, devices, results)

    def pipeline(self, pod: Pod) -> ScoringPipeline:
        return self._pipelines[self.profile_name(pod)]

    def profile_name(self, pod: Pod) -> str:
        wanted = pod.annotations.get(PROFILE_KEY, "")
        return wanted if wanted in self._pipelines else self._cluster.config.default_profile

    def profile_problem(self, pod: Pod) -> str | None:
        config, wanted = self._cluster.config, pod.annotations.get(PROFILE_KEY)
        if wanted is None or wanted in self._pipelines:
            return None
        fault = "is not in allowedProfiles" if wanted in config.all_profiles else "does not exist"
        return (
            f"The profile {wanted!r} in {PROFILE_KEY} {fault}, so {config.default_profile} is used."
            f" A pod may pick: {', '.join(self._pipelines)}."
        )
