"""Says where a gang went, or why there is no room for it."""

from lambdag.cluster.topology.tree import ROOT, Tree
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import Rules
from lambdag.model.pods.membership import GangId
from lambdag.model.values.text import counted
from lambdag.planner.gangs.capacity import Survey
from lambdag.planner.gangs.sub_gangs import Unit


def seated(tree: Tree, gang: GangId, rows: list[int]) -> str:
    text = f"gang {gang}: {counted(len(rows), 'pod')} on {counted(len(set(rows)), 'node')} at once"
    if (domain := tree.lowest_over(rows) or ROOT) == ROOT:
        return text
    return f"{text}, within {tree.branches[domain].name} (tier {tree.tiers[domain]})"


def no_room(rules: Rules, gang: GangId, unit: Unit, failure: str, *, gave_up: bool) -> str:
    tree, survey = rules.cluster.topology.tree, Survey(rules)
    pods = f"{unit.needed} {'more ' if unit.anchors else ''}pod{'s' if unit.needed > 1 else ''}"
    where = (
        "" if unit.highest_tier is None else f" in one domain of tier {unit.highest_tier} or lower"
    )
    start = f"Gang {gang} needs room for {pods}{where}"
    if not len(domains := unit.domains(tree)):
        return f"{start}, but {_why_no_domain(tree, unit)}."
    if (most := int(survey.most_placed(unit)[domains].max())) < unit.needed:
        holder = "the cluster" if unit.highest_tier is None else "the best"
        text = f"{start}, and {holder} has room for {most}."
        stuck = (kind[0] for kind in unit.kinds if not survey.slots(kind[0]).any())
        if (pod := next(stuck, None)) is not None:
            text += f" For {pod.name}, {diagnosis.why_unschedulable(rules.assess(pod))}"
        return text
    outcome = "the search for one reached its limit" if gave_up else "none was found"
    text = f"{start}. They need an arrangement that meets all their rules, and {outcome}."
    return f"{text} {failure}".strip()


def _why_no_domain(tree: Tree, unit: Unit) -> str:
    if len(tree) == 1:
        return "the cluster has no network topology"
    if tree.tiers.min() > (unit.highest_tier or 0):
        return f"the lowest tier is {tree.tiers.min()}"
    return "no such domain holds the members that already have nodes"
