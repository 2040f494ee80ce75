"""The gangs of jobs whose controllers we know. model/workloads puts pods in them."""

from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import Declared, GangId, GangNotReady, GangSpec


class WorkloadSource(GangSource[None]):
    """A job whose templates ask for a gang: by our label, a size or a hard limit."""

    name = "workload"

    def spec(self, gang: GangId, declared: Declared, found: None, succeeded: int) -> GangSpec:
        if (layout := declared.layout) is None:
            if declared.size is None:
                what = f"its size, from the {gang.owner}{declared.owner_problem}"
                waiting = GangNotReady.waiting(gang, what)
                why = f"It is a gang for the annotation {declared.required}."
                raise waiting.adding(why) if declared.required else waiting
            return GangSpec(declared.size, declared.topology)
        minimum = min(declared.size or layout.minimum or layout.total, layout.total)
        # A stated size overrides what the roles need.
        roles = dict(layout.needed) if minimum >= sum(layout.needed.values()) else {}
        return GangSpec(
            minimum,
            declared.topology,
            roles,
            survivors=None if self.is_declared else layout.survivors,
        )


class InferredSource(WorkloadSource):
    """A job that says nothing of gangs."""

    name = "inferred"
    is_declared = False
