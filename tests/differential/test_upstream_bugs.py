"""What the docs say of kube-scheduler 1.34, where lambdag differs from it on purpose."""

from types import SimpleNamespace

import pytest

from lambdag.sandbox.control_plane import open_sandbox
from lambdag.sandbox.manifests import node, pod
from tests.differential.comparison import Reference, compare
from tests.differential.scenario import LEAVING
from tests.helpers import anti_affinity, term
from tests.objects import ZONE, spread

APP = {"app": "web"}
WEB = {"labels": APP}
NOMINATED = {"status": {"nominatedNodeName": "n"}}


def theirs(name, metadata=WEB, requests=None, **spec):
    return pod(name, requests or {}, metadata, schedulerName="default-scheduler", **spec)


def nominee(**spec):
    return theirs("nominee", priorityClassName="high-polite", **spec) | NOMINATED


@pytest.fixture(scope="module")
def reference():
    with open_sandbox() as sandbox:
        yield Reference(sandbox)


CASES = {
    "a negative namespace selector": (
        [theirs("rival", WEB | {"namespace": "blue"}, nodeName="n")],
        theirs("probe", affinity=anti_affinity(APP, namespaceSelector=term("team", "NotIn", "x"))),
        '"feasible": {"lambdag": ["n"], "kube-scheduler": []}',
    ),
    "an empty spread selector": (
        [nominee()],
        theirs("probe", topologySpreadConstraints=[spread({}, minDomains=2)]),
        '"feasible": {"lambdag": ["n"], "kube-scheduler": []}',
    ),
    "a terminating victim": (
        [
            theirs("stays", nodeName="n", priorityClassName="high"),
            theirs("leaves", WEB | LEAVING, nodeName="n", priorityClassName="low"),
        ],
        theirs("probe", topologySpreadConstraints=[spread(APP, minDomains=2)]),
        '"victims": {"lambdag": {}, "kube-scheduler": {"n"',
    ),
    "a nomination by another scheduler": (
        [pod("nominee", {"cpu": 1}, priorityClassName="high") | NOMINATED],
        theirs("probe", requests={"cpu": 1}),
        '"feasible": {"lambdag": [], "kube-scheduler": ["n"]}',
    ),
}


def record(reference, others, probe):
    scenario = SimpleNamespace(
        seed=0,
        namespace_labels={"blue": {"team": "x"}},
        objects=[node("n", {"cpu": 1}, {ZONE: "a"})],
        pods=[*others, probe],
        probes=[probe],
    )
    return compare(reference.record(scenario))


@pytest.mark.parametrize("name", CASES)
def test_the_two_differ(reference, name):
    *pods, difference = CASES[name]
    (disagreement,), _ = record(reference, *pods)
    assert difference in disagreement


def test_a_nominees_anti_affinity_is_the_bug_that_the_comparison_allows_for(reference):
    assert record(reference, [nominee(affinity=anti_affinity(APP))], theirs("probe")) == ([], 1)
