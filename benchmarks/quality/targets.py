"""What the baselines must reproduce, and what `default` and `pack` must reach."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping

from benchmarks.quality import balance, cpu_memory
from benchmarks.quality.results import Gap, NotRun, Result
from benchmarks.quality.simulation import RIVALS
from benchmarks.quality.suite import WORKLOADS, Workload
from benchmarks.target import Target

# The balance of each scenario on the published draw, by a separate program that never refuses.
REFERENCE = {
    "balanced": (78.7, 81.3, 79.4, 72.3, 74.1),
    "dominant": (79.4, 76.6, 78.9, 68.8, 73.8),
    "lambda-g-v3": (79.1, 81.0, 81.1, 72.1, 75.8),
}


def all_targets(results: Mapping[str, Result]) -> Iterator[Target]:
    """Those whose workloads and profiles were run."""
    for name, workload in WORKLOADS.items():
        if name in results:
            yield from _never_behind(workload, results[name])
    # The workloads that each check reads.
    checks: list[tuple[list[str], Callable[..., Iterator[Target]]]] = [
        (["busy"], functools.partial(_gpus, "Churn at load 1.0", 97, 89)),
        (["slack"], _slack),
        (["fill"], functools.partial(_gpus, "Whole GPUs", 99, 96)),
        (["arrivals"], _arrivals),
        (["racks", "arrivals"], _racks),
        (["deployments"], _deployments),
        (["phi"], _phi),
        *(
            ([name], functools.partial(check, WORKLOADS[name].title))
            for name in ("under-half", "any-node")
            for check in (_day_of_default, _day_of_pack)
        ),
        (["backlog"], _backlog),
        (["singly"], _singly),
        (["published"], _published),
    ]
    for names, check in checks:
        if all(name in results for name in names):
            with contextlib.suppress(NotRun):
                yield from check(*(results[name] for name in names))


def _at_most(title: str, gap: Gap, bound: float, *, is_strict: bool = False) -> Target:
    return Target(title, gap.mean, bound, is_ceiling=True, is_strict=is_strict, error=gap.error)


def _never_behind(workload: Workload, result: Result) -> Iterator[Target]:
    """The judged figure and the rival against which `default` does worst."""
    leads = [
        (column.lead(result, "default", rival).in_errors, rival, column.title)
        for rival in RIVALS
        if result.can_compare("default", rival)
        for column in workload.columns
        if column.is_judged
    ]
    if leads:
        lead, rival, figure = min(leads, key=lambda each: each[0])
        title = f"{workload.title}: least lead in standard errors ({figure}; over `{rival}`)"
        yield Target(title, lead, -1)


def _published(result: Result) -> Iterator[Target]:
    for profile, figures in REFERENCE.items():
        pairs = zip(balance.SCENARIOS, figures, strict=True)
        gap = max(abs(result.mean(profile, scenario) - figure) for scenario, figure in pairs)
        yield Target(f"Published draw: largest gap of `{profile}` to the reference", gap, 0.5, True)


def _backlog(result: Result) -> Iterator[Target]:
    gap = result.percent_gap("default", "balanced", "balance")
    yield Target("Balance scenarios: balance against `balanced`, %", gap.mean, 3, error=gap.error)
    for figure, bound in (("stranded", -60), ("waste", -53), ("pending", 0)):
        gap = result.percent_gap("default", "balanced", figure)
        yield _at_most(f"Balance scenarios: {figure} against `balanced`, %", gap, bound)
    for peer in ("balanced", "lambda-g-v3"):
        lead = min(result.mean("default", s) - result.mean(peer, s) for s in balance.SCENARIOS)
        yield Target(f"Balance scenarios: least lead over `{peer}` in a scenario", lead, 0)


def _singly(result: Result) -> Iterator[Target]:
    for figure in ("waste", "pending"):
        title = f"Balance scenarios, one pod at a time: {figure} against `lambda-g-v3`, %"
        gap = result.percent_gap("default", "lambda-g-v3", figure)
        yield _at_most(title, gap, 0, is_strict=True)


def _arrivals(result: Result) -> Iterator[Target]:
    allocated, moved = (result.mean("default", each) for each in ("first refusal", "moved"))
    yield Target("One at a time: allocated at the first refusal, %", allocated, 90)
    yield Target("One at a time: pods that unused resources move", moved, 0, True)


def _racks(racks: Result, no_tree: Result) -> Iterator[Target]:
    for figure, when in (("first refusal", "at the first refusal"), ("end", "at the end")):
        gap = Gap.between(no_tree.values("default", figure), racks.values("default", figure))
        yield _at_most(f"In racks: points allocated below no tree, {when}", gap, 1)


def _day_of_default(title: str, result: Result) -> Iterator[Target]:
    gap = result.percent_gap("default", "kube-packing", "cost")
    yield _at_most(f"{title}: cost against `kube-packing`, %", gap, 0)


def _day_of_pack(title: str, result: Result) -> Iterator[Target]:
    gap = result.percent_gap("pack", "kube-packing", "cost")
    yield _at_most(f"{title}: cost of `pack` against `kube-packing`, %", gap, -3)
    for figure, what in (("evictions", "evictions a day"), ("one node", "points of one-node sets")):
        gap = result.gap("pack", "kube-packing", figure)
        yield _at_most(f"{title}: {what} of `pack` over `kube-packing`", gap, 0)


def _phi(result: Result) -> Iterator[Target]:
    stranded = sum(result.mean("default", f"{s} stranded") for s in ("mixed", "scale", "dense"))
    yield Target("Phi's scenarios: stranded nodes in mixed, scale and dense", stranded, 0, True)
    figures = [f"{s} {what}" for s in cpu_memory.PHI_SCENARIOS for what in ("stranded", "pending")]
    for peer in ("least-allocated", "lambda-g-phi"):
        excess = max(result.mean("default", each) - result.mean(peer, each) for each in figures)
        yield Target(f"Phi's scenarios: most stranded or pending over `{peer}`", excess, 0, True)


def _deployments(result: Result) -> Iterator[Target]:
    def lead(figure: str) -> float:
        return result.mean("default", figure) - result.mean("kube-default", figure)

    yield Target("Deployments: points allocated over `kube-default`", lead("first refusal"), 0)
    for figure in ("shared node", "one zone"):
        yield Target(f"Deployments: points of {figure} over `kube-default`", lead(figure), 2, True)


def _gpus(title: str, gpus: float, large: float, result: Result) -> Iterator[Target]:
    yield Target(f"{title}: GPUs allocated, %", result.mean("default", "gpus"), gpus)
    yield Target(f"{title}: 8-GPU pods placed, %", result.mean("default", "large"), large)


def _slack(result: Result) -> Iterator[Target]:
    for profile, bound in (("default", 96), ("pack", 97.5)):
        title = f"Churn at load 0.6: GPUs allocated on non-empty nodes under `{profile}`, %"
        yield Target(title, result.mean(profile, "packed"), bound)
