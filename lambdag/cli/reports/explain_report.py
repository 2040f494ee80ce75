"""The text of `lambdag explain`."""

from collections.abc import Iterator

from rich.console import Console

from lambdag.cli import terminal
from lambdag.cli.reports.skipped_report import print_skipped
from lambdag.cli.terminal import plain
from lambdag.model.values.text import counted
from lambdag.offline.explain import report

_MOST_MEMBERS = 8


def print_text(found: report.Explanation) -> None:
    console = terminal.console()
    console.print(plain(_headline(found), "bold"))
    if found.bound:
        recorded = found.recorded or "Nothing: lambdag did not bind this pod."
        terminal.print_list(console, "Recorded when it was bound", [recorded])
    elif found.recorded and found.recorded != found.message:
        terminal.print_list(console, "Recorded by its scheduler", [found.recorded])
    terminal.print_list(console, "Recomputed on today's state", [found.message])
    if found.asked is not None:
        terminal.print_list(console, f"Why not {found.asked.node}?", [found.asked.message])
    if found.filters or found.fitting_nodes:
        _print_filters(console, found)
    if found.ranking is not None and found.ranking.tiers:
        _print_ranking(console, found.ranking)
    misses = [f"{each.node}: {'; '.join(each.lacks)}" for each in found.nearest_misses]
    terminal.print_list(console, "Nearest misses", misses)
    terminal.print_list(console, "Gang", _gang(found.gang) if found.gang else ())
    devices = [f"{d.claim} {d.request}: {d.driver}/{d.pool}/{d.device}" for d in found.devices]
    terminal.print_list(console, "Devices", devices)
    if found.rebalance is not None and not found.rebalance.moves:  # Else they are the first advice.
        terminal.print_list(console, "Moves", [found.rebalance.message])
    if found.preemption is not None:
        terminal.print_list(console, "Preemption", [found.preemption.message])
    terminal.print_list(console, "What would help", found.would_help)
    terminal.print_list(console, "Notes", found.notes)
    print_skipped(found.skipped)


def _headline(found: report.Explanation) -> str:
    if found.bound:
        return f"{found.pod} is on {found.node}"
    return f"{found.pod} " + (f"would go to {found.node}" if found.node else "stays pending")


def _print_filters(console: Console, found: report.Explanation) -> None:
    alone = " it alone" if found.gang else ""
    fitting = f"{found.fitting_nodes:,} of {counted(found.node_count, 'node')}"
    terminal.section(console, f"Rules: {fitting} fit{alone}")
    width = len(f"{found.node_count:,}")
    lines = (f"{each.nodes:>{width},} ruled out: {each.reason}" for each in found.filters)
    terminal.print_items(console, lines)
    if sum(each.nodes for each in found.filters) > found.node_count - found.fitting_nodes:
        terminal.print_items(console, ["A node counts once for each thing that it lacks."], "dim")


def _print_ranking(console: Console, ranking: report.Ranking) -> None:
    terminal.section(console, f"Scores under the profile {ranking.profile}, tier by tier")
    longest = max(len(each.node) for each in ranking.contenders)
    shown = ranking.contenders[: max(2, (console.width - 40) // (longest + 3))]
    table = terminal.table("tier", "nodes left", *(each.node for each in shown))
    for tier in ranking.tiers:
        decided = tier == ranking.decided_by
        title = f"{tier.tier} {', '.join(tier.scorers)}" + " (decided)" * decided
        scores = [next((s for s in each.scores if s.tier == tier.tier), None) for each in shown]
        form = _telling_apart([score.score for score in scores if score is not None])
        cells = (
            ""
            if score is None
            else f"{score.score:{form}}" + " out" * (each.out_at_tier == tier.tier)
            for each, score in zip(shown, scores, strict=True)
        )
        left = f"{tier.nodes_left:,} of {tier.nodes_in:,}"
        table.add_row(plain(title), left, *cells, style="bold" if decided else None)
        for name in tier.scorers if decided and len(tier.scorers) > 1 else ():
            parts = ("" if score is None else f"{score.scorers[name]:{form}}" for score in scores)
            table.add_row(plain(f"    {name}"), "", *parts, style="dim")
    console.print(table)


def _telling_apart(scores: list[float]) -> str:
    """The format with the fewest decimals, from two up, in which the best score stands out."""
    best = sorted(set(scores))[-2:]
    forms = (f".{decimals}f" for decimals in range(2, 7))
    return next((f for f in forms if len({f"{score:{f}}" for score in best}) == len(best)), ".6f")


def _gang(gang: report.Gang) -> Iterator[str]:
    places = [f"{gang.domain} (tier {gang.tier})"] if gang.domain else []
    places += [f"{key}={value}" for key, value in gang.labels.items() if value != gang.domain]
    where = f", within {' and '.join(places)}" if places else ""
    yield f"{gang.name}: {counted(gang.members, 'member')}, {gang.bound:,} bound{where}"
    origin = f"Source: {gang.source}" + (f", for the {gang.owner}" if gang.owner else "")
    place = [f"the role {gang.role}"] if gang.role else []
    place += [f"stage {gang.stage} of {gang.stages}"] if gang.stages > 1 else []
    yield f"{origin}. This pod is in {' and '.join(place)}." if place else f"{origin}."
    yield from (f"{pod}: {node}" for pod, node in list(gang.placements.items())[:_MOST_MEMBERS])
    if (rest := len(gang.placements) - _MOST_MEMBERS) > 0:
        yield f"and {rest:,} more"
