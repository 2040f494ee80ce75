"""The audit's sentences and figures, the same in the terminal and on the page."""

from collections.abc import Iterator, Sequence

from lambdag.model.values import units
from lambdag.model.values.text import counted
from lambdag.offline.audit import report
from lambdag.offline.audit.replay.comparison import OURS
from lambdag.offline.audit.replay.conclusion import in_words

EMPTY = "The cluster has no nodes, so there is nothing to audit."
NOT_ALL_SAVED = "No scheduler wins all of that back: the pods' shapes may not match the nodes'."
REPLAY_METHOD = (
    "Both replays place the same pods one at a time, in order of creation, under every rule."
    " Nodes needed: start with just enough capacity, and add a node whenever a pod fits on none."
    " Room left: what more pods like these could still take, with all of today's nodes."
    " A repack moves any running pod, protected or not, so it is only an upper bound."
)


def baseline_of(comparison: report.Comparison) -> str:
    return next(name for name in comparison.profiles if name != OURS)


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
        if not (count := len(audit.nodes) - audit.statuses["balanced"]):
            return f"No node strands anything: no gap is over {audit.thresholds.leaking} points."
        what = stranded_in(audit.resources)
        verb = "strands" if count == 1 else "strand"
        nodes = f"{count:,} of {counted(len(audit.nodes), 'node')} {verb} {what}"
        if not audit.monthly_waste and audit.unpriced:
            return f"{nodes}, with no price."
        at_least = "at least " if audit.unpriced else ""
        return f"{nodes}, worth {at_least}{self.money(audit.monthly_waste)} a month."

    def statuses(self) -> str:
        limits = self._audit.thresholds
        return (
            f"A node is leaking when its fullest and emptiest resource are over {limits.leaking}"
            f" points apart, and critical at over {limits.critical}, unless all its accelerators"
            " are in use."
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

    def node_costs(self) -> list[tuple[str, report.NodeCost]]:
        if (comparison := self._audit.comparison) is None:
            return []
        baseline = baseline_of(comparison)
        return [
            ("Today, as placed", comparison.today),
            (f"{in_words(baseline)} ({baseline})", comparison.profiles[baseline]),
            (f"lambdag ({OURS})", comparison.profiles[OURS]),
            ("Full repack (upper bound)", comparison.repack),
        ]

    def needed(self, cost: report.NodeCost) -> str:
        cards = f" ({cost.accelerator_nodes:,} with GPUs)" if cost.accelerator_nodes else ""
        return f"{cost.nodes_needed:,}{cards}"

    def replayed(self) -> str:
        if (comparison := self._audit.comparison) is None:
            return ""
        kept = f"{comparison.pods_kept_in_place:,}"
        return (
            f"Pods replayed: {comparison.pods:,}. Kept in place: {kept}"
            " (DaemonSet and static pods, and those that cannot be moved)."
            + " Pods that stay unplaced use no node, so compare the other columns with care."
            * any(each.unplaced for each in comparison.profiles.values())
        )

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
    return sorted(nodes, key=lambda n: (n.status == "balanced", -n.monthly_waste, -n.gap))


def stranded_in(resources: dict[str, report.Resource]) -> str:
    return _rounded({name: each.stranded for name, each in resources.items() if each.stranded})


def figure(amount: float) -> str:
    return units.number(units.rounded(amount))


def _rounded(amounts: report.Amounts) -> str:
    return units.all_spelled({name: units.rounded(each) for name, each in amounts.items()})
