"""The file of `lambdag rebalance --save`, as people keep, trim and spoil it."""

import json
from pathlib import Path

import msgspec
import pytest
import yaml

from lambdag.inputs.plan_file import created_at, dump_plan, load_plan, parse_plan
from lambdag.model.errors import BadInput
from lambdag.model.moves.plan import Clearing, Move, MovePlan, PlannedPlacement

# Never edit it: every later release must open it. A new format gets a sample of its own.
STORED = Path(__file__).parent / "stored" / "plan-v1.yaml"
TEXT = STORED.read_text()
WEB = Move(
    pod="shop/web-0",
    source="gpu-1",
    destination="gpu-2",
    uid="u-web-0",
    owner="ReplicaSet/web",
    owner_uid="u-web",
    template="5d41402a",
    budget="web",
    cost=1.0,
)
TUNE = [
    Move(
        pod=f"ml/tune-{at}",
        source=f"gpu-{3 + at}",
        destination="gpu-4",
        uid=f"u-tune-{at}",
        owner="Job/tune",
        cost=2.5,
        gang="ml/tune",
    )
    for at in range(2)
]
PLAN = MovePlan(
    goal="pending",
    cluster="u-kube-system",
    created_at="2026-01-31T09:30:00Z",
    clearings=(
        Clearing(placements=(PlannedPlacement("ml/big", "gpu-1", "u-big"),), moves=(WEB,)),
        Clearing(
            placements=tuple(PlannedPlacement(f"ml/job-{at}", "gpu-3", f"u-{at}") for at in (0, 1)),
            moves=tuple(TUNE),
        ),
    ),
)


def edited(old, new):
    assert old in TEXT
    return TEXT.replace(old, new, 1)


def test_the_stored_sample_opens_whole():
    assert load_plan(STORED) == PLAN
    assert created_at(PLAN) == 1_769_851_800


@pytest.mark.parametrize("name", ["gpu-1", "123", "1e3", "no", "null", "a: b #", "é\n\x1b[2J- x"])
@pytest.mark.parametrize("goal", ["empty-nodes", "spare-gpu-nodes"])
def test_any_name_comes_back_as_it_was_written(goal, name):
    move = msgspec.structs.replace(WEB, source=name)
    plan = MovePlan(goal=goal, clearings=(Clearing(frees=name, moves=(move,)),))
    assert parse_plan(dump_plan(plan).encode()) == plan
    assert "\x1b" not in dump_plan(plan)


def test_each_clearing_is_a_paragraph_that_can_be_deleted():
    head, first, second = dump_plan(PLAN).split("\n\n")
    assert "delete whole clearings" in head
    assert first.startswith("# Room for ml/big: 1 move\n")
    assert second.startswith("# Room for ml/job-0 and 1 more: 2 moves\n")
    assert parse_plan(f"{head}\n{first}".encode()).clearings == PLAN.clearings[:1]
    assert parse_plan(f"{head}\n{second}".encode()).clearings == PLAN.clearings[1:]
    nothing = msgspec.structs.replace(PLAN, clearings=())
    assert parse_plan(head.encode()) == parse_plan(dump_plan(nothing).encode()) == nothing


SAVED = {
    "BOM": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a BOM": TEXT.encode("utf-16-be"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "separators": f"---\n{TEXT}---\n".encode(),
    "no quotes": TEXT.replace("'", "").encode(),
    "JSON": msgspec.json.encode(PLAN),
    "JSON with tabs": json.dumps(yaml.safe_load(TEXT), indent="\t").encode("utf-8-sig"),
}


@pytest.mark.parametrize("how", SAVED)
def test_it_does_not_matter_how_it_was_saved(write, how):
    assert parse_plan(SAVED[how]) == load_plan(write(SAVED[how])) == PLAN


