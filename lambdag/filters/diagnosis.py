"""Says why no node takes a pod, in kube-scheduler's words."""

from collections import Counter

import numpy as np

from lambdag.filters.pod_filters import PodFilters
from lambdag.filters.static import StaticFilterResult
from lambdag.model.values import selectors, taints

NO_NODES = "no nodes available to schedule pods"
_UNTOLERATED = "node(s) had untolerated taint(s)"
STATIC_REASONS = {
    StaticFilterResult.OTHER_POOL: "node(s) were reserved for another scheduler",
    StaticFilterResult.OUTSIDE_POOL: "node(s) were outside this scheduler's exclusive pool",
    StaticFilterResult.CORDONED: "node(s) were unschedulable",
    StaticFilterResult.TAINTED: _UNTOLERATED,
    StaticFilterResult.ONLY_POOL_TAINT: _UNTOLERATED,
    StaticFilterResult.NOT_SELECTED: "node(s) didn't match Pod's node affinity/selector",
    StaticFilterResult.NOT_NAMED: "node(s) didn't satisfy plugin(s) [NodeAffinity]",
    StaticFilterResult.LACKS_FEATURES: "node(s) didn't match Pod's required features",
}


def why_unschedulable(pod_filters: PodFilters) -> str:
    """The message for a pod that has no feasible node."""
    node_count = pod_filters.cluster.table.node_count
    if (cause := pod_filters.cause or pod_filters.fault()) is not None:
        return f"0/{node_count} nodes are available: {cause}."
    if not node_count:
        return NO_NODES
    entries = sorted(f"{count} {reason}" for reason, count in reasons(pod_filters).items())
    advice = pool_advice(pod_filters) + _reserved_room(pod_filters) + _bad_number(pod_filters)
    advice += (
        _kept_out_devices(pod_filters) + _skipped_pool(pod_filters) + _impossible_claim(pod_filters)
    )
    return f"0/{node_count} nodes are available: {', '.join(entries)}.{advice}"


def reasons(pod_filters: PodFilters) -> Counter[str]:
    """How many nodes each filter is the first to rule out, in the order of the filters."""
    counts: Counter[str] = Counter()
    results = pod_filters.static.results(pod_filters.pod.constraints)
    per_result = np.bincount(results, minlength=len(StaticFilterResult))
    for result, reason in STATIC_REASONS.items():
        counts[reason] += int(per_result[result])
    for filter_, failed in pod_filters.rejections():
        counts.update(filter_.reasons(failed))
    return +counts


def pool_advice(pod_filters: PodFilters) -> str:
    only_pool_taint = StaticFilterResult.ONLY_POOL_TAINT
    if not (
        pod_filters.with_static_result(only_pool_taint).any()
        and pod_filters.feasible(only_pool_taint).any()
    ):
        return ""
    taint = pod_filters.static.pool_taint
    return (
        f" Only the pool's taint {taint.key}={taint.value}:{taint.effect} is in the way: add the"
        f" toleration {{key: {taint.key}, operator: Equal, value: {taint.value},"
        f" effect: {taint.effect}}}."
    )


def _reserved_room(pod_filters: PodFilters) -> str:
    if (reservation := next(pod_filters.blocking_reservations(), None)) is None:
        return ""
    return f" Room on {pod_filters.cluster.table.names[reservation.row]} is held for {reservation}."


def _kept_out_devices(pod_filters: PodFilters) -> str:
    return "".join(
        f" Devices on {len(rows)} node(s) would do, but {cause}."
        for cause, rows in pod_filters.kept_out_devices().items()
    )


def _skipped_pool(pod_filters: PodFilters) -> str:
    has_claims = pod_filters.devices is not None and pod_filters.devices.unallocated
    if not (has_claims or pod_filters.cluster.extended.of(pod_filters.pod)):
        return ""
    if not (problems := pod_filters.cluster.inventory.problems()):
        return ""
    first = min(problems)
    others = f" So are {len(problems) - 1} more." if len(problems) > 1 else ""
    return f" The device pool {first} is skipped: {problems[first]}.{others}"


def _impossible_claim(pod_filters: PodFilters) -> str:
    cluster, pod = pod_filters.cluster, pod_filters.pod
    backings = cluster.extended.of(pod)
    for each in backings:
        if problem := cluster.matching.classes[each.class_name].problem:
            return f" lambdag does not support {problem} of device class {each.class_name}."
    claim = cluster.extended.claim_for(pod, backings)
    problem = claim.spec.problem if claim else None
    return f" It can get no claim for its extended resources: {problem}." if problem else ""


def _bad_number(pod_filters: PodFilters) -> str:
    for each in pod_filters.pod.constraints.tolerations:
        if each.operator in selectors.NUMBER_OPERATORS and taints.number(each.value) is None:
            return (
                f" In the tolerations, {each.key} {each.operator} needs a 64-bit integer"
                f" with no leading zeros, not {each.value[:80]!r}."
            )
    if (bad := selectors.needs_a_number(pod_filters.pod.constraints.affinity)) is None:
        return ""
    value = bad.values[0][:80]
    return f" In the node affinity, {bad.key} {bad.operator} needs a 64-bit integer, not {value!r}."
