"""Runs workloads under profiles, on a pool of processes."""

import sys
import time
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from benchmarks.quality.gpu_trace import Trace
from benchmarks.quality.results import Result
from benchmarks.quality.simulation import Figures
from benchmarks.quality.suite import WORKLOADS, Setting
from lambdag.config.config import Config

# A draw's figures, and the seconds of CPU that it took.
Timed = tuple[Figures, float]


@dataclass(frozen=True)
class Runner:
    """The options of one run. With no `profiles`, each workload has its usual ones."""

    pool: Executor
    config: Config
    trace: Trace | None
    profiles: Sequence[str]
    first_seed: int
    most_draws: int

    def run(self, names: Sequence[str]) -> dict[str, Result]:
        jobs = {name: self._submit(name) for name in names}
        results = {}
        for name, by_profile in jobs.items():
            done = {profile: [job.result() for job in each] for profile, each in by_profile.items()}
            seconds = sum(seconds for each in done.values() for _, seconds in each)
            print(f"{name}: {seconds:.0f} s of CPU", file=sys.stderr)
            results[name] = Result({p: [draw for draw, _ in each] for p, each in done.items()})
        return results

    def _submit(self, name: str) -> dict[str, list[Future[Timed]]]:
        workload, jobs = WORKLOADS[name], {}
        for profile in self.profiles or workload.profiles:
            setting = Setting(profile, self.config, self.trace if workload.needs_trace else None)
            jobs[profile] = [
                self.pool.submit(_draw, name, setting, self.first_seed + number)
                for number in range(min(workload.draws_of(profile), self.most_draws))
            ]
        return jobs


def _draw(name: str, setting: Setting, seed: int) -> Timed:
    began = time.process_time()
    return WORKLOADS[name].run(setting, seed), time.process_time() - began
