"""Says where a gang went, or why there is no room for it."""

from lambdag.cluster.topology.tree import ROOT, Tree
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import Filters
from lambdag.model.gangs.spec import GangId
from lambdag.model.values.text import counted
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.sub_gangs import SubGang


def placed(tree: Tree, gang: GangId, rows: list[int]) -> str:
    text = f"gang {gang}: {counted(len(rows), 'pod')} on {counted(len(set(rows)), 'node')} at once"
    if (domain := tree.lowest_common(rows) or ROOT) == ROOT:
        return text
    return f"{text}, within {tree.domains[domain].name} (tier {tree.tiers[domain]})"


def no_room(
    filters: Filters, gang: GangId, sub_gang: SubGang, failure: str, *, gave_up: bool
) -> str:
    tree, bound = filters.cluster.topology.tree, CapacityBound(filters)
    more, plural = "more " if sub_gang.bound_rows else "", "s" if sub_gang.needed > 1 else ""
    pods = f"{sub_gang.needed} {more}pod{plural}"
    where = (
        ""
        if sub_gang.limit.tier is None
        else f" in one domain of tier {sub_gang.limit.tier} or lower"
    )
    start = f"Gang {gang} needs room for {pods}{where}"
    if not len(domains := sub_gang.domains(tree)):
        return f"{start}, but {_why_no_domain(tree, sub_gang)}."
    if (most := int(bound.most_placed(sub_gang)[domains].max())) < sub_gang.needed:
        holder = "the cluster" if sub_gang.limit.tier is None else "the best"
        text = f"{start}, and {holder} has room for {most}."
        stuck = (pod_set[0] for pod_set in sub_gang.pod_sets if not bound.slots(pod_set).any())
        if (pod := next(stuck, None)) is not None:
            text += f" For {pod.name}, {diagnosis.why_unschedulable(filters.for_pod(pod))}"
        return text
    outcome = "the search for one reached its limit" if gave_up else "none was found"
    text = f"{start}. They need an arrangement that meets all their rules, and {outcome}."
    return f"{text} {failure}".strip()


def _why_no_domain(tree: Tree, sub_gang: SubGang) -> str:
    if len(tree) == 1:
        return "the cluster has no network topology"
    if tree.tiers.min() > (sub_gang.limit.tier or 0):
        return f"the lowest tier is {tree.tiers.min()}"
    return "no such domain holds the members that already have nodes"
