"""The shared-GPU protocol, on a small made-up trace."""

import random

import pytest

from benchmarks.devices import protocol, trace
from benchmarks.devices.trace import Machine, Task
from lambdag.config.config import Config
from lambdag.kernels.dra.tables import MATCH
from lambdag.model.errors import BadInput

MACHINES = [Machine(96_000, 400_000, 8, "a"), Machine(32_000, 130_000, 2, "b")] * 20
SHAPES = {
    Task(8000, 30_000, 1, 1000, ()): 30,
    Task(4000, 15_000, 1, 470, ()): 25,
    Task(3000, 10_000, 1, 300, ("b",)): 10,
    Task(6000, 20_000, 1, 810, ()): 10,
    Task(16_000, 60_000, 0, 0, ()): 20,
    Task(64_000, 260_000, 8, 1000, ()): 3,
}
TASKS = random.Random(0).choices(list(SHAPES), list(SHAPES.values()), k=100)


def test_pods_arrive_until_they_ask_for_130_percent():
    for tasks in (TASKS, TASKS * 10):
        demand = sum(each.demand for each in trace.arrivals(tasks, MACHINES, 0))
        assert 260_000 - 8000 < demand <= 260_000


@pytest.mark.parametrize("rival", ["kube-default", "kube-packing"])
def test_the_default_allocates_more_than_the_first_fit(rival):
    tasks = trace.arrivals(TASKS, MACHINES, 0)
    ours, theirs = (
        protocol.run(Config(default_profile=name), MACHINES, tasks).allocated
        for name in ("default", rival)
    )
    assert ours > theirs + 2


def test_the_benchmark_catches_a_gpu_of_the_wrong_model(monkeypatch):
    monkeypatch.setattr("lambdag.model.dra.cel.programs.Program._run", lambda *_: MATCH)
    with pytest.raises(AssertionError, match="must not get"):
        protocol.run(Config(), MACHINES[:1], [Task(1, 1, 1, 100, ("b",))])


def test_a_list_that_lacks_a_column_is_named(tmp_path):
    (tmp_path / "openb_pod_list_x.csv").write_text("cpu_milli,memory_mib,num_gpu\n1,1,1\n")
    with pytest.raises(BadInput, match="the column 'gpu_milli'"):
        trace.read_tasks(tmp_path, "x")
