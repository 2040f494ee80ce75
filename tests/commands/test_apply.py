"""What `lambdag apply` settles with no cluster."""

import json

import pytest

from lambdag.inputs.plan_file import dump_plan
from lambdag.model.moves.plan import MovePlan
from tests.helpers import error_line, lambdag

EMPTY = dump_plan(MovePlan(goal="pending", clearings=()))


@pytest.mark.parametrize(
    ("arguments", "text", "cause"),
    [
        ([], "", "give either a plan's FILE"),
        (["-", "--cancel"], EMPTY, "give either a plan's FILE"),
        (["--follow", "--namespace=a/b"], "", "--namespace: 'a/b' is not a Kubernetes name"),
        (["no-such-file"], "", "no-such-file"),
        (["-"], EMPTY.replace("/v1", "/v2"), "upgrade lambdag"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, text, cause):
    assert cause in error_line(lambdag("apply", *arguments, stdin=text), 2)


def test_an_empty_plan_succeeds():
    result = lambdag("apply", "-", "-o", "json", stdin=EMPTY)
    assert result.returncode == 0
    assert json.loads(result.stdout).items() >= {"phase": "Succeeded", "moves": []}.items()
