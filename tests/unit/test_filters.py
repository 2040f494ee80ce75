import pytest
import structlog

from lambdag.config.config import Config
from lambdag.kube.watch.kinds import read_node
from lambdag.model.api import wire
from lambdag.operator.admission import mutation
from lambdag.planner import actions, events
from lambdag.sandbox import manifests
from tests.helpers import GPU, POOL, POOL_TAINT, anti_affinity, node_affinity, term
from tests.objects import HOSTNAME, ZONE, pod_term, preferred, required, spread
from tests.unit.harness import Harness, node, pod

TAINTED = "0/1 nodes are available: 1 node(s) had untolerated taint(s)."
NOT_SELECTED = "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."


def test_fit_is_exact_to_the_byte():
    harness = Harness(node("n", {"memory": 2**60}))
    assert "Insufficient memory" in harness.outcome(pod("over", {"memory": 2**60 + 1}))
    assert harness.outcome(pod("exact", {"memory": 2**60})) == "n"


def test_amounts_beyond_int64_neither_wrap_nor_linger():
    harness = Harness(node("n", {"memory": "1e30"}))
    assert "Insufficient memory" in harness.outcome(pod("huge", {"memory": "1e31"}))
    harness.running(*(pod(name, {"memory": "7Ei"}, nodeName="n") for name in "abc"))
    harness.running(pod("small", {"memory": 5}, nodeName="n"))
    assert "Insufficient memory" in harness.outcome(pod("byte", {"memory": 1}))
    for name in "abc":
        harness.send(events.BoundPodGone(name))
    assert harness.used("n", "memory") == 5


def test_every_shortage_of_a_node_is_reported_and_entries_sort_as_text():
    nodes = [node(f"n{number}", {"cpu": 1, "pods": int(number > 1)}) for number in range(10)]
    assert Harness(*nodes).outcome(pod("p", {"cpu": 2, GPU: 1})) == (
        "0/10 nodes are available: 10 Insufficient cpu, 10 Insufficient nvidia.com/gpu,"
        " 2 Too many pods."
    )


def test_an_overdrawn_resource_blocks_only_pods_that_request_it():
    harness = Harness(node("n", {"cpu": 4, GPU: 1})).running(pod("a", {GPU: 2}, nodeName="n"))
    assert harness.outcome(pod("cpu-only", {"cpu": 1, GPU: 0})) == "n"


def test_usage_counts_when_a_node_gains_the_resource_later():
    harness = Harness(node("n")).running(pod("a", {GPU: 1}, nodeName="n"))
    harness.send(events.NodeSeen(node("n", {GPU: 1})))
    assert "Insufficient nvidia.com/gpu" in harness.outcome(pod("b", {GPU: 1}))


def test_terminating_pods_hold_room_and_finished_ones_do_not():
    harness = Harness(node("n")).running(
        pod("a", {"cpu": 1}, {"deletionTimestamp": "2026-01-01T00:00:00Z"}, nodeName="n"),
        pod("b", {"cpu": 2}, status={"phase": "Succeeded"}, nodeName="n"),
    )
    assert harness.used("n") == 1000


def test_a_cordon_blocks_unless_tolerated():
    harness = Harness(node("n", unschedulable=True))
    assert harness.outcome(pod("a")) == "0/1 nodes are available: 1 node(s) were unschedulable."
    toleration = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
    assert harness.outcome(pod("b", tolerations=[toleration])) == "n"


@pytest.mark.parametrize(
    ("effect", "toleration", "expected"),
    [
        ("NoSchedule", {"key": "k", "value": "v"}, "n"),
        ("NoSchedule", {"key": "k", "operator": "Equal", "value": "w"}, TAINTED),
        ("NoSchedule", {"key": "k"}, TAINTED),
        ("NoSchedule", {"key": "other", "operator": "Exists"}, TAINTED),
        ("NoSchedule", {"operator": "Exists", "effect": "NoExecute"}, TAINTED),
        ("NoExecute", {"operator": "Exists"}, "n"),
        ("NoExecute", {"key": "other"}, TAINTED),
        ("PreferNoSchedule", {"key": "other"}, "n"),
    ],
)
def test_taints(effect, toleration, expected):
    harness = Harness(node("n", taints=[{"key": "k", "value": "v", "effect": effect}]))
    assert harness.outcome(pod("p", tolerations=[toleration])) == expected


