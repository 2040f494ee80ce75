"""Says why adding nodes does not help a pod."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from lambdag.filters import diagnosis
from lambdag.filters.static import StaticFilterResult
from lambdag.model.pods.pod import Pod
from lambdag.offline.capacity.pod_classes import without_partners
from lambdag.offline.capacity.problem import PodClass, Problem, Together
from lambdag.offline.capacity.search import Trial
from lambdag.offline.capacity.survey import Survey
from lambdag.planner import queries

_MOST_NAMED = 4


def why_left_out(trial: Trial, survey: Survey, problem: Problem | None) -> dict[str, str]:
    """By pod. What the planner says stands where the node types are not the cause."""
    simulation, left_out = trial.simulation, set(trial.left_out)
    causes = {} if problem is None else _causes(trial, survey, problem, left_out)
    found = {}
    for key in trial.left_out:
        own = [causes[key]] if key in causes else []
        if victims := simulation.preemptions.get(key):
            own.append(f"It fits only by preempting {_listed(victims)}.")
        found[key] = " ".join(own) or simulation.unschedulable[key]
    return found


def _causes(trial: Trial, survey: Survey, problem: Problem, left_out: set[str]) -> dict[str, str]:
    bought = Counter(each.template.type_name for each in trial.nodes)
    by_class, of_gangs = dict[int, str](), dict[object, str]()
    for index, each in enumerate(problem.classes):
        pod, lacking = each.pods[0], sum(p.key in left_out for p in each.pods)
        if not (lacking or pod.is_follower):
            continue
        if names := _used_up(each, lacking, survey, bought):
            cause = f"The node types that can hold it have too low a maximum: {_listed(names)}."
            by_class[index] = cause
        elif cause := _refusals(survey, pod):
            by_class[index] = f"No node type can hold it{cause}"
            of_gangs[pod.gang] = f"No node type can hold {pod.key}, of its gang{cause}"
    for rule in problem.rules:
        if isinstance(rule, Together) and (cause := _too_large(rule, problem.classes, survey)):
            of_gangs.setdefault(problem.classes[rule.classes[0]].pods[0].gang, cause)
    of_gangs.pop(None, None)
    return {
        pod.key: message
        for index, each in enumerate(problem.classes)
        for pod in each.pods
        if (message := by_class.get(index) or of_gangs.get(pod.gang))
    }


def _used_up(pods: PodClass, lacking: int, survey: Survey, bought: Counter[str]) -> list[str]:
    """The types that can hold them, if their maximums leave no room for so many more."""
    room: dict[str, float] = {}
    for template, row in survey.rows.items():
        if slots := int(pods.slots[row]):
            name, most = template.type_name, template.maximum
            left = math.inf if most is None else most - bought[name]
            room[name] = max(room.get(name, 0), left * slots)
    return list(room) if sum(room.values()) < lacking else []


def _refusals(survey: Survey, pod: Pod) -> str:
    """The end of a sentence, and the filters' reasons by type. Empty if a type passes."""
    if not survey.rows:
        return ", since the input has no node to copy; name some types with --node-types."
    filters = queries.filters_for(survey.scheduler, without_partners(pod))
    if (cause := filters.cause or filters.fault()) is not None:
        return f": {cause}."
    if filters.feasible()[list(survey.rows.values())].any():
        filters = queries.filters_for(survey.scheduler, pod)
    static = queries.static_results(survey.scheduler, pod.constraints)
    rejections, rows_of = list(filters.rejections()), defaultdict[str, list[int]](list)
    for template, row in survey.rows.items():
        rows_of[template.type_name].append(row)
    types = defaultdict[str, list[str]](list)
    for name, rows in rows_of.items():
        own = np.zeros(len(static), np.bool_)
        own[rows] = True
        counts = Counter[str]()
        for filter_, failed in rejections:
            counts.update(filter_.reasons(failed & own) if failed[rows].any() else {})
        # Of a type's pools and zones, those that the pod may use say the most.
        reasons = set(+counts) or {
            diagnosis.STATIC_REASONS.get(StaticFilterResult(each), "") for each in static[rows]
        }
        if "" in reasons:
            return ""
        types[", ".join(sorted(reasons))].append(name)
    return ". " + " ".join(f"{_listed(names)}: {reasons}." for reasons, names in types.items())


def _too_large(rule: Together, classes: Sequence[PodClass], survey: Survey) -> str:
    """The cause, if some of the pods need more nodes than a new domain has."""
    for each in (classes[index] for index in rule.classes):
        holding: Mapping[int, int] = {
            int(each.slots[row]): rule.most_nodes.get(template, len(each.pods))
            for template, row in survey.rows.items()
            if each.slots[row]
        }
        if holding and all(slots * size < len(each.pods) for slots, size in holding.items()):
            needed, size = math.ceil(len(each.pods) / max(holding)), max(holding.values())
            return (
                f"Its gang needs {needed} nodes in one network domain, and a new one is taken"
                f" to have {size}. If you can get more, pass --domain-size {needed}."
            )
    return ""


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
