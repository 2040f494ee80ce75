"""`lambdag simulate --fail-on`."""

import json

import pytest

from lambdag.config.document import HEADER
from lambdag.sandbox.manifests import pod
from tests import objects
from tests.commands.test_drain import ENDED, WEB, job, nodes, running
from tests.helpers import error_line, lambdag

WORDS = "pending", "skipped", "preempted", "lost", "blocked"


@pytest.mark.parametrize(
    ("manifests", "word", "name"),
    [
        ([pod("p", {"cpu": 1}), job() | ENDED], None, ""),
        ([pod("p", {"cpu": 9})], "pending", "default/p"),
        ([running("web-1", 3)], "pending", "default/web-1"),
        ([job(suspend=True)], "skipped", "Job default/job"),
        (
            [running("low-1", 2, "b"), pod("p", {"cpu": 2}, priority=1)],
            "preempted",
            "default/low-1",
        ),
        ([pod("bare", {}, nodeName="a")], "lost", "default/bare"),
        ([running("web-1"), objects.budget("b", WEB, minAvailable=1)], "blocked", "default/b"),
    ],
)
def test_each_word_applies_to_its_own_finding_alone(write, manifests, word, name):
    command = "simulate", write([*nodes(a=4, b=2), *manifests]), "--drain=a"
    others = lambdag(*command, "--fail-on", ", ".join(each for each in WORDS if each != word))
    assert (others.returncode, others.stderr) == (0, "")
    result = lambdag(*command, *(f"--fail-on={each}" for each in WORDS))
    assert (result.returncode, result.stdout) == (3 if word else 0, others.stdout)
    causes = [(line.split()[2], line.endswith(name)) for line in result.stderr.splitlines()]
    assert causes == [(f"{word}:", True)] * bool(word)


def test_a_comparison_is_judged_by_the_profiles_that_were_asked_for(write):
    """Spreading the small pods leaves no room for the large one."""
    pods = (pod(name, {"cpu": cores}) for name, cores in (("x", 1), ("y", 1), ("large", 2)))
    flags = "--batch=1", "--compare", "--fail-on=pending", "-ojson"
    command = "simulate", write([*nodes(a=2, b=2), *pods]), *flags
    ours = lambdag(*command, "--profile=default")
    assert ours.returncode == 0
    assert json.loads(ours.stdout)["profiles"]["kube-default"]["unschedulable"]
    config = write([HEADER | {"defaultProfile": "kube-default"}], "config.yaml")
    for choice in ("--profile=default,kube-default", f"--config={config}"):
        result = lambdag(*command, choice)
        assert (result.returncode, "default" in json.loads(result.stdout)["profiles"]) == (3, True)
        assert result.stderr.endswith("stay pending: default/large (under kube-default)\n")


@pytest.mark.parametrize("words", ["pendng", "pending,"])
def test_an_unknown_word_is_refused_before_the_input_is_read(words):
    line = error_line(lambdag("simulate", "missing.yaml", "--fail-on", words), 2)
    assert "--fail-on: unknown word" in line
