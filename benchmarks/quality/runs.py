"""Runs every workload under every profile, on all cores."""

import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from benchmarks.quality import balance, cpu_memory, gpu_trace
from benchmarks.quality.simulation import VARIANTS, Figures
from lambdag.config.profiles import BUILT_IN

# `default`, shown one pod at a time where it could have seen a backlog.
UNBATCHED = "default, one at a time"
_WITH_VARIANTS = [*BUILT_IN, *VARIANTS]


@dataclass(frozen=True)
class Result:
    """By profile, the figures of each draw."""

    draws: dict[str, list[Figures]]

    def mean(self, profile: str, figure: str) -> float:
        return statistics.fmean(each[figure] for each in self.draws[profile])

    def error(self, profile: str, figure: str) -> float:
        """The standard error of the mean."""
        values = [each[figure] for each in self.draws[profile]]
        return statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else 0.0


@dataclass(frozen=True)
class Runner:
    """Runs each workload under each profile, on a pool of processes."""

    pool: Executor
    first_seed: int
    most_draws: int
    trace: gpu_trace.Trace | None

    def balance_scenarios(self) -> dict[str, Result]:
        draws = [(balance.generated(seed),) for seed in self._seeds(20)]
        published = [(balance.generated(balance.PUBLISHED_SEED), False)]
        return {
            "balance": self._with_and_without_batches(draws),
            "published": self._run(balance.run, _WITH_VARIANTS, published),
        }

    def cpu_and_memory(self) -> dict[str, Result]:
        seeds = [(seed,) for seed in self._seeds(20)]
        return {
            "arrivals": self._run(cpu_memory.one_at_a_time, _WITH_VARIANTS, seeds),
            "phi": self._run(cpu_memory.phi_scenarios, _WITH_VARIANTS, seeds),
            "deployments": self._run(cpu_memory.deployments, BUILT_IN, seeds),
        }

    def gpus(self) -> dict[str, Result]:
        if (trace := self.trace) is None:
            print("The GPU trace is left out: it needs --data.", file=sys.stderr)
            return {}

        def churn(load: float, count: int) -> Result:
            draws = [(trace, load, seed) for seed in self._seeds(count)]
            return self._run(gpu_trace.churn, BUILT_IN, draws)

        fill = self._run(gpu_trace.fill, BUILT_IN, [(trace, s) for s in self._seeds(10)])
        return {"fill": fill, "busy": churn(1.0, 12), "slack": churn(0.6, 4)}

    def _seeds(self, count: int) -> range:
        return range(self.first_seed, self.first_seed + min(count, self.most_draws))

    def _with_and_without_batches(self, draws: list[tuple[balance.Draw]]) -> Result:
        together = self._run(balance.run, _WITH_VARIANTS, [(*d, True) for d in draws])
        apart = self._run(balance.run, ["default"], [(*draw, False) for draw in draws])
        return Result(together.draws | {UNBATCHED: apart.draws["default"]})

    def _run(
        self, workload: Callable[..., Figures], profiles: Iterable[str], draws: Sequence[tuple]
    ) -> Result:
        print(f"{workload.__module__}.{workload.__name__}: {len(draws)} draws", file=sys.stderr)
        jobs = {name: [self.pool.submit(workload, name, *d) for d in draws] for name in profiles}
        return Result({name: [job.result() for job in each] for name, each in jobs.items()})
