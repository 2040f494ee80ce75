"""Says in a sentence whether lambdag would help."""

from typing import NamedTuple

from lambdag.config.profiles import KUBE_DEFAULT, KUBE_PACKING
from lambdag.model.values import units
from lambdag.model.values.text import counted
from lambdag.offline.audit import report

# A difference in room counts once it is this share of the cluster's capacity.
_NOTABLE_ROOM = 0.02
_IN_WORDS = {KUBE_DEFAULT: "kube-scheduler's scoring", KUBE_PACKING: "kube-scheduler's packing"}


class Conclusion(NamedTuple):
    """The audit's headline. Its fields are the first of `report.Comparison`."""

    helps: bool
    headline: str
    monthly_saving: float | None


def in_words(baseline: str) -> str:
    return _IN_WORDS.get(baseline, "the baseline")


def conclude(
    ours: report.NodeCost,
    theirs: report.NodeCost,
    totals: report.Amounts,
    currency: str,
    *,
    is_same_work: bool,
    baseline: str,
) -> Conclusion:
    """Compares the two replays by pods placed, then cost, then nodes, then room left."""
    saving, rival = None, in_words(baseline)
    if ours.monthly_cost is not None and theirs.monthly_cost is not None:
        saving = round(theirs.monthly_cost - ours.monthly_cost, 2)
    if more := theirs.unplaced - ours.unplaced:  # Then their costs are not for the same work.
        pods = counted(abs(more), "more pod" if more > 0 else "fewer pod")
        text = f"fits {pods} than {rival}"
        if not ours.unplaced and saving is not None and saving > 0:  # More work, and for less.
            less = f"{units.money(saving, currency)} a month less"
            return _said(True, f"{text}, on nodes that cost {less}", saving)
        return _said(more > 0, text, None)
    if not is_same_work:
        return _said(False, f"leaves as many pods unplaced as {rival}, though others", None)
    nodes = f"runs these pods on {counted(ours.nodes_needed, 'node')}"
    fewer = theirs.nodes_needed - ours.nodes_needed
    if saving:
        price = f"{units.money(abs(saving), currency)} a month {'less' if saving > 0 else 'more'}"
        # Fewer nodes can cost more, so name those that make the difference.
        if fewer * saving <= 0 and ours.accelerator_nodes != theirs.accelerator_nodes:
            why = counted(ours.accelerator_nodes, "GPU node")
            why += f" instead of {theirs.accelerator_nodes:,}"
        elif fewer * saving <= 0:
            why = f"{'cheaper' if saving > 0 else 'dearer'} nodes"
        else:
            why = f"{counted(ours.nodes_needed, 'node')} instead of {theirs.nodes_needed:,}"
        return _said(saving > 0, f"runs these pods for {price} than {rival}, on {why}", saving)
    if fewer:
        return _said(fewer > 0, f"{nodes}, where {rival} needs {theirs.nodes_needed:,}", saving)
    gains = {
        name: gain
        for name, room in (ours.room_left or {}).items()
        if abs(gain := room - (theirs.room_left or {}).get(name, 0)) >= _NOTABLE_ROOM * totals[name]
    }
    if gains and min(gains.values()) > 0:
        room = ", ".join(units.spelled(n, round(each, 1), more=True) for n, each in gains.items())
        return _said(True, f"{nodes}, as {rival} does, but leaves room for {room}", saving)
    return _said(False, f"{nodes}, and so does {rival}", saving)


def _said(helps: bool, what_it_does: str, saving: float | None) -> Conclusion:
    subject = "lambdag" if helps else "lambdag would not help here. It"
    return Conclusion(helps, f"{subject} {what_it_does}.", saving)
