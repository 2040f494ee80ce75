"""Works out what a hand-written PodDisruptionBudget allows, as its controller would."""

import re
from collections import defaultdict
from collections.abc import Sequence

from lambdag.cluster.pods.match_index import MatchIndex
from lambdag.inputs.files.objects import Manifests
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.pods import groups
from lambdag.model.pods.pod import Pod
from lambdag.model.values import selectors
from lambdag.model.values.selectors import PodMatch


def fill_in_statuses(objects: Manifests, pods: Sequence[Pod]) -> None:
    """Gives each budget that lacks one a status."""
    lacking = [
        (place, budget)
        for place, budget in objects.of(groups.WireBudget)
        if budget.metadata.uid not in objects.saved_uids
        # `kubectl create --dry-run` writes a status of zeros.
        and (budget.status.disruptions_allowed is None or budget.status.expected_pods == 0)
    ]
    index, candidates = MatchIndex[int](), defaultdict[int, list[Pod]](list)
    for number, (place, budget) in enumerate(lacking):
        with errors_at(place):
            selector = selectors.from_label_selector(budget.spec.selector)
        index.add(number, PodMatch(selector, frozenset([budget.metadata.namespace])))
    for pod in pods:
        for number in index.candidates(pod):
            candidates[number].append(pod)
    for number, (place, budget) in enumerate(lacking):
        with errors_at(place):
            healthy, desired = _healthy_pods(budget.spec, candidates[number])
        status = budget.status
        status.current_healthy, status.desired_healthy = healthy, desired
        status.disruptions_allowed = max(healthy - desired, 0)
        status.observed_generation = budget.metadata.generation


def _healthy_pods(spec: groups.BudgetSpec, pods: Sequence[Pod]) -> tuple[int, int]:
    """How many it has, and how many it wants."""
    selector = selectors.from_label_selector(spec.selector)
    covered = [p for p in pods if not p.terminating and selectors.matches(selector, p.labels)]
    if spec.max_unavailable is not None:
        needed = len(covered) - _pods(spec.max_unavailable, len(covered), "maxUnavailable")
    else:
        needed = _pods(spec.min_available or 0, len(covered), "minAvailable")
    return sum(bool(pod.node_name) and pod.ready for pod in covered), max(needed, 0)


def _pods(amount: int | str, total: int, field: str) -> int:
    if isinstance(amount, int):
        return amount
    if not re.fullmatch(r"[0-9]{1,3}%", amount):
        raise BadInput(f"spec.{field}: expected a number or a percentage, found {amount[:40]!r}")
    return -(-int(amount[:-1]) * total // 100)