def named(operator, name):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]}


@pytest.mark.parametrize(
    ("terms", "matches"),
    [
        ([term("zone", "In", "a", "b")], True),
        ([term("zone", "NotIn", "a")], False),
        ([term("missing", "NotIn", "a")], True),
        ([term("missing", "In", "")], False),
        ([term("zone", "Exists")], True),
        ([term("zone", "DoesNotExist")], False),
        ([term("size", "Gt", "9")], True),
        ([term("size", "Lt", "10")], False),
        ([term("size", "Lt", "9" * 20)], False),
        ([term("missing", "Lt", "1")], False),
        ([term("zone", "Gt", "1")], False),
        ([term("size", "Gt", "x"), term("zone", "Exists")], True),
        ([{}], False),
        ([], False),
        ([named("In", "n")], True),
        ([named("NotIn", "n") | term("zone", "Exists")], False),
    ],
)
def test_node_affinity(terms, matches):
    harness = Harness(node("n", labels={"zone": "a", "size": "10"}))
    expected = "n" if matches else NOT_SELECTED
    assert harness.outcome(pod("p", affinity=node_affinity(*terms))).split(" In the")[0] == expected


def test_node_selector_and_affinity_must_both_hold():
    harness = Harness(node("n", labels={"zone": "a"}))
    affinity = node_affinity(term("zone", "Exists"))
    assert harness.outcome(pod("a", nodeSelector={"zone": "b"}, affinity=affinity)) == NOT_SELECTED
    assert harness.outcome(pod("b", nodeSelector={"zone": "a"}, affinity=affinity)) == "n"


@pytest.mark.parametrize(
    ("config", "labels", "expected"),
    [
        ({}, {}, "n"),
        ({}, {POOL: "lambda-g"}, "n"),
        ({}, {POOL: "volcano"}, "reserved for another scheduler"),
        ({}, {POOL: ""}, "reserved for another scheduler"),
        ({"pool": "exclusive"}, {}, "outside this scheduler's exclusive pool"),
        ({"pool": "exclusive"}, {POOL: "lambda-g"}, "n"),
        ({"scheduler_name": "team-b"}, {POOL: "lambda-g"}, "reserved for another scheduler"),
    ],
)
def test_pools(config, labels, expected):
    harness = Harness(node("n", labels=labels), **config)
    outcome = harness.outcome(pod("p", tolerations=[{"operator": "Exists"}]))
    assert outcome in (expected, f"0/1 nodes are available: 1 node(s) were {expected}.")


def test_only_a_pod_that_the_toleration_would_help_is_told_of_it():
    harness = Harness(node("n", labels={POOL: "lambda-g"}, taints=[POOL_TAINT]))
    advice = "{key: lambdag.io/scheduler, operator: Equal, value: lambda-g, effect: NoSchedule}"
    outcome = harness.outcome(pod("a"))
    assert outcome.startswith(TAINTED)
    assert advice in outcome
    assert harness.outcome(pod("too-large", {"cpu": 9})) == TAINTED
    assert harness.outcome(pod("elsewhere", nodeSelector={"zone": "b"})) == TAINTED
    assert harness.outcome(pod("tolerant", tolerations=[POOL_TAINT])) == "n"
    twice_tainted = node("n", taints=[POOL_TAINT, {"key": "k", "effect": "NoSchedule"}])
    assert Harness(twice_tainted).outcome(pod("a")) == TAINTED


def test_a_running_pods_anti_affinity_keeps_newcomers_out_of_its_domain():
    nodes = [node(name, labels={"zone": name[0]}) for name in ("a1", "a2", "b1")]
    guard = pod("guard", nodeName="a1", affinity=anti_affinity({"app": "web"}, "zone"))
    web = {"labels": {"app": "web"}}
    assert Harness(*nodes).running(guard).outcome(pod("p", None, web)) == "b1"

    harness = Harness(*nodes[:2]).running(guard)
    assert harness.outcome(pod("p", None, web)) == (
        "0/2 nodes are available: 2 node(s) didn't satisfy existing pods anti-affinity rules."
    )
    assert harness.outcome(pod("other-app")) in ("a1", "a2")
    assert harness.outcome(pod("other-namespace", None, web | {"namespace": "x"})) in ("a1", "a2")


