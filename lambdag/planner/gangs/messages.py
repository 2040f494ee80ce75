"""Says where a gang went, or why there is no room for it."""

import itertools

from lambdag.cluster.state import Cluster
from lambdag.cluster.topology.tree import ROOT
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import Filters
from lambdag.model.gangs.spec import GangId
from lambdag.model.values.text import counted
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.limits import Limit
from lambdag.planner.gangs.sub_gangs import SubGang

_PARTS_TO_CHECK = 64


def placed(cluster: Cluster, gang: GangId, sub_gang: SubGang, rows: list[int]) -> str:
    text = f"gang {gang}: {counted(len(rows), 'pod')} on {counted(len(set(rows)), 'node')} at once"
    tree, labels = cluster.topology.tree, sub_gang.limit.shared_labels(cluster, rows)
    places = []
    if (domain := tree.lowest_common(rows) or ROOT) != ROOT:
        places.append(f"{tree.domains[domain].name} (tier {tree.tiers[domain]})")
        labels.pop(tree.domains[domain].tier_name, None)
    places += [f"{key}={value}" for key, value in labels.items()]
    return f"{text}, within {' and '.join(places)}" if places else text


def no_room(
    filters: Filters, gang: GangId, sub_gang: SubGang, failure: str, *, gave_up: bool
) -> str:
    bound = CapacityBound(filters)
    start = f"Gang {gang} needs room for {_pods(sub_gang)}"
    if shortage := _shortage(filters, bound, sub_gang):
        return start + shortage
    spare, first = len(sub_gang.pods) - sub_gang.needed, ""
    for part in itertools.islice(sub_gang.walk(), 1, _PARTS_TO_CHECK):
        may_block = part.limit.is_hard or part.needed > 1
        if may_block and (shortage := _shortage(filters, bound, part)):
            first = first or f"The subgroup of {part.pods[0].name} needs {_pods(part)}{shortage}"
            if (spare := spare - len(part.pods)) < 0:  # The gang cannot do without them all.
                return f"{start}. {first}"
    outcome = "the search for one reached its limit" if gave_up else "none was found"
    text = f"{start}. They need an arrangement that meets all their rules, and {outcome}."
    return f"{text} {failure}".strip()


def _pods(sub_gang: SubGang) -> str:
    text = counted(sub_gang.needed, "more pod" if sub_gang.bound_rows else "pod")
    if (limit := sub_gang.limit).label is not None:
        return f"{text} in one domain of {limit.label}"
    return text if limit.tier is None else f"{text} in one domain of tier {limit.tier} or lower"


def _shortage(filters: Filters, bound: CapacityBound, sub_gang: SubGang) -> str | None:
    """The end of the sentence, if counting shows that there is no room."""
    if not len(domains := sub_gang.domains(filters.cluster)):
        return f", but {_why_no_domain(filters.cluster, sub_gang.limit)}"
    if (most := int(bound.most_placed(sub_gang, domains).max())) >= sub_gang.needed:
        return None
    text = f", and {'the best' if sub_gang.limit.is_hard else 'the cluster'} has room for {most}."
    stuck = (pod_set[0] for pod_set in sub_gang.pod_sets if not bound.slots(pod_set).any())
    if (pod := next(stuck, None)) is not None:
        text += f" For {pod.name}, {diagnosis.why_unschedulable(filters.for_pod(pod))}"
    return text


def _why_no_domain(cluster: Cluster, limit: Limit) -> str:
    topology = cluster.topology
    if len(limit.domains(cluster)):
        return "no such domain holds the members that already have nodes."
    if limit.label is not None:
        return "no node has that label."
    if len(topology.tree) > 1:
        return f"the lowest tier is {topology.tree.tiers.min()}."
    return f"the cluster has no network topology. {topology.preset_advice() or ''}".strip()
