"""The table of the audit's comparison, the same in the terminal and on the page."""

from lambdag.cli.reports.audit_wording import Wording, figure
from lambdag.model.values import units
from lambdag.offline.audit import report

_METHOD = (
    "Each replay places the same pods one at a time, in order of creation, under every rule."
    " Nodes needed: start with just enough capacity, and add a node whenever a pod fits on none."
    " Room: what more pods like these could still take, with all of today's nodes."
    " A repack moves any running pod, protected or not, so it is only a bound."
)


class ComparisonWording:
    """A column for each way of placing the pods, and a row for each figure."""

    def __init__(self, comparison: report.Comparison, words: Wording) -> None:
        self._comparison, self._words = comparison, words
        profiles = dict(comparison.profiles)
        self.ours = f"lambdag ({comparison.profile})"
        ours = profiles.pop(comparison.profile)
        self.columns = {"today": comparison.today, **profiles, self.ours: ours}
        self.columns["repack (bound)"] = comparison.repack

    def rows(self) -> dict[str, list[str]]:
        costs = self.columns.values()
        rows = {"nodes needed": [f"{each.nodes_needed:,}" for each in costs]}
        if any(each.accelerator_nodes for each in costs):
            rows["  with GPUs"] = [f"{each.accelerator_nodes:,}" for each in costs]
        rows["per month"] = [self._words.money(each.monthly_cost) for each in costs]
        rows["unplaced pods"] = [f"{each.unplaced:,}" for each in costs]
        for name in self._comparison.today.room_left or ():
            rooms = ((each.room_left or {}).get(name) for each in costs)
            rows[f"room, {units.title(name)}"] = ["" if n is None else figure(n) for n in rooms]
        return rows

    def method(self) -> str:
        comparison, sentences = self._comparison, [_METHOD]
        if comparison.replayed_share < 1:
            sentences.append(
                f"The profiles' figures are estimates from {comparison.replayed_share:.0%} of the"
                " nodes; --replay-pods sets how much is replayed."
            )
        sentences.append(
            f"Pods replayed: {comparison.pods:,}. Kept in place: {comparison.pods_kept_in_place:,}"
            " (DaemonSet and static pods, and those that cannot be moved)."
        )
        if any(each.unplaced for each in comparison.profiles.values()):
            sentences.append("Pods that stay unplaced use no node, so compare the costs with care.")
        if comparison.unpriced:
            sentences.append(f"Unpriced, and not in the costs: {', '.join(comparison.unpriced)}.")
        return " ".join(sentences)
