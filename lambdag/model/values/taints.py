"""Which taints a pod tolerates."""

from collections.abc import Iterable

from lambdag.model.api.wire import Taint, Toleration

CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
# On a node that a plan empties, or whose devices it holds. The value is its expiry, in Unix
# seconds. The prefix keeps cluster-autoscaler from copying it to new nodes.
MOVE_KEY = "status-taint.cluster-autoscaler.kubernetes.io/lambdag-move"


def is_tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (
            toleration.operator == "Exists"
            or (toleration.operator in ("", "Equal") and toleration.value == taint.value)
        )
        for toleration in tolerations
    )


def blocks(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return taint.effect != "PreferNoSchedule" and not is_tolerated(taint, tolerations)


def deters(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return taint.effect == "PreferNoSchedule" and not is_tolerated(taint, tolerations)


def heeds_cordon(tolerations: Iterable[Toleration]) -> bool:
    return not is_tolerated(CORDON, tolerations)
