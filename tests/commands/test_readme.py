"""The README's figures agree with the pages that they come from, and the manual's links resolve."""

import re

import pytest

from lambdag.model.api import server
from tests.helpers import ROOT
from tests.manual import PAGES, broken_links, prose

README = ROOT / "README.md"
QUALITY, SPEED = "docs/quality/README.md", "docs/speed.md"
NUMBER = r"\d+(?:[,.]\d+)*"


def section(page, heading):
    return prose(ROOT / page).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def cell(page, heading, row, column):
    """A cell of the section's table. A row with an empty first cell continues the one above."""
    lines = re.findall(r"^\|(.*)\|$", section(page, heading).replace("**", ""), re.M)
    header, *rows = ([each.strip() for each in line.split("|")] for line in lines)
    first = ""
    for cells in rows:
        first = cells[0] or first
        if (first, *cells[1:])[: len(row)] == row:
            return cells[header.index(column)]
    raise LookupError(f"{page} has no row {row} under {heading}")


def after(words, text):
    return re.search(f"{re.escape(words)}({NUMBER})", " ".join(text.split()))[1]


def quality(heading, column, ours="default"):
    names = (ours, "kube-packing", "kube-default")
    return [cell(QUALITY, heading, (f"`{each}`",), column) for each in names]


def speed(heading, column, *workload):
    names = ("lambdag", "kube-scheduler")
    return [cell(SPEED, heading, (*workload, each), column) for each in names]


def sources():
    """Passages of the README, with {} for each figure, and what the source of each says."""
    churn, arrivals = "GPU churn at load 1.0", "CPU and memory, one pod at a time"
    large, day = "8-GPU pods placed, %", "An autoscaled day, draining nodes under 50%"
    cold_start = ("`lambdag run`, with an empty [kernel cache](operator.md#kernels)",)
    rescue = [
        cell("docs/benchmarks.md", "Rebalancing results", ("300",), column)
        for column in ("Moves", "GPUs allocated, %")
    ]
    return {
        "{} moves took a cluster from two thirds of its GPUs allocated to {}%": rescue,
        "come and go | {}% | {}% | {}%": quality(churn, "GPUs allocated, %"),
        "8-GPU pods placed, on the same trace | {}% | {}% | {}%": quality(churn, large),
        "does not fit | {}% | {}% | {}%": quality(arrivals, "Allocated at the first refusal, %"),
        "`pack` | {} | {} | {}": quality(day, "Cost", ours="pack"),
        "Measured on {} nodes": [after("`plain` has ", section(SPEED, "Throughput"))],
        "from a backlog | {} | {}": speed("Throughput", "Pods/s", "`plain`"),
        "zone spread | {} | {}": speed("Throughput", "Pods/s", "`spread`"),
        "idle cluster | {} ms | {} ms": speed("One pod at a time", "Median"),
        "with {} running pods | {} MiB | {} MiB": [
            after("nodes that run ", section(SPEED, "Memory")),
            *speed("Memory", "Peak memory"),
        ],
        "about {} s": [cell(SPEED, "Start-up", cold_start, "Time")],
        "about {} MB": [after("downloads about ", section("docs/commands.md", "lambdag demo"))],
        "Python {} or later": [after('python = ">=', (ROOT / "pyproject.toml").read_text())],
        "constraints of Kubernetes {} to {}": [
            f"1.{each}" for each in (server.OLDEST_RELEASE, server.NEWEST_RELEASE)
        ],
        "never run on Kubernetes {}": [
            after("never run on ", prose(ROOT / "docs/compatibility.md"))
        ],
    }


def rounded_like(shown, source):
    value = float(re.search(NUMBER, source)[0].replace(",", ""))
    return f"{value:,.{len(shown.partition('.')[2])}f}"


def wrong_figures(readme):
    """One line for each figure that differs from its source, is missing, or has no source."""
    text, wrong = " ".join(readme.split()), []
    for passage, values in sources().items():
        pattern = f"({NUMBER})".join(map(re.escape, passage.split("{}")))
        if (found := re.search(pattern, text)) is None:
            wrong.append(f"the README lacks: {passage}")
            continue
        for shown, source in zip(found.groups(), values, strict=True):
            if shown != rounded_like(shown, source):
                wrong.append(f"{shown} should be {rounded_like(shown, source)}")
        text = text.replace(found[0], "", 1)
    return wrong + [f"{each} has no source" for each in re.findall(NUMBER, text)]


def test_every_figure_in_the_readme_agrees_with_its_source():
    assert wrong_figures(prose(README)) == []


def test_a_change_to_any_figure_would_be_noticed():
    text = prose(README)
    figures = list(re.finditer(NUMBER, text))
    assert len(figures) >= len(sources())
    for figure in figures:
        other_digit = str((int(figure[0][-1]) + 1) % 10)
        changed = text[: figure.end() - 1] + other_digit + text[figure.end() :]
        assert wrong_figures(changed), figure[0]


def test_a_figure_with_no_source_would_be_noticed():
    assert "12 has no source" in wrong_figures(prose(README) + "It is 12 times as fast.")


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / QUALITY, ROOT / "CHANGELOG.md"],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_broken_link_would_be_noticed(tmp_path):
    (tmp_path / "other.md").write_text("# Held room\n")
    page = tmp_path / "page.md"
    page.write_text("[a](other.md#held-room) [b](other.md#pools) [c](gone.md) [d](#held-room)")
    assert broken_links(page) == ["other.md#pools", "gone.md", "#held-room"]


def test_the_readme_links_to_every_page():
    names = [str(page.relative_to(ROOT)) for page in (*PAGES[1:], ROOT / "CHANGELOG.md")]
    assert [name for name in names if f"({name})" not in prose(README)] == []
