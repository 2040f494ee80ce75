"""Says why no node takes a pod, in kube-scheduler's words."""

from collections import Counter

import numpy as np

from lambdag.kernels import fit
from lambdag.model import quantity
from lambdag.model.pod import Pod
from lambdag.rules.eligibility import Verdict
from lambdag.rules.feasibility import Rules

NO_NODES = "no nodes available to schedule pods"
_UNTOLERATED = "node(s) had untolerated taint(s)"
_REPELLED = "node(s) didn't satisfy existing pods anti-affinity rules"
_REASONS = {
    Verdict.OTHER_POOL: "node(s) were reserved for another scheduler",
    Verdict.OUTSIDE_POOL: "node(s) were outside this scheduler's exclusive pool",
    Verdict.CORDONED: "node(s) were unschedulable",
    Verdict.TAINTED: _UNTOLERATED,
    Verdict.ONLY_POOL_TAINT: _UNTOLERATED,
    Verdict.NOT_SELECTED: "node(s) didn't match Pod's node affinity/selector",
}


def why_unschedulable(rules: Rules, pod: Pod) -> str:
    """For a pod that has a blocker, or no feasible node."""
    node_count = rules.cluster.table.node_count
    if pod.blocker is not None:
        return f"0/{node_count} nodes are available: {pod.blocker}."
    if not node_count:
        return NO_NODES
    entries = sorted(f"{count} {reason}" for reason, count in _reasons(rules, pod).items() if count)
    return f"0/{node_count} nodes are available: {', '.join(entries)}.{_pool_advice(rules, pod)}"


def _reasons(rules: Rules, pod: Pod) -> Counter[str]:
    reasons: Counter[str] = Counter()
    per_verdict = np.bincount(rules.eligibility.verdicts(pod.constraints), minlength=len(Verdict))
    for verdict, reason in _REASONS.items():
        reasons[reason] += int(per_verdict[verdict])

    tensors = rules.cluster.tensors
    mask = rules.with_verdict(pod, Verdict.ELIGIBLE)
    short = np.zeros(len(pod.requests), np.int64)
    fit.count_short(tensors.allocatable, tensors.used, *tensors.request(pod.requests), mask, short)
    for (name, _), count in zip(pod.requests, short.tolist(), strict=True):
        reasons["Too many pods" if name == quantity.PODS else f"Insufficient {name}"] = count

    # Anti-affinity is the last rule, so it removed every node that has room.
    rules.keep_fitting(pod, mask)
    reasons[_REPELLED] = int(np.count_nonzero(mask))
    return reasons


def _pool_advice(rules: Rules, pod: Pod) -> str:
    if not rules.feasible(pod, Verdict.ONLY_POOL_TAINT).any():
        return ""
    taint = rules.eligibility.pool_taint
    return (
        f" Only the pool's taint {taint.key}={taint.value}:{taint.effect} is in the way: add the"
        f" toleration {{key: {taint.key}, operator: Equal, value: {taint.value},"
        f" effect: {taint.effect}}}."
    )