def spreading(**fields):
    return {"topologySpreadConstraints": [spread({}, **fields)]}


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"tolerations": [{"key": "k", "operator": "In"}]}, "spec.tolerations[0].operator 'In'"),
        ({"tolerations": [{}, {"expression": "x"}]}, "support spec.tolerations[1].expression"),
        ({"affinity": {"rackAffinity": {}}}, "support spec.affinity.rackAffinity"),
        (
            {"affinity": node_affinity({"matchCEL": ["x"]})},
            f"nodeAffinity.{wire.REQUIRED}.nodeSelectorTerms[0].matchCEL",
        ),
        ({"affinity": anti_affinity({}, quorum=2)}, f"podAntiAffinity.{wire.REQUIRED}[0].quorum"),
        ({"affinity": anti_affinity({"a": "not a value"})}, "invalid label value 'not a value'"),
        ({"affinity": anti_affinity({"a/b/c": ""})}, "invalid label key 'a/b/c'"),
        (
            {"affinity": anti_affinity({}, namespaceSelector=term("a", "Gt", "1"))},
            "namespaceSelector.matchExpressions[0] cannot use Gt",
        ),
        ({"affinity": required("podAffinity", {})}, "[0].topologyKey is missing"),
        ({"affinity": preferred("podAffinity", (0, pod_term({})))}, "[0].weight must be"),
        (
            {"affinity": preferred("nodeAffinity", (1, term("a", "Exists", "b")))},
            "preference.matchExpressions[0] must have no values",
        ),
        (spreading(maxDomains=3), "support spec.topologySpreadConstraints[0].maxDomains"),
        (spreading(when="Eventually"), "[0].whenUnsatisfiable 'Eventually'"),
        (spreading(nodeTaintsPolicy="Prefer"), "[0].nodeTaintsPolicy 'Prefer'"),
        (spreading(skew=0), "[0].maxSkew must be from 1"),
        (spreading(minDomains=2**70), "[0].minDomains must be from 1"),
        (
            spreading(labelSelector=term("a", "In")),
            "labelSelector.matchExpressions[0] needs values",
        ),
        ({"resourceClaims": [{"name": "gpu", "pool": "p"}]}, "spec.resourceClaims[0].pool"),
        ({"resourceClaims": [{"name": "gpu"}]}, "spec.resourceClaims"),
        ({"workloadRef": {"name": "w"}}, "spec.workloadRef"),
        ({"schedulingGroup": {"podGroupName": "g", "tree": "t"}}, "spec.schedulingGroup.tree"),
        ({"affinity": node_affinity(term("zone", "Near", "a"))}, "unknown operator 'Near'"),
        ({"affinity": node_affinity(term("zone", "NotIn"))}, "matchExpressions[0] needs values"),
        ({"overhead": {"cpu": "lots"}}, "spec.overhead.cpu"),
    ],
)
def test_a_constraint_that_cannot_be_honoured_is_named(fields, name):
    outcomes = Harness(node("n")).plan(pod("blocked", **fields), pod("plain"))
    assert name in outcomes["blocked"]
    assert outcomes["plain"] == "n"


def test_any_other_unknown_field_is_logged_once_and_ignored():
    containers = [manifests.container({}, sparkle=True)]
    with structlog.testing.capture_logs() as logs:
        harness = Harness(node("n", podBudget=3), node("m", podBudget=3))
        pods = [pod(name, containers=containers, warpFactor=9, unset=None) for name in "ab"]
    assert harness.plan(*pods).keys() == {"a", "b"}
    assert {type(each) for each in harness.actions} == {actions.Bind}
    assert sorted(entry["field"] for entry in logs) == [
        "Node spec.podBudget",
        "Pod spec.containers[].sparkle",
        "Pod spec.warpFactor",
    ]


def test_a_running_pod_with_bad_or_unknown_terms_blocks_nobody():
    invalid = pod_term({}) | {"labelSelector": term("a", "Near")}
    affinity = required("podAntiAffinity", invalid) | {"rackAffinity": {}}
    affinity |= preferred("podAffinity", (2**70, pod_term({})))
    harness = Harness(node("n"), node("m")).running(pod("bad", nodeName="n", affinity=affinity))
    assert harness.outcome(pod("p", nodeSelector={HOSTNAME: "n"})) == "n"
    assert harness.outcome(pod("q")) in ("n", "m")


