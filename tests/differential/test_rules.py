"""The quick set. `make differential` runs many more."""

import numpy as np
import pytest

from lambdag.cluster.selection import Selection
from lambdag.cluster.state import Cluster
from lambdag.model import taints
from lambdag.planner.budgets import Budgets
from lambdag.rules import feasibility
from lambdag.sandbox.control_plane import open_sandbox
from tests.differential.judge import Court, compare
from tests.differential.scenario import Scenario

SEEDS = range(12)


@pytest.fixture(scope="module")
def hearings():
    with open_sandbox(finish_deletions=False) as sandbox:
        court = Court(sandbox)
        return [court.hear(Scenario(seed)) for seed in SEEDS]


def disagreements(hearings):
    return (line for hearing in hearings for line in compare(hearing)[0])


def test_lambdag_agrees_with_kube_scheduler(hearings):
    assert list(disagreements(hearings)) == []
    answers = [each for hearing in hearings for each in hearing.expected.values()]
    assert sum(bool(each.feasible) for each in answers) > 100
    assert sum(bool(each.victims) for each in answers) > 50
    assert len({each.reasons for each in answers}) > 100


@pytest.mark.parametrize("rule", feasibility.RULES, ids=lambda rule: rule.__name__)
def test_it_fails_with_any_one_rule_off(hearings, monkeypatch, rule):
    monkeypatch.setattr(
        feasibility, "RULES", [each for each in feasibility.RULES if each is not rule]
    )
    assert any(disagreements(hearings))


OTHER_RULES = {
    "cordon": (taints, "heeds_cordon", lambda _: False),
    "taints": (taints, "blocks", lambda *_: False),
    "node affinity": (Selection, "selected", lambda _, __, rows: np.ones(len(rows), bool)),
    "nominations": (Cluster, "hold", lambda *_, **__: None),
    "disruption budgets": (Budgets, "violators", lambda *_: set()),
}


@pytest.mark.parametrize("name", OTHER_RULES)
def test_it_fails_with_any_other_rule_off(hearings, monkeypatch, name):
    monkeypatch.setattr(*OTHER_RULES[name])
    assert any(disagreements(hearings))