FREEING = "apiVersion: lambdag.io/v1\nkind: RebalancePlan\ngoal: empty-nodes\nclearings: "
SPOILED = [
    ("", "it is empty, and so not a plan"),
    ("# only this\n", "it is empty"),
    ("some words", "not a plan .* found no kind"),
    ('{"moves": [], "placements": {}}', "not a plan from `lambdag rebalance --save`"),
    ("apiVersion: v1\nkind: Pod\n", "expected kind: RebalancePlan, found Pod"),
    (edited("/v1", "/v2\nnew: key"), "lambdag.io/v2 is newer than .*; upgrade lambdag"),
    (edited("/v1", "/v10beta1"), "upgrade lambdag"),
    (edited("lambdag.io/v1", "v1"), "apiVersion: expected lambdag.io/v1, found v1"),
    (edited("apiVersion: lambdag.io/v1\n", ""), "apiVersion: expected .* found nothing"),
    (f"{TEXT}---\n{TEXT}", "it has 2 plans"),
    (TEXT + TEXT, r"line \d+: the key apiVersion appears twice"),
    (edited("goal: pending", "goal: all"), "goal: expected one of pending, .*, not 'all'"),
    (edited("goal: pending\n", ""), "missing required field `goal`"),
    (edited("budget:", "budgte:"), r"clearings\[0\].moves\[0\]: .* unknown field `budgte`"),
    (edited("    uid: u-tune-1\n", ""), r"clearings\[1\].moves\[1\]: .* field `uid`"),
    (edited("u-web-0", "''"), r"moves\[0\]: `uid` is empty"),
    (edited("to: gpu-2", "to: 2"), r"moves\[0\].to: .* put it in quotes"),
    (edited("to: gpu-2", "to: gpu-1"), "pod shop/web-0 is to move to the node that it is on"),
    (edited("to: gpu-2", "to: gpu-2\n    to: gpu-3"), r"line \d+: the key to appears twice"),
    (edited("2 moves\n- placements:", "\n  placements:"), "the key placements appears twice"),
    (msgspec.json.encode(PLAN).replace(b'"to"', b'"from"'), "the key from appears twice"),
    (edited("ml/tune-1", "shop/web-0"), r"clearings\[1\].moves\[1\]: pod shop/web-0 moves twice"),
    (edited("u-tune-1", "u-web-0"), "shares its uid"),
    (edited("ml/job-1", "ml/big"), "pod ml/big is placed twice"),
    (edited("shop/web-0", "web-0"), "pod: expected NAMESPACE/NAME, not 'web-0'"),
    (edited("cost: 1.0", "cost: .nan"), r"moves\[0\]: cost: .* not nan"),
    (edited("cost: 1.0", "cost: .inf"), "cost: .* not inf"),
    (edited("cost: 1.0", "cost: -1"), "cost: .* not -1"),
    (edited("2026-01-31T09:30:00Z", "yesterday"), "createdAt: expected a time such as"),
    (edited("09:30:00Z", "09:30:00"), "createdAt: expected a time such as"),
    (edited("- placements:", "- frees: a\n  placements:"), "both `placements` and `frees`"),
    (FREEING + "[{frees: a}, {}]", r"clearings\[1\]: it has neither .* whole clearings"),
    (FREEING + "[{frees: a}, {frees: a}]", "node a is freed twice"),
    (FREEING.replace("empty-nodes", "pending") + "[{frees: a}]", "but the goal is pending"),
    (edited("    cost: 1.0", "\tcost: 1.0"), r"line \d+: invalid YAML"),
    (b"\x1f\x8b\x08\xff", "not UTF-8 or UTF-16 text"),
]


@pytest.mark.parametrize(("content", "cause"), SPOILED, ids=[cause for _, cause in SPOILED])
def test_a_spoiled_plan_is_refused_with_the_cause_and_the_place(write, content, cause):
    with pytest.raises(BadInput, match=f"plan.yaml: .*{cause}"):
        load_plan(write(content, "plan.yaml"))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"gone\.yaml: No such file"):
        load_plan(tmp_path / "gone.yaml")