def test_a_four_core_pod_with_a_sidecar_does_not_fit_a_four_core_node():
    sidecar = manifests.container({"cpu": "250m"}, "proxy", restartPolicy="Always")
    harness = Harness(node("n", {"cpu": 4}))
    assert "Insufficient cpu" in harness.outcome(pod("p", {"cpu": 4}, initContainers=[sidecar]))
    assert harness.outcome(pod("without", {"cpu": 4})) == "n"


def test_an_unreadable_object_closes_only_its_own_node():
    broken_node = read_node(manifests.node("a", {"cpu": "many"}))
    harness = Harness(broken_node, node("b"), node("c"))
    harness.running(pod("unreadable", {"cpu": "lots"}, nodeName="b"))
    assert harness.outcome(pod("p", {}, tolerations=[{"operator": "Exists"}])) == "c"


def test_a_bound_that_is_no_number_is_named():
    outcome = Harness(node("n")).outcome(pod("p", affinity=node_affinity(term("size", "Gt", "x"))))
    assert outcome.endswith("In the node affinity, size Gt needs a 64-bit integer, not 'x'.")


def tainted(name, value, effect="NoSchedule", labels=None):
    return node(name, None, labels, taints=[{"key": "sla", "value": value, "effect": effect}])


def comparing(operator, value):
    return [{"key": "sla", "operator": operator, "value": value}]


@pytest.mark.parametrize(
    ("taint", "operator", "value", "is_tolerated"),
    [
        ("950", "Gt", "900", True),
        ("1000", "Gt", "900", True),
        ("900", "Gt", "900", False),
        ("900", "Lt", "900", False),
        ("950", "Lt", "900", False),
        ("0", "Gt", "-1", True),
        (str(2**63 - 1), "Gt", str(2**63 - 2), True),
        *((bad, "Gt", "-1", False) for bad in ("", "07", "+7", "-0", "7.0", "x", str(2**63))),
        *(("9", "Gt", bad, False) for bad in ("", "07", "1_0", "7\n", "1" * 5000)),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_toleration_may_compare_numbers(taint, operator, value, is_tolerated):
    outcome = Harness(tainted("n", taint)).outcome(pod("p", tolerations=comparing(operator, value)))
    assert outcome == "n" if is_tolerated else "1 node(s) had untolerated taint(s)" in outcome


def test_a_toleration_with_no_number_is_named():
    outcome = Harness(tainted("n", "9")).outcome(pod("p", tolerations=comparing("Gt", "07")))
    assert outcome.endswith("sla Gt needs a 64-bit integer with no leading zeros, not '07'.")


def test_the_webhook_takes_a_pod_that_compares_and_keeps_its_toleration():
    spec = {"tolerations": comparing("Gt", "5")}
    found = pod("p", **spec)
    assert mutation.why_unplaceable(found, None) is None
    own, for_pool = mutation.mutate(found, None, spec, Config())["tolerations"]
    assert ([own], for_pool["key"]) == (spec["tolerations"], POOL)


def test_a_comparison_counts_for_soft_taints():
    harness = Harness(*(tainted(value, value, "PreferNoSchedule") for value in ("1", "9")))
    assert harness.outcome(pod("p", tolerations=comparing("Gt", "5"))) == "9"


@pytest.mark.parametrize(("value", "is_a_domain"), [("9", True), ("1", False)])
def test_a_comparison_decides_the_domains_of_a_spread(value, is_a_domain):
    web = {"labels": {"app": "web"}}
    harness = Harness(node("a", labels={ZONE: "a"}), tainted("b", value, labels={ZONE: "b"}))
    harness.running(pod("first", metadata=web, nodeName="a"), pod("full", {"cpu": 4}, nodeName="b"))
    rules = [spread(web["labels"], nodeTaintsPolicy="Honor")]
    second = pod("p", None, web, tolerations=comparing("Gt", "5"), topologySpreadConstraints=rules)
    assert (harness.outcome(second) != "a") == is_a_domain
