"""The workloads: how each is run, under which profiles, and what is measured."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from benchmarks.quality import balance, cpu_memory, day, gpu_trace
from benchmarks.quality.results import Gap, Result
from benchmarks.quality.running import RunningCluster
from benchmarks.quality.simulation import RIVALS, VARIANTS, Figures
from lambdag.config.config import Config
from lambdag.config.profiles import BUILT_IN

OURS = ("default", "pack")
MAIN = (*OURS, *RIVALS)
_BUILT_IN = tuple(dict.fromkeys([*MAIN, *BUILT_IN]))
_WITH_VARIANTS = (*_BUILT_IN, *VARIANTS)
# With GPUs they spread pods, and trail by many times the spread between draws.
_SPREADERS = frozenset(_BUILT_IN) - {*MAIN, "most-allocated", "fgd"}
FEW_DRAWS = 2


class Setting(NamedTuple):
    """What a draw is run with."""

    profile: str
    config: Config
    trace: gpu_trace.Trace | None


class Column(NamedTuple):
    """One figure of a workload.

    `is_judged` puts it under the target that `default` never trails kube-scheduler, and
    `is_summarised` in the page's first table.
    """

    figure: str
    title: str
    digits: int = 1
    lower_is_better: bool = False
    is_plotted: bool = False
    is_judged: bool = True
    is_summarised: bool = False

    def text(self, value: float) -> str:
        return f"{value:,.{self.digits}f}"

    def lead(self, result: Result, profile: str, peer: str) -> Gap:
        """By how much the profile is the better."""
        return result.gap(profile, peer, self.figure).times(-1 if self.lower_is_better else 1)


class Workload(NamedTuple):
    """One table of the page. The profiles that are `far_behind` get only `FEW_DRAWS`."""

    title: str
    group: str
    run: Callable[[Setting, int], Figures]
    columns: Sequence[Column]
    draws: int = 20
    profiles: Sequence[str] = _WITH_VARIANTS
    far_behind: Collection[str] = ()

    @property
    def needs_trace(self) -> bool:
        return self.group == "gpus"

    def draws_of(self, profile: str) -> int:
        return FEW_DRAWS if profile in self.far_behind else self.draws


def _summarised(columns: Sequence[Column], *figures: str) -> list[Column]:
    return [each._replace(is_summarised=each.figure in figures) for each in columns]


_BALANCE = [
    *(Column(name, name, is_judged=False) for name in balance.SCENARIOS),
    Column("balance", "Mean balance"),
    Column("stranded", "Stranded nodes", lower_is_better=True, is_plotted=True),
    Column("waste", "Waste, $ a month", 0, lower_is_better=True, is_plotted=True),
    Column("pending", "Pending pods", lower_is_better=True, is_plotted=True),
]
_ALLOCATED = [
    Column(
        "first refusal", "Allocated at the first refusal, %", is_plotted=True, is_summarised=True
    ),
    Column("end", "Allocated at the end, %"),
]
_GPUS = [
    Column("gpus", "GPUs allocated, %", is_plotted=True),
    Column("large", "8-GPU pods placed, %", is_plotted=True),
]
# What packing costs. Spreading pods out, at any price, does best on these.
_SIDE_EFFECT = Column("", "", lower_is_better=True, is_judged=False)
_DAY = [
    Column("cost", "Cost", 3, lower_is_better=True, is_plotted=True, is_summarised=True),
    _SIDE_EFFECT._replace(figure="evictions", title="Evictions a day", is_plotted=True),
    _SIDE_EFFECT._replace(figure="one node", title="Sets on one node, %", digits=2),
]


def _balance(on: Setting, seed: int, *, at_once: bool) -> Figures:
    return balance.run(on.profile, balance.generated(seed), at_once, on.config)


def _day(title: str, rule: day.Rule) -> Workload:
    def run(on: Setting, seed: int) -> Figures:
        return day.play(RunningCluster([], on.profile, on.config), rule, seed)

    return Workload(f"An autoscaled day, {title}", "day", run, _DAY, 12, MAIN)


def _churn(load: float, columns: Sequence[Column], draws: int) -> Workload:
    def run(on: Setting, seed: int) -> Figures:
        return gpu_trace.churn(on.profile, on.trace, load, seed, on.config)

    return Workload(f"GPU churn at load {load}", "gpus", run, columns, draws, _BUILT_IN, _SPREADERS)


WORKLOADS = {
    "busy": _churn(1.0, _summarised(_GPUS, "gpus", "large"), 12),
    "slack": _churn(
        0.6,
        [
            Column(
                "packed",
                "GPUs allocated on non-empty nodes, %",
                is_plotted=True,
                is_summarised=True,
            ),
            _GPUS[1]._replace(is_plotted=False),
        ],
        4,
    ),
    "fill": Workload(
        "Whole GPUs",
        "gpus",
        lambda on, seed: gpu_trace.fill(on.profile, on.trace, seed, on.config),
        _GPUS,
        10,
        _BUILT_IN,
        _SPREADERS,
    ),
    "arrivals": Workload(
        "CPU and memory, one pod at a time",
        "cpu-memory",
        lambda on, seed: cpu_memory.one_at_a_time(on.profile, seed, on.config),
        [
            *_ALLOCATED,
            Column(
                "moved", "Pods that unused resources move", 0, lower_is_better=True, is_judged=False
            ),
        ],
    ),
    "racks": Workload(
        "CPU and memory, in racks",
        "cpu-memory",
        lambda on, seed: cpu_memory.in_racks(on.profile, seed, on.config),
        _summarised(_ALLOCATED),
    ),
    "deployments": Workload(
        "Deployments",
        "cpu-memory",
        lambda on, seed: cpu_memory.deployments(on.profile, seed, on.config),
        [
            *_ALLOCATED,
            _SIDE_EFFECT._replace(
                figure="shared node",
                title="Sets with two on one node, %",
                is_plotted=True,
                is_summarised=True,
            ),
            _SIDE_EFFECT._replace(figure="one zone", title="Sets in one zone, %"),
        ],
        profiles=_BUILT_IN,
    ),
    "phi": Workload(
        "Phi's scenarios, whole backlog visible",
        "cpu-memory",
        lambda on, seed: cpu_memory.phi_scenarios(on.profile, seed, on.config),
        [
            Column(f"{name} {what}", f"{name}: {what}", 2, lower_is_better=True)
            for what in ("stranded", "pending")
            for name in cpu_memory.PHI_SCENARIOS
        ],
    ),
    "under-half": _day("draining nodes under 50%", day.under_half),
    "any-node": _day("draining any node", day.any_node),
    "backlog": Workload(
        "Balance scenarios, whole backlog visible",
        "balance",
        lambda on, seed: _balance(on, seed, at_once=True),
        _summarised(_BALANCE, "waste"),
    ),
    "singly": Workload(
        "Balance scenarios, one pod at a time",
        "balance",
        lambda on, seed: _balance(on, seed, at_once=False),
        _summarised(_BALANCE, "waste"),
    ),
    "published": Workload(
        "Balance scenarios, the published draw, one pod at a time",
        "balance",
        lambda on, _: _balance(on, balance.PUBLISHED_SEED, at_once=False),
        [each._replace(is_plotted=False) for each in _BALANCE],
        draws=1,
    ),
}
