"""Says in a sentence whether lambdag would help."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lambdag.config.profiles import KUBE_DEFAULT, KUBE_PACKING
from lambdag.model.values import units
from lambdag.model.values.text import counted
from lambdag.offline.audit import report

# A difference in room counts once it is this share of the cluster's capacity.
_NOTABLE_ROOM = 0.02
_NOISE = 0.02  # Of a cost that is estimated from a part of the cluster.
_IN_WORDS = {KUBE_DEFAULT: "kube-scheduler's scoring", KUBE_PACKING: "kube-scheduler's packing"}
_TUNING = (
    "A small change to kube-scheduler's config does at least as well: the scoringStrategy"
    " MostAllocated, with a weight of 10 for GPUs and BalancedAllocation off."
)


class Replayed(NamedTuple):
    """What one profile made of the pods."""

    cost: report.NodeCost
    unplaced: set[str]


class Conclusion(NamedTuple):
    """The comparison's first fields."""

    helps: bool
    headline: str
    monthly_saving: float | None
    baseline: str
    tuning_would_do: bool


class _Verdict(NamedTuple):
    helps: bool
    what_it_does: str
    saving: float | None


def in_words(baseline: str) -> str:
    return _IN_WORDS.get(baseline, "the baseline")


def rank(cost: report.NodeCost) -> tuple[int, int, float, int]:
    """The lower, the better."""
    return cost.unplaced, cost.unpriced_nodes, cost.monthly_cost or 0, cost.nodes_needed


def conclude(
    replayed: Mapping[str, Replayed],
    ours: str,
    baselines: Sequence[str],
    today: report.NodeCost,
    totals: report.Amounts,
    currency: str,
    *,
    is_estimate: bool = False,
) -> Conclusion:
    """Promises only the gain over the baseline that does best."""

    def verdict(one: str, other: str) -> _Verdict:
        return _compare(replayed[one], replayed[other], in_words(other), totals, currency)

    baseline = min(baselines, key=lambda b: (verdict(ours, b).helps, rank(replayed[b].cost)))
    helps, what_it_does, saving = verdict(ours, baseline)
    theirs = replayed[baseline].cost
    is_close = saving is not None and abs(saving) < _NOISE * (theirs.monthly_cost or 0)
    if is_estimate and is_close and theirs.unplaced == replayed[ours].cost.unplaced:
        text = f"lambdag and {in_words(baseline)} are too close for an estimate to tell apart."
        return Conclusion(False, text, None, baseline, False)
    text = f"lambdag {what_it_does}."
    is_tuning_enough = not helps and baseline == KUBE_PACKING and KUBE_DEFAULT in baselines
    is_tuning_enough = is_tuning_enough and verdict(KUBE_PACKING, KUBE_DEFAULT).helps
    if not helps:
        text = f"lambdag would not help here. It {what_it_does}."
    if is_tuning_enough:
        text += f" {_TUNING}"
    if helps and saving and rank(today) <= rank(replayed[ours].cost):
        text += " Today's nodes cost no more than that, so it would lower no bill now."
    return Conclusion(helps, text, saving, baseline, is_tuning_enough)


def _compare(
    one: Replayed, other: Replayed, rival: str, totals: report.Amounts, currency: str
) -> _Verdict:
    """Compares two replays by pods placed, then cost, then nodes, then room left."""
    ours, theirs, saving = one.cost, other.cost, None
    if ours.monthly_cost is not None and theirs.monthly_cost is not None:
        saving = round(theirs.monthly_cost - ours.monthly_cost, 2)
        # It is no saving to take nodes that have no price instead.
        lacking = theirs.unpriced_nodes - ours.unpriced_nodes
        saving = None if lacking and lacking * saving <= 0 else saving
    if more := theirs.unplaced - ours.unplaced:  # Then their costs are not for the same work.
        pods = counted(abs(more), "more pod" if more > 0 else "fewer pod")
        text = f"fits {pods} than {rival}"
        if not ours.unplaced and saving is not None and saving > 0:  # More work, and for less.
            less = f"{units.money(saving, currency)} a month less"
            return _Verdict(True, f"{text}, on nodes that cost {less}", saving)
        return _Verdict(more > 0, text, None)
    if one.unplaced != other.unplaced:
        return _Verdict(False, f"leaves as many pods unplaced as {rival}, though others", None)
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
        return _Verdict(saving > 0, f"runs these pods for {price} than {rival}, on {why}", saving)
    if fewer:
        return _Verdict(fewer > 0, f"{nodes}, where {rival} needs {theirs.nodes_needed:,}", saving)
    gains = {
        name: gain
        for name, room in (ours.room_left or {}).items()
        if abs(gain := room - (theirs.room_left or {}).get(name, 0)) >= _NOTABLE_ROOM * totals[name]
    }
    if gains and min(gains.values()) > 0:
        room = ", ".join(units.spelled(n, round(each, 1), more=True) for n, each in gains.items())
        return _Verdict(True, f"{nodes}, as {rival} does, but leaves room for {room}", saving)
    return _Verdict(False, f"{nodes}, and so does {rival}", saving)
