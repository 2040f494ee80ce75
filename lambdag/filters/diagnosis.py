"""Says why no node takes a pod, in kube-scheduler's words."""

from collections import Counter

import numpy as np

from lambdag.filters.pod_filters import Assessment
from lambdag.filters.static import Verdict
from lambdag.model.pods.pod import RESERVATION
from lambdag.model.values import selectors

NO_NODES = "no nodes available to schedule pods"
_UNTOLERATED = "node(s) had untolerated taint(s)"
VERDICTS = {
    Verdict.OTHER_POOL: "node(s) were reserved for another scheduler",
    Verdict.OUTSIDE_POOL: "node(s) were outside this scheduler's exclusive pool",
    Verdict.CORDONED: "node(s) were unschedulable",
    Verdict.TAINTED: _UNTOLERATED,
    Verdict.ONLY_POOL_TAINT: _UNTOLERATED,
    Verdict.NOT_SELECTED: "node(s) didn't match Pod's node affinity/selector",
    Verdict.NOT_NAMED: "node(s) didn't satisfy plugin(s) [NodeAffinity]",
}


def why_unschedulable(assessment: Assessment) -> str:
    """For a pod that has no feasible node."""
    node_count = assessment.cluster.table.node_count
    if (cause := assessment.cause or assessment.fault()) is not None:
        return f"0/{node_count} nodes are available: {cause}."
    if not node_count:
        return NO_NODES
    entries = sorted(f"{count} {reason}" for reason, count in reasons(assessment).items())
    advice = pool_advice(assessment) + _held_room(assessment) + _bad_number(assessment)
    advice += _skipped_pool(assessment)
    return f"0/{node_count} nodes are available: {', '.join(entries)}.{advice}"


def reasons(assessment: Assessment) -> Counter[str]:
    """How many nodes each rule is the first to rule out, in the order of the rules."""
    counts: Counter[str] = Counter()
    verdicts = assessment.eligibility.verdicts(assessment.pod.constraints)
    per_verdict = np.bincount(verdicts, minlength=len(Verdict))
    for verdict, reason in VERDICTS.items():
        counts[reason] += int(per_verdict[verdict])
    for check, failed in assessment.rejections():
        counts.update(check.reasons(failed))
    return +counts


def pool_advice(assessment: Assessment) -> str:
    only_pool_taint = Verdict.ONLY_POOL_TAINT
    if not (
        assessment.with_verdict(only_pool_taint).any()
        and assessment.feasible(only_pool_taint).any()
    ):
        return ""
    taint = assessment.eligibility.pool_taint
    return (
        f" Only the pool's taint {taint.key}={taint.value}:{taint.effect} is in the way: add the"
        f" toleration {{key: {taint.key}, operator: Equal, value: {taint.value},"
        f" effect: {taint.effect}}}."
    )


def _held_room(assessment: Assessment) -> str:
    if (found := assessment.held_room()) is None:
        return ""
    row, other = found
    kind = "pod" if other.evictable else "DaemonSet"
    if other.controller is not None and other.controller.kind == RESERVATION:
        kind = RESERVATION
    return f" Room on {assessment.cluster.table.names[row]} is held for {kind} {other.key}."


def _skipped_pool(assessment: Assessment) -> str:
    if assessment.devices is None or not assessment.devices.unallocated:
        return ""
    if not (problems := assessment.cluster.inventory.problems()):
        return ""
    first = min(problems)
    others = f" So are {len(problems) - 1} more." if len(problems) > 1 else ""
    return f" The device pool {first} is skipped: {problems[first]}.{others}"


def _bad_number(assessment: Assessment) -> str:
    if (bad := selectors.needs_a_number(assessment.pod.constraints.affinity)) is None:
        return ""
    value = bad.values[0][:80]
    return f" In the node affinity, {bad.key} {bad.operator} needs a 64-bit integer, not {value!r}."
