"""The quality benchmark's baselines, and its targets on a few draws."""

import random
import subprocess
import sys

import pytest

from benchmarks.quality import balance, cpu_memory, day, gpu_trace, report, targets
from benchmarks.quality.__main__ import main
from benchmarks.quality.gpu_trace import Size, Trace
from benchmarks.quality.results import Record, Result
from benchmarks.quality.running import RunningCluster
from benchmarks.quality.suite import WORKLOADS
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
    draws = [(balance.generated(seed), True) for seed in range(8)]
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


@pytest.mark.parametrize("rule", [day.under_half, day.any_node])
def test_a_day_costs_less_when_nodes_are_drained(rule):
    kept, drained = (
        day.play(RunningCluster([], "kube-default"), each, 0, sets=12, hours=16)
        for each in (lambda _: (0, 0), rule)
    )
    assert 1 < drained["cost"] < kept["cost"]
    assert drained["evictions"] > kept["evictions"] == 0


def made_up(name, **series):
    """Each profile has those values in each figure that it names, and 1 in the others."""
    ones = {column.figure: 1 for column in WORKLOADS[name].columns}
    draws = {
        profile.replace("_", "-"): [
            ones | dict(zip(figures, draw, strict=True))
            for draw in zip(*figures.values(), strict=True)
        ]
        for profile, figures in series.items()
    }
    return {name: Result(draws)}


def verdicts_on(words, results):
    return [each.is_met for each in targets.all_targets(results) if words in each.title]


@pytest.mark.parametrize(
    ("figure", "ours", "is_met"),
    [
        ("cost", [1.2, 1.5, 1.8], True),
        ("cost", [1.1, 1.4, 1.7], True),
        ("cost", [1.21, 1.52, 1.81], False),  # Small beside the spread of draws, but in each.
        ("cost", [1.3, 1.6, 1.9], False),
        ("cost", [1.3, 1.42, 1.81], True),
        ("cost", [1.2, 1.5, 1.9], True),  # Exactly one standard error.
        ("evictions", [5, 6, 7], True),
    ],
)
@pytest.mark.parametrize("rival", ["kube_packing", "kube_default"])
def test_trailing_a_rival_is_judged_draw_by_draw(rival, figure, ours, is_met):
    results = made_up("any-node", default={figure: ours}, **{rival: {figure: [1.2, 1.5, 1.8]}})
    assert verdicts_on("least lead", results) == [is_met]


def test_a_tie_with_v3_is_a_miss():
    theirs = {"waste": [10, 20], "pending": [3, 4]}
    results = made_up("singly", default=theirs | {"waste": [9, 19]}, lambda_g_v3=theirs)
    assert verdicts_on("`lambda-g-v3`", results) == [True, False]


def test_racks_are_judged_against_no_tree():
    flat = made_up("arrivals", default={"first refusal": [92, 90], "end": [93, 93]})
    racks = made_up("racks", default={"first refusal": [90, 89], "end": [93, 92]})
    assert verdicts_on("In racks", flat | racks) == [False, True]


def test_pack_must_be_cheaper_without_more_evictions_or_gathered_sets():
    theirs = {"cost": [1.0, 2.0], "evictions": [50, 60], "one node": [1, 2]}
    good, bad = theirs | {"cost": [0.96, 1.92]}, {"cost": [0.98, 1.96], "evictions": [50, 61]}
    for ours, is_met in ((good, True), (bad | {"one node": [1, 3]}, False)):
        results = made_up("under-half", pack=ours, kube_packing=theirs)
        assert verdicts_on("of `pack`", results) == [is_met] * 3


def test_the_page_shows_each_better_baseline_and_each_miss():
    results = made_up(
        "busy",
        default={"gpus": [90, 95, 99]},
        pack={"gpus": [99, 99, 99]},
        fgd={"gpus": [91, 96]},
        dominant={"gpus": [95, 91, 99]},
        balanced={"gpus": [80, 80, 80]},
    )
    page = report.page(results, list(targets.all_targets(results)), 0)
    _, summary, better, verdicts, table = page.split("\n## ")
    assert "| GPUs allocated, % | 94.7 | **99.0** |" in summary
    assert better.endswith("| GPUs allocated, % | 94.7 | `fgd` 1.00 ± 0.00 |\n")
    assert "GPUs allocated, % | 94.67 | ≥ 97 | **no** |" in verdicts
    assert "| `fgd` | 93.5 | **1.0** | 2 |" in table


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks.quality", "--draws=1", "--processes=1"]
    return subprocess.run([*command, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_the_command_writes_tables_and_plots_and_redoes_named_profiles(tmp_path):
    done = bench("--workload=deployments", "--out", tmp_path)
    page, saved = (tmp_path / "README.md").read_text(), tmp_path / "results.json"
    assert done.stdout == page + "\n", done.stderr
    assert done.returncode == ("**no**" in page)
    assert "| `kube-packing` |" in page
    assert "kube-default" in (tmp_path / "deployments.svg").read_text()
    assert "earlier run" not in page

    before, config = Record.read(saved).results["deployments"].draws, tmp_path / "config.yaml"
    config.write_text(
        "{apiVersion: lambdag.io/v1, kind: SchedulerConfig,"
        " profiles: {default: {tiers: [{scorers: [{name: most-allocated}]}]}}}"
    )
    options = ["--profile=default", "--config", config, "--reuse", saved, "--out", tmp_path]
    redone = bench("--workload=deployments", *options)
    assert redone.returncode == 1, redone.stderr
    assert "Rows of `pack`, `kube-packing`," in redone.stdout
    after = Record.read(saved).results["deployments"].draws
    assert after == before | {"default": before["most-allocated"]} != before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data={}", gpu_trace.NODE_FILE),
        ("--workload=busy", "need --data"),
        ("--profile=best", "unknown profile 'best'"),
        ("--reuse={}/results.json", "start at seed 7, not 1000"),
    ],
)
def test_the_command_refuses_bad_options(tmp_path, monkeypatch, capsys, arguments, message):
    Record(7, {}).write(tmp_path / "results.json")
    monkeypatch.setattr(sys, "argv", ["quality", arguments.format(tmp_path)])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert message in capsys.readouterr().err
