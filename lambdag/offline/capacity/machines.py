"""Tells what a node shares with its node pool from what marks that one machine."""

import re
from collections import defaultdict
from collections.abc import Sequence

from lambdag.model.api import wire
from lambdag.model.node import Node

_ROLES = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_VIRTUAL = {("type", "virtual-kubelet"), ("eks.amazonaws.com/compute-type", "fargate")}
_NAMES_A_MACHINE = re.compile(r"(hostname|/node|(instance|node|machine)[-_]?(id|name))$", re.I)
# Fewer nodes can each have their own value of a label by being in different pools.
_ENOUGH_TO_TELL = 10
# Conditions, cordons, and the taints of a node that is starting or about to go.
_TRANSIENT = re.compile(
    r"node(\.cloudprovider)?\.kubernetes\.io/.*"
    r"|(ToBeDeletedBy|DeletionCandidateOf)ClusterAutoscaler"
    r"|[a-z]+-taint\.cluster-autoscaler\.kubernetes\.io/.*"
    r"|karpenter\.sh/(disrupted|disruption|unregistered)"
    r"|cloud\.google\.com/impending-node-termination|aws-node-termination-handler/.*"
    r"|weave\.works/kured.*|.*/agent-not-ready"
)


def can_be_bought(node: Node) -> bool:
    """False for the control plane, and for a node that is no machine."""
    is_control_plane = any(taint.key in _ROLES for taint in node.taints)
    return (
        bool(node.allocatable) and not is_control_plane and _VIRTUAL.isdisjoint(node.labels.items())
    )


def is_healthy(node: Node) -> bool:
    return not node.cordoned and lasting_taints(node) == node.taints


def lasting_taints(node: Node) -> tuple[wire.Taint, ...]:
    return tuple(taint for taint in node.taints if not _TRANSIENT.fullmatch(taint.key))


def own_labels(nodes: Sequence[Node]) -> set[str]:
    """The keys of the labels that a new node would not copy from one of these."""
    values = defaultdict[str, list[str]](list)
    for node in nodes:
        for key, value in node.labels.items():
            values[key].append(value)
    return set(_ROLES) | {
        key
        for key, found in values.items()
        if _NAMES_A_MACHINE.search(key) or _ENOUGH_TO_TELL <= len(found) == len(set(found))
    }
