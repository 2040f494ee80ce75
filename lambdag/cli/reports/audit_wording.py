"""The audit's sentences and figures, the same in the terminal and on the page."""

from collections.abc import Iterator, Sequence

from lambdag.cli.reports import rebalance_wording
from lambdag.model.values import units
from lambdag.model.values.text import counted
from lambdag.offline.audit import report
from lambdag.offline.audit.headline import promise

COMPARISON = "Placement alone: the same pods, replayed with no moves"
MISMATCH = "Instance types that do not suit their pods (not counted as waste)"
WHAT_IS_STRANDED = (
    "Stranded: free room in pieces, which another layout of these pods would put together, for"
    " waiting pods or as whole free nodes. On a node with accelerators, only those count."
)
_MOST_REASONS = 2


def about_the_moves(advice: report.Advice) -> Iterator[str]:
    """What follows the headline: its gain, the other plan, and what stands in the way."""
    for_pods, for_nodes = advice
    if plan := advice.first:
        yield from rebalance_wording.gain(plan)
        if lost := round(plan.cost - len(plan.moves), 1):
            yield f"The evictions lose {units.number(lost)} GPU-hours of work."
        if plan.cut_short:
            yield "The search was cut short, so more may be possible."
    if for_pods.moves and for_nodes.moves:
        worth = units.money(for_nodes.gain.monthly_value, for_nodes.gain.currency)
        yield f"Or instead: {promise(for_nodes)} That is worth {worth} a month."
    if for_pods.node_count:
        title, blocked = "Still waiting", advice.lacking_room
        if not (blocked or plan):
            title, blocked = "Not emptied", for_nodes.blocked
        for line in rebalance_wording.blocked(blocked, is_grouped=True)[:_MOST_REASONS]:
            yield f"{title}: {line}"


class Wording:
    """Puts the parts of one audit into sentences."""

    def __init__(self, audit: report.Audit) -> None:
        self._audit = audit

    def money(self, amount: float | None) -> str:
        return "unpriced" if amount is None else units.money(amount, self._audit.prices.currency)

    def waste_of(self, node: report.Node) -> str:
        if not any(node.resources[name].stranded for name in node.unpriced):
            return self.money(node.monthly_waste)
        return f"{self.money(node.monthly_waste)} + unpriced" if node.monthly_waste else "unpriced"

    def size(self) -> str:
        audit = self._audit
        pending = f" and {audit.pending_pods:,} pending" if audit.pending_pods else ""
        return f"{counted(len(audit.nodes), 'node')}, {counted(audit.pods, 'running pod')}{pending}"

    def stranded(self) -> str:
        audit = self._audit
        if not (count := sum(bool(stranded_in(each.resources)) for each in audit.nodes)):
            return "Nothing is stranded."
        verb = "strands" if count == 1 else "strand"
        nodes = f"{count:,} of {counted(len(audit.nodes), 'node')} {verb}"
        nodes += f" {stranded_in(audit.resources)}"
        if not audit.monthly_waste and self.strands_unpriced():
            return f"{nodes}, with no price."
        at_least = "at least " * self.strands_unpriced()
        return f"{nodes}, worth {at_least}{self.money(audit.monthly_waste)} a month."

    def strands_unpriced(self) -> bool:
        return any(n.resources[name].stranded for n in self._audit.nodes for name in n.unpriced)

    def statuses(self) -> str:
        limits = self._audit.thresholds
        return (
            f"A node is leaking when its fullest and emptiest resource are over {limits.leaking}"
            f" points apart, or it strands that much of one, and critical at over"
            f" {limits.critical}. One whose accelerators are all at work is balanced."
        )

    def mismatches(self) -> Iterator[str]:
        for each in self._audit.shape_mismatch:
            sort = f"type {each.instance_type}" if each.instance_type else _rounded(each.size)
            worth = f", worth {self.money(each.monthly_value)} a month" * bool(each.monthly_value)
            yield (
                f"{counted(each.nodes, 'node')} of {sort}: {each.fullest} runs out first, and"
                f" leaves {_rounded(each.left_over)}{worth}."
                f" These pods would suit nodes with {_rounded(each.better_size)}."
            )

    def prices(self) -> str:
        prices, unpriced = self._audit.prices, self._audit.unpriced
        listed = [
            f"{self._exact(price)} for {units.spelled(name, 1)}"
            for name, price in prices.resources.items()
        ]
        if prices.instance_types:
            listed.append(f"those of {counted(len(prices.instance_types), 'instance type')}")
        source = "Default prices" if prices.source == "default" else "Your prices"
        text = f"{source}, per month: {', '.join(listed) or 'none applies to this cluster'}."
        return text + (f" Unpriced, and not in the sums: {', '.join(unpriced)}." * bool(unpriced))

    def unusable(self) -> Iterator[str]:
        for each in self._audit.unusable_gpus:
            names = ", ".join(each.nodes[:3]) + (", ..." if len(each.nodes) > 3 else "")
            where = f"{counted(len(each.nodes), 'node')} ({names})"
            yield f"{units.spelled(each.resource, each.amount)} on {where}: {each.reason}."

    def largest(self) -> Iterator[str]:
        by_node: dict[str, list[report.LargestPod]] = {}
        for each in self._audit.largest_pods:
            by_node.setdefault(each.node, []).append(each)
        for node, pods in by_node.items():
            names = " and ".join(each.resource for each in pods)
            yield f"Pod, by {names}: {_rounded(pods[0].requests)}, on {node}."
        if not by_node:
            yield "Pod: no node has room for one."
        if (gang := self._audit.largest_gang) is not None:
            tiers = "".join(
                f" Within one domain of tier {each.tier}: {each.members:,}"
                + (f", in {each.domain}." if each.members else ".")
                for each in gang.by_tier
                if gang.members
            )
            like = f"like {gang.like} ({_rounded(gang.requests)})"
            count = counted(gang.members, "pod") if gang.members else "not one pod"
            yield f"Gang: {count} {like}.{tiers}"

    def fragmented(self) -> list[str]:
        """A sentence for each fragmented domain, the worst first."""
        found = [each for each in self._audit.domains if each.fragmented]
        found.sort(key=lambda d: (d.whole_parts - d.free_parts) * d.nodes / d.parts)
        return [
            f"{each.name} (tier {each.tier}): its free {each.resource} adds up to"
            f" {counted(each.free_parts, 'whole ' + each.part_kind)}, but"
            f" {each.whole_parts or 'none'} of its {each.parts:,}"
            f" {'are' if each.whole_parts > 1 else 'is'} free."
            for each in found
        ]

    def _exact(self, price: float) -> str:
        digits = f"{price:,.2f}".removesuffix(".00") if price >= 1 else f"{price:.3g}"
        return units.with_currency(digits, self._audit.prices.currency)


def worst_first(nodes: Sequence[report.Node]) -> list[report.Node]:
    return sorted(nodes, key=lambda n: (-n.monthly_waste, n.status == "balanced", -n.gap))


def stranded_in(resources: dict[str, report.Resource]) -> str:
    amounts = {name: each.stranded for name, each in resources.items() if each.stranded}
    return _rounded(amounts) if amounts else ""


def figure(amount: float) -> str:
    return units.number(units.rounded(amount))


def _rounded(amounts: report.Amounts) -> str:
    return units.all_spelled({name: units.rounded(each) for name, each in amounts.items()})
