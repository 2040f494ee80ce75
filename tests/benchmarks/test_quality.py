"""The quality benchmark's baselines, and its targets on a few draws."""

import random
import subprocess
import sys

import pytest

from benchmarks.quality import balance, cpu_memory, gpu_trace, targets
from benchmarks.quality.gpu_trace import Size, Trace
from benchmarks.quality.results import Result
from tests.helpers import ROOT


def missed(name, workload, profiles, draws):
    result = Result({each: [workload(each, *draw) for draw in draws] for each in profiles})
    verdicts = list(targets.all_targets({name: result}))
    assert verdicts
    return [each for each in verdicts if not each.is_met]


def test_the_baselines_match_the_published_draw():
    draws = [(balance.generated(balance.PUBLISHED_SEED), False)]
    assert not missed("published", balance.run, targets.REFERENCE, draws)


def test_batches_beat_balanced_allocation():
    draws = [(balance.generated(seed), True) for seed in range(4)]
    assert not missed("backlog", balance.run, ["default", "balanced", "lambda-g-v3"], draws)


@pytest.mark.parametrize(
    ("name", "workload", "peers"),
    [
        ("arrivals", cpu_memory.one_at_a_time, []),
        ("deployments", cpu_memory.deployments, ["kube-default"]),
        ("phi", cpu_memory.phi_scenarios, ["least-allocated", "lambda-g-phi"]),
    ],
)
def test_cpu_and_memory(name, workload, peers):
    assert not missed(name, workload, ["default", *peers], [(seed,) for seed in range(4)])


def test_large_gpu_pods_survive_churn_on_a_made_up_trace():
    chance = random.Random(0)
    nodes = [Size(96_000, 2**19, 8)] * 40 + [Size(32_000, 2**17, 2)] * 20
    gpus = chance.choices([0, 1, 2, 8], [10, 70, 10, 10], k=500)
    trace = Trace(nodes, [Size(max(n, 1) * chance.randint(3, 11) * 1000, 2**14, n) for n in gpus])
    ours, theirs = (gpu_trace.churn(each, trace, 0.9, 0) for each in ("default", "kube-default"))
    assert ours["large"] > 90 > 50 > theirs["large"]
    assert ours["gpus"] > theirs["gpus"]


def test_the_command_writes_tables_and_plots(tmp_path):
    command = [sys.executable, "-m", "benchmarks.quality", "--workload=cpu-memory", "--draws=1"]
    done = subprocess.run([*command, "--out", tmp_path], cwd=ROOT, capture_output=True, text=True)
    page = (tmp_path / "README.md").read_text()
    assert done.stdout == page + "\n", done.stderr
    assert done.returncode == ("**no**" in page)
    assert "| `kube-default` |" in page
    assert "kube-default" in (tmp_path / "deployments.svg").read_text()
    refused = subprocess.run(
        [*command, "--data", tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    assert refused.returncode == 2
    assert gpu_trace.NODE_FILE in refused.stderr
