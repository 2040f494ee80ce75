"""The results as a Markdown page."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from benchmarks.quality.results import Result
from benchmarks.quality.suite import MAIN, OURS, WORKLOADS, Column
from benchmarks.target import Target


def page(
    results: Mapping[str, Result],
    targets: Sequence[Target],
    first_seed: int,
    kept: Sequence[str] = (),
) -> str:
    """`kept` names the profiles that have rows from an earlier run."""
    parts = [
        "# Placement quality",
        f"`make bench-quality` writes this page, from draws that start at seed {first_seed}."
        " [Benchmarks](../benchmarks.md#placement-quality) has the method. The best figure is bold."
        " A ± or a plot's whisker is one standard error.",
    ]
    if kept:
        parts.append(
            f"Rows of {', '.join(map(_code, kept))} are from an earlier run, by `--reuse`."
        )
    parts += [*_summary(results), *_better_baselines(results), *_targets(targets)]
    for name, result in results.items():
        parts += _section(name, result)
    return "\n\n".join(parts) + "\n"


def _summary(results: Mapping[str, Result]) -> Iterator[str]:
    profiles = [each for each in MAIN if all(each in result.draws for result in results.values())]
    rows = [
        [WORKLOADS[name].title, _heading(column), *_cells(result, profiles, column)]
        for name, result in results.items()
        for column in WORKLOADS[name].columns
        if column.is_summarised and profiles
    ]
    if rows:
        yield "## Summary"
        yield (
            "`kube-packing` is kube-scheduler's scoring tuned to pack, and `kube-default` its stock"
            " scoring. Cost is the price of the nodes over that of the pods' requests. lambdag"
            " moves no pod here."
        )
        yield _table(["Workload", "Figure", *map(_code, profiles)], rows)


def _heading(column: Column) -> str:
    return f"{column.title} (lower is better)" if column.lower_is_better else column.title


def _better_baselines(results: Mapping[str, Result]) -> Iterator[str]:
    rows, has_compared = [], False
    for name, result in results.items():
        peers = [p for p in result.draws if p not in OURS and result.can_compare(p, "default")]
        has_compared |= bool(peers)
        for column in WORKLOADS[name].columns:
            if winners := _winners(result, peers, column):
                ours = column.text(result.mean("default", column.figure))
                rows.append([WORKLOADS[name].title, column.title, ours, winners])
    if has_compared:
        yield "## Where a baseline beats `default`"
        if rows:
            yield "These are better by more than a standard error, on the same draws."
            yield _table(["Workload", "Figure", "`default`", "Better, and by how much"], rows)
        else:
            yield "None is better in any figure by more than a standard error."


def _winners(result: Result, peers: Sequence[str], column: Column) -> str:
    leads = {peer: column.lead(result, peer, "default") for peer in peers}
    # One more digit, or a small lead would read as none.
    text = column._replace(digits=column.digits and column.digits + 1).text
    return ", ".join(
        f"`{peer}` {text(lead.mean)} ± {text(lead.error)}"
        for peer, lead in sorted(leads.items(), key=lambda each: -each[1].mean)
        if lead.in_errors > 1
    )


def _targets(targets: Sequence[Target]) -> Iterator[str]:
    if targets:
        met = sum(each.is_met for each in targets)
        yield "## Targets"
        yield f"{met} of {len(targets)} are met." + " The missed come first." * (met < len(targets))
        yield _table(
            ["Of `default`, unless named", "Measured", "Target", "Met"],
            map(_verdict, sorted(targets, key=lambda each: each.is_met)),
        )


def _verdict(target: Target) -> list[str]:
    measured = f"{target.measured:.2f}" + (f" ± {target.error:.2f}" if target.error else "")
    return [target.title, measured, target.condition, "yes" if target.is_met else "**no**"]


def _section(name: str, result: Result) -> Iterator[str]:
    workload, profiles = WORKLOADS[name], list(result.draws)
    yield f"## {workload.title}"
    counts = {profile: len(draws) for profile, draws in result.draws.items()}
    headers = ["Profile", *(column.title for column in workload.columns)]
    columns = [map(_code, profiles), *(_cells(result, profiles, c) for c in workload.columns)]
    if min(counts.values()) < (most := max(counts.values())):
        yield f"Means of {most} draws, or of the first few."
        headers.append("Draws")
        columns.append(map(str, counts.values()))
    elif most > 1:
        yield f"Means of {most} draws."
    yield _table(headers, zip(*columns, strict=True))
    if any(column.is_plotted for column in workload.columns):
        yield f"![{workload.title}]({name}.svg)"


def _cells(result: Result, profiles: Sequence[str], column: Column) -> list[str]:
    means = [result.mean(profile, column.figure) for profile in profiles]
    best = column.text((min if column.lower_is_better else max)(means))
    return [f"**{text}**" if text == best else text for text in map(column.text, means)]


def _code(name: str) -> str:
    return f"`{name}`"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *rows])
