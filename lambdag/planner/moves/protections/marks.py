"""The marks with which users, and other tools, allow or forbid an eviction."""

import re

from lambdag.model.api.wire import Taint
from lambdag.model.node import Node
from lambdag.model.pods.mark_keys import (
    DELETION_COST,
    DO_NOT_DISRUPT,
    EVICTION_COST,
    MOVABLE,
    PREFER_NO_EVICTION,
    SAFE_TO_EVICT,
    SCALE_DOWN_DISABLED,
)
from lambdag.model.pods.pod import Pod
from lambdag.model.values import times

_ON_PODS = frozenset([MOVABLE, SAFE_TO_EVICT, PREFER_NO_EVICTION, EVICTION_COST, DO_NOT_DISRUPT])
_PREEMPTIBILITY = "kai.scheduler/preemptibility"  # A label.
_INT32 = re.compile(r"-?[0-9]{1,10}")

_AUTOSCALER_TAINTS = (
    "DeletionCandidateOfClusterAutoscaler",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",  # Before Karpenter 1.0.
)
# A pod may tolerate these, but its replacement would not start on such a node, or not stay.
_FAULT_TAINTS = frozenset(
    [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
        "node.kubernetes.io/out-of-service",
        "node.kubernetes.io/network-unavailable",
        "node.kubernetes.io/memory-pressure",
        "node.kubernetes.io/disk-pressure",
        "node.kubernetes.io/pid-pressure",
        "node.cloudprovider.kubernetes.io/shutdown",
        "node.cloudprovider.kubernetes.io/uninitialized",
    ]
)


def why_pod_stays(pod: Pod, now: float) -> str | None:
    """A value that cannot be read forbids the move: its author hardly meant to allow one."""
    if pod.labels.get(_PREEMPTIBILITY) == "non-preemptible":
        return f"has the label {_PREEMPTIBILITY}: non-preemptible"
    marks = pod.annotations
    if _ON_PODS.isdisjoint(marks):
        return None
    forbids = {
        MOVABLE: marks.get(MOVABLE, "true") != "true",
        SAFE_TO_EVICT: marks.get(SAFE_TO_EVICT, "true") != "true",
        PREFER_NO_EVICTION: PREFER_NO_EVICTION in marks,
        EVICTION_COST: marks.get(EVICTION_COST) == str(2**31 - 1),
        DO_NOT_DISRUPT: DO_NOT_DISRUPT in marks and not _has_lapsed(pod, now),
    }
    return next((_quoted(key, marks[key]) for key, applies in forbids.items() if applies), None)


def is_movable(pod: Pod) -> bool:
    """Whether its author accepts what a move costs such a pod."""
    return "true" in (pod.annotations.get(MOVABLE), pod.annotations.get(SAFE_TO_EVICT))


def deletion_cost(pod: Pod) -> int:
    text = pod.annotations.get(DELETION_COST)
    return int(text) if text and _INT32.fullmatch(text) else 0


def running_since(pod: Pod) -> str:
    """Empty for a pod with no status, which counts as old."""
    return pod.started or (pod.created if pod.has_status else "")


def why_undisturbed(node: Node) -> str | None:
    """Why no pod may be moved off the node."""
    is_marked = node.annotations.get(DO_NOT_DISRUPT) == "true"
    return _quoted(DO_NOT_DISRUPT, "true") if is_marked else None


def why_node_stays(node: Node) -> str | None:
    if node.cordoned:
        return "is cordoned"
    if key := autoscaler_taint(node.taints):
        return f"has an autoscaler's taint, {key}"
    if key := next((each.key for each in node.taints if each.key in _FAULT_TAINTS), None):
        return f"is unhealthy: it has the taint {key}"
    if node.annotations.get(SCALE_DOWN_DISABLED) == "true":
        return _quoted(SCALE_DOWN_DISABLED, "true")
    return why_undisturbed(node)


def autoscaler_taint(taints: tuple[Taint, ...]) -> str | None:
    """The key with which an autoscaler says that it means to remove the node."""
    return next((each.key for each in taints if each.key in _AUTOSCALER_TAINTS), None)


def bars_arrivals(taints: tuple[Taint, ...]) -> bool:
    """Whether the node is unhealthy, or about to be removed."""
    return any(each.key in _FAULT_TAINTS or each.key in _AUTOSCALER_TAINTS for each in taints)


def _has_lapsed(pod: Pod, now: float) -> bool:
    text, since = pod.annotations[DO_NOT_DISRUPT], running_since(pod)
    if (seconds := times.duration(text)) is None:
        return text == "false"
    started = times.unix_time(since)
    return not since or (started is not None and started + seconds <= now)


def _quoted(key: str, value: str) -> str:
    return f'has the annotation {key}: "{value}"'
