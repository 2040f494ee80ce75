"""Which taints a pod tolerates."""

import re
from collections.abc import Iterable

from lambdag.model.api.wire import Taint, Toleration

CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
# On a node that a plan empties, or whose devices it holds. The value is its expiry, in Unix
# seconds. The prefix keeps cluster-autoscaler from copying it to new nodes.
MOVE_KEY = "status-taint.cluster-autoscaler.kubernetes.io/lambdag-move"
OPERATORS = ("", "Equal", "Exists", "Gt", "Lt")
_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,18}")


def is_tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and _accepts(toleration, taint.value)
        for toleration in tolerations
    )


def blocks(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return taint.effect != "PreferNoSchedule" and not is_tolerated(taint, tolerations)


def deters(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return taint.effect == "PreferNoSchedule" and not is_tolerated(taint, tolerations)


def heeds_cordon(tolerations: Iterable[Toleration]) -> bool:
    return not is_tolerated(CORDON, tolerations)


def number(value: str) -> int | None:
    """The value as Gt and Lt read it: a plain decimal int64, with no plus or leading zero."""
    return int(value) if _DECIMAL.fullmatch(value) and -(2**63) <= int(value) < 2**63 else None


def _accepts(toleration: Toleration, value: str) -> bool:
    if toleration.operator in ("Gt", "Lt"):
        found, bound = number(value), number(toleration.value)
        if found is None or bound is None:
            return False
        return found > bound if toleration.operator == "Gt" else found < bound
    return toleration.operator == "Exists" or (
        toleration.operator in ("", "Equal") and toleration.value == value
    )
