"""The order in which to put a gang's possible victims back: the dearest slots first.

The order decides the first answer, and on a large cluster backtracking changes little of that.
"""

import math
import statistics
from collections.abc import Callable, Sequence

from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.preempting.slots import NodeSlots
from lambdag.planner.preemption.harm import Group, Order, beyond_spare, is_ending, spares_first
from lambdag.planner.preemption.node_victims import importance, protected_groups
from lambdag.planner.steps import Steps

_SPARE = 1e-6  # What a terminating pod costs, or a spare member once a whole gang is at stake.


def prices_on(
    node: NodeSlots, at: int, missing: int, costs: list[tuple[Pod, float]]
) -> dict[str, float]:
    """By uid: the victims per slot, if this pod is among them. `costs` is from `cost_of`."""
    before, prices = node.slots(at), {}
    for pod, cost in costs:
        node.shift(pod, -1)
        if (gain := min(node.slots(at) - before, missing)) > 0:
            prices[pod.uid] = cost / gain
        node.shift(pod, +1)
    if len(prices) == len(costs):
        return prices
    # The others give a slot only together, so they share the price of clearing the node.
    for pod, _ in costs:
        node.shift(pod, -1)
    most, needed = min(node.slots(at), before + missing), []
    for pod, cost in costs:
        node.shift(pod, +1)
        if node.slots(at) < most:
            node.shift(pod, -1)
            needed.append((pod, cost))
    for pod, _ in needed:
        node.shift(pod, +1)
    shared = sum(cost for _, cost in needed) / (most - before) if most > before else math.inf
    return {pod.uid: prices.get(pod.uid, shared) for pod, _ in costs}


def cost_of(group: Group, order: Order) -> float:
    """The share of the group's victims that falls to each of its pods on the nodes searched."""
    is_free = is_ending(group.pods[0]) or (group.is_spare and order is spares_first)
    weight = _SPARE if is_free else 1
    return weight * group.loss.count / len(group.pods)


def dearest_first(
    groups: Sequence[Group],
    prices: dict[str, float],
    missing: int,
    order: Order,
    allowed: Callable[[str], int],
) -> Steps[list[Group]]:
    """Those that a budget protects come first, then higher priorities, and then higher prices."""
    price, ties = {}, {}
    for group in groups:
        useful = [each for pod in group.pods if (each := prices[pod.uid]) < math.inf]
        whole = cost_of(group, order) * len(group.pods) / missing  # Slots to spare are no gain.
        price[group] = max(statistics.fmean(useful), whole) if useful else math.inf
        ties[group] = importance(group)
        yield 2 + len(group.pods) // 8
    ordered = sorted(groups, key=lambda g: (-g.loss.top_priority, -price[g], ties[g]))
    for group in beyond_spare(ordered):
        if group.gang is not None:
            whole = len(group.gang.pods) / min(missing, len(group.gang.pods))
            price[group] = max(price[group] / cost_of(group, order), whole) + _SPARE
    ordered.sort(key=lambda g: (-g.loss.top_priority, -price[g]))
    protected = protected_groups(ordered[::-1], allowed)
    return sorted(ordered, key=lambda group: group not in protected)
