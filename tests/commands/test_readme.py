"""The README's figures agree with the pages that they come from, and the manual's links resolve."""

import functools
import re

import pytest

from lambdag import __version__
from lambdag.model.api import server
from tests.figures import NUMBER, After, Cell, Says, wrong_figures
from tests.helpers import ROOT
from tests.manual import PAGES, broken_links, prose

README = ROOT / "README.md"
QUALITY, SPEED, BENCHMARKS = "docs/quality/README.md", "docs/speed.md", "docs/benchmarks.md"
COMPATIBILITY = "docs/compatibility.md"
CHURN, ARRIVALS = "GPU churn at load 1.0", "CPU and memory, one pod at a time"
DAY = "An autoscaled day, draining nodes under 50%"
NEW_CONTAINER = "`lambdag run`, as a new container of the image"


def quality(heading, column, ours="default"):
    names = (ours, "kube-packing", "kube-default")
    return [Cell(QUALITY, heading, (f"`{each}`",), column) for each in names]


def speed(heading, column, *workload):
    names = ("lambdag", "kube-scheduler")
    return [Cell(SPEED, heading, (*workload, each), column) for each in names]


def rescue(column):
    return [Cell(BENCHMARKS, "Rebalancing results", ("300",), column)]


# Passages of the README, with {} for each figure, and where each figure comes from.
SOURCES = {
    "{} moves took": rescue("Moves"),
    "from two thirds of its GPUs": [Says(BENCHMARKS, "leave a third of the GPUs free")],
    "allocated to {}%": rescue("GPUs allocated, %"),
    "come and go | {}% | {}% | {}%": quality(CHURN, "GPUs allocated, %"),
    "8-GPU pods placed, on the same trace | {}% | {}% | {}%": quality(
        CHURN, "8-GPU pods placed, %"
    ),
    "does not fit | {}% | {}% | {}%": quality(ARRIVALS, "Allocated at the first refusal, %"),
    "`pack` | {} | {} | {}": quality(DAY, "Cost", ours="pack"),
    "Measured on {} nodes": [After(SPEED, "`plain` has ", "Throughput")],
    "scoring a tenth": [Says(SPEED, "a tenth of them feasible")],
    "network topology | {} | {}": speed("Throughput", "Pods/s", "`real`"),
    "plain pods | {} | {}": speed("Throughput", "Pods/s", "`plain`"),
    "idle cluster | {} ms | {} ms": speed("One pod at a time", "Median", "`real`"),
    "with {} running pods | {} MiB | {} MiB": [
        After(SPEED, "nodes that run ", "Memory"),
        *speed("Memory", "Peak memory"),
    ],
    "ready in {} s": [Cell(SPEED, "Start-up", (NEW_CONTAINER,), "Time")],
    "about {} MB": [After("docs/commands.md", "downloads about ", "lambdag demo")],
    "two replicas": [Says("charts/lambda-g/values.yaml", "\nreplicas: 2\n")],
    "Python {} or later": [After("pyproject.toml", 'python = ">=')],
    "constraints of Kubernetes {} to {}": [
        After(COMPATIBILITY, "supports **Kubernetes "),
        After(COMPATIBILITY, f"supports **Kubernetes 1.{server.OLDEST_RELEASE} to "),
    ],
    "never run on Kubernetes {}": [After(COMPATIBILITY, "never run on ")],
}


@functools.cache
def read(page):
    return (ROOT / page).read_text()


def wrong(readme=None, changed=None):
    """`changed` has the text of pages, in place of theirs."""
    pages = changed or {}
    return wrong_figures(readme or prose(README), SOURCES, lambda page: pages.get(page, read(page)))


def with_next_digit(text, at):
    return text[:at] + str((int(text[at]) + 1) % 10) + text[at + 1 :]


def test_every_figure_in_the_readme_agrees_with_its_source():
    assert wrong() == []


def test_a_change_to_any_figure_would_be_noticed():
    text = prose(README)
    figures = list(re.finditer(NUMBER, text))
    assert len(figures) >= len(SOURCES)
    for figure in figures:
        assert wrong(with_next_digit(text, figure.end() - 1)), figure[0]


def test_a_change_to_any_source_would_be_noticed():
    for place in (place for places in SOURCES.values() for place in places):
        found = place.find(text := read(place.page))
        edits = [text[: found.start()] + text[found.end() :]]
        if not isinstance(place, Says):
            edits.append(with_next_digit(text, found.start("number")))
            if found["unit"]:
                edits.append(text[: found.start("unit")] + "KiB" + text[found.end("unit") :])
        for edit in edits:
            assert wrong(changed={place.page: edit}), place


@pytest.mark.parametrize("figure", ["12", "three"])
def test_a_figure_with_no_source_would_be_noticed(figure):
    assert f"{figure} has no source" in wrong(prose(README) + f"It is {figure} times as fast.")


def test_a_cell_is_found_by_its_section_row_and_column():
    other = "| Who | Time |\n|---|---|\n| a | 1 |\n"
    table = (
        "| Work | Who | Rate |\n|---|---|---|\n| a | x | 2 |\n| | y | **3 ms** |\n| b | y | 4 |\n"
    )
    text = f"## Before\n{table.replace('3', '5')}\n## Here\n{other}\n{table}"
    assert Cell("", "Here", ("a", "y"), "Rate").find(text)[0] == "3 ms"
    assert Cell("", "Before", ("a",), "Time").find(text) is None


def test_the_manual_has_the_versions_of_the_code():
    releases = f"**Kubernetes 1.{server.OLDEST_RELEASE} to 1.{server.NEWEST_RELEASE}**"
    assert releases in read(COMPATIBILITY)
    text = "".join(page.read_text() for page in PAGES)
    assert set(re.findall(rf"lambdag[:-]({NUMBER})", text)) == {__version__}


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
