"""`lambdag rebalance`, and the moves that `explain` names, from files."""

import json
import shlex
import time
from collections import Counter

import pytest

from lambdag.inputs.plan_file import created_at, load_plan
from lambdag.operator.moves import stored_plan
from lambdag.sandbox.manifests import node, pod
from tests import gpus, networks, objects
from tests.audited import TYPE, as_json
from tests.device_manifests import claim, claiming, device_class, from_templates, template, want
from tests.helpers import EXAMPLES, GPU, ROOT, error_line, lambdag

SIZE = {"cpu": 64, GPU: 8}
GPU_A_MONTH = 1460
PINNED = {"karpenter.sh/do-not-disrupt": "true"}
MOVABLE = {"lambdag.io/movable": "true"}


def replica(name, requests, on, annotations=MOVABLE, **spec):
    """The one pod of a ReplicaSet."""
    metadata = {"labels": {"app": name}, "annotations": annotations, "uid": f"uid-{name}"}
    return pod(name, requests, metadata | objects.owned_by("ReplicaSet", name), nodeName=on, **spec)


def holding(*layout, **fields):
    """8-GPU nodes n0, n1 and so on, each with pods of these sizes."""
    for at, sizes in enumerate(layout):
        yield node(f"n{at}", SIZE, {TYPE: "large"})
        for number, size in enumerate(sizes):
            yield replica(f"r{at}-{number}", {GPU: size}, f"n{at}", **fields)


def three_nodes(**fields):
    """Four GPUs are free, and it takes two moves to bring them together."""
    return [*holding((4, 2, 1), (4, 2), (4, 2, 1), **fields), pod("big", {GPU: 4}, {"uid": "u"})]


def text_of(*arguments):
    result = lambdag("rebalance", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_through(cluster, found):
    """The GPUs in use on each node after the moves and placements. None is ever overfull."""
    pods = {f"default/{p['metadata']['name']}": p["spec"] for p in cluster if p["kind"] == "Pod"}
    size = {k: int(p["containers"][0]["resources"]["requests"][GPU]) for k, p in pods.items()}
    used = Counter()
    for key, spec in pods.items():
        used[spec.get("nodeName")] += size[key]
    arrivals = [{"pod": key, "from": None, "to": to} for key, to in found["placements"].items()]
    for move in found["moves"] + arrivals:
        assert pods[move["pod"]].get("nodeName") == move["from"]
        used[move["from"]] -= size[move["pod"]]
        used[move["to"]] += size[move["pod"]]
        assert used[move["to"]] <= 8
    return used


def test_the_report_says_which_moves_take_a_whole_gang_and_what_they_lose(write):
    started = {"status": {"phase": "Running", "startTime": "2020-01-01T00:00:00Z"}}
    cluster = [*holding((4,), (4,), annotations=MOVABLE | {"lambdag.io/gang-size": "2"})]
    for each in (each for each in cluster if each["kind"] == "Pod"):
        each["metadata"]["labels"]["lambdag.io/gang"] = "g"
        each["metadata"] |= objects.owned_by("ReplicaSet", "workers")
        each |= started
    path = write([*cluster, node("n2", {"cpu": 64, GPU: 4}), pod("big", {GPU: 8})])
    assert [move["gang"] for move in as_json("rebalance", path)["moves"]] == ["default/g"] * 2
    assert "with all of gang" in text_of(path)
    assert "GPU-hours of work" in as_json("explain", "big", path)["rebalance"]["message"]


def test_a_plan_that_places_larger_pods_but_no_more_says_so(write):
    waiting = [pod("a", {GPU: 4}), pod("b", {GPU: 4}), pod("c", {GPU: 8})]
    text = text_of(write([*holding((4,), (4,), (4,)), *waiting]))
    assert "2 of 3 waiting pods can run: no more than without moves" in " ".join(text.split())


def test_a_dead_node_is_neither_a_destination_nor_spare(write):
    dead = node(
        "dead", SIZE, taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]
    )
    path = write([dead, *holding((4,), (4,), tolerations=[{"operator": "Exists"}])])
    found = as_json("rebalance", path, "--goal", "spare-gpu-nodes", "--count", 1)
    (move,) = found["moves"]
    assert (found["spareNodes"], move["to"] in ("n0", "n1")) == ([move["from"]], True)


def test_a_pod_that_was_bound_by_hand_holds_the_devices_that_it_claims(write):
    cluster = [device_class(), template("one", want()), template("two", want(count=2))]
    for name in "ab":
        cluster += [node(name, {"cpu": 8}), gpus.gpus(name, 2)]
        cluster.append(replica(f"on-{name}", {}, name, resourceClaims=from_templates("one")))
    path = write([*cluster, pod("big", {}, resourceClaims=from_templates("two"))])
    assert as_json("simulate", path)["placements"] == {}
    found = as_json("rebalance", path)
    (move,) = found["moves"]
    assert found["placements"] == {"default/big": move["from"]}


def test_two_moves_let_a_pod_in(write):
    found = as_json("rebalance", write(three_nodes()))
    assert (len(found["moves"]), list(found["placements"])) == (2, ["default/big"])
    assert (found["emptiedNodes"], found["blocked"], found["needsOptIn"]) == ([], {}, [])
    used = run_through(three_nodes(), found)
    assert {each["name"]: each["after"][GPU] for each in found["nodes"]} == +used
    assert sorted(each["before"][GPU] for each in found["nodes"]) == [6, 7, 7]
    assert found["gpus"] == {"total": 24, "before": 20, "withoutMoves": 20, "after": 24}
    gain = found["gain"]
    assert (gain["pods"], gain["gpus"], gain["monthlyValue"]) == (1, 4, 4 * GPU_A_MONTH)
    assert (found["cost"], found["cutShort"]) == (2, False)
    assert 1 <= found["lowerBound"] <= 2


def test_the_manual_shows_what_the_example_prints():
    shown = (ROOT / "docs" / "rebalance.md").read_text().split("examples/rebalance.yaml\n")[1]
    assert shown.split("```")[0].split() == text_of(EXAMPLES / "rebalance.yaml").split()


@pytest.mark.parametrize("priority", [0, -1])
def test_a_pod_that_fits_anyway_is_no_gain_and_is_not_saved(write, tmp_path, priority):
    small = pod("small", {"cpu": 1}, {"uid": "u"}, priority=priority)
    found = as_json("rebalance", write([*three_nodes(), small]), "--save", tmp_path / "plan")
    assert sorted(found["placements"]) == ["default/big", "default/small"]
    assert (found["fitWithoutMoves"], found["gain"]["pods"]) == (1, 1)
    assert found["gain"]["monthlyValue"] == 4 * GPU_A_MONTH
    assert list(load_plan(tmp_path / "plan").placements) == ["default/big"]


@pytest.mark.parametrize("is_needed", [False, True])
def test_a_pod_in_left_over_room_is_saved_only_if_a_later_one_needs_it(write, tmp_path, is_needed):
    def waiting(name, priority, requests, pool, **spec):
        metadata = {"uid": name, "labels": {"app": name}}
        return pod(name, requests, metadata, priority=priority, nodeSelector={"pool": pool}, **spec)

    beside = objects.required("podAffinity", objects.pod_term({"app": "second"}, objects.ZONE))
    cluster = [
        *(node(name, SIZE, {"pool": name, objects.ZONE: "z"}) for name in ("a", "b")),
        node("roomy", {"cpu": 64, GPU: 16}),
        *(replica(f"on-{name}", {GPU: 8}, name) for name in ("a", "b")),
        waiting("first", 3, {GPU: 4}, "a"),
        waiting("second", 2, {GPU: 4}, "a"),
        waiting("third", 1, {GPU: 8}, "b", affinity=beside if is_needed else {}),
    ]
    found = as_json("rebalance", write(cluster), "--save", tmp_path / "plan")
    assert (len(found["placements"]), found["gain"]["pods"]) == (3, 3)
    assert ("default/second" in load_plan(tmp_path / "plan").placements) == is_needed


def test_the_saved_plan_has_the_time_and_the_clusters_own_uids(write, tmp_path):
    system = objects.manifest("v1", "Namespace", "kube-system", metadata={"uid": "the-cluster"})
    path, saved, begun = write([system, *three_nodes()]), tmp_path / "my plan.yaml", time.time()
    printed = text_of(path, "--save", saved, "--context", "prod")
    assert shlex.split(printed.splitlines()[-1]) == [
        *("lambdag", "apply", str(saved), "--context", "prod")
    ]
    plan = load_plan(saved)
    assert (plan.goal, plan.cluster) == ("pending", "the-cluster")
    assert begun - 1 <= created_at(plan) <= time.time()
    assert [(each.pod, each.source, each.destination, each.uid) for each in plan.moves] == [
        (each["pod"], each["from"], each["to"], each["pod"].replace("default/", "uid-"))
        for each in as_json("rebalance", path)["moves"]
    ]


def test_apply_is_not_advised_for_a_plan_that_it_would_refuse(write, tmp_path, monkeypatch):
    what_if = [*three_nodes()[:-1], pod("big", {GPU: 4})]
    assert "lambdag apply" not in text_of(write(what_if), "--save", tmp_path / "plan")
    monkeypatch.setattr(stored_plan, "MAX_PODS", 2)
    assert "rebalance --max-moves 1 " in text_of(write(three_nodes()), "--save", tmp_path / "plan")


def test_saving_replaces_a_plan_but_no_input_and_leaves_no_half(write, tmp_path):
    path, saved = write(three_nodes()), tmp_path / "plan.yaml"
    for given in (path, tmp_path):
        assert "is an input" in error_line(lambdag("rebalance", given, "--save", path), 2)
    assert "cannot write" in error_line(lambdag("rebalance", path, "--save", saved / "x"), 2)
    text_of(tmp_path, "--save", saved)
    error_line(lambdag("rebalance", tmp_path / "gone.yaml", "--save", saved), 2)
    assert (sorted(tmp_path.iterdir()), len(load_plan(saved).moves)) == ([path, saved], 2)
    text_of(tmp_path, "--save", saved, "--max-moves", 1)
    assert load_plan(saved).clearings == ()


def test_emptying_nodes_at_your_prices(write):
    cluster = list(holding((4,), (2,), (1,)))
    prices = write("currency: EUR\ninstanceTypes: {large: 1000}", "prices.yaml")
    arguments = write(cluster), "--goal", "empty-nodes", "--prices", prices
    found = as_json("rebalance", *arguments)
    used = run_through(cluster, found)
    assert [used[name] for name in found["emptiedNodes"]] == [0, 0]
    gain = found["gain"]
    assert (gain["nodes"], gain["gpus"], gain["monthlyValue"]) == (2, 16, 2000)
    printed = text_of(*arguments)
    assert "2 nodes and 16 GPUs, worth 2,000 EUR a month at your prices" in printed
    assert printed.endswith(f"--goal empty-nodes --prices {prices} --save plan.yaml\n")


def test_an_empty_node_that_takes_the_pods_is_taken_off_the_saving(write):
    nodes = node("dear", {"cpu": 64}), node("cheap", {"cpu": 4})
    path = write([*nodes, replica("web", {"cpu": 2}, "dear")])
    found = as_json("rebalance", path, "--goal", "empty-nodes")
    assert (found["emptiedNodes"], found["gain"]["monthlyValue"]) == (["dear"], 60 * 34.5)


def test_spare_nodes_count_those_that_are_free_already(write):
    path = write(list(holding((), (4, 2), (1,), (4, 2))))
    found = as_json("rebalance", path, "--goal", "spare-gpu-nodes", "--count", 2)
    assert (found["spareNodes"], len(found["moves"])) == (["n0", "n2"], 1)
    assert (found["gain"]["nodes"], found["gain"]["gpus"]) == (1, 8)


def test_devices_are_counted_as_gpus(write):
    cluster = [device_class(), claim("both", want(count=2))]
    for name in ("a", "b"):
        running = replica(f"on-{name}", {}, name, resourceClaims=claiming(name))
        cluster += [node(name, {"cpu": 8}), gpus.gpus(name, 2), running]
        cluster.append(gpus.allocated(claim(name), name, "gpu-0", pod=f"on-{name}"))
    found = as_json("rebalance", write([*cluster, pod("big", {}, resourceClaims=claiming("both"))]))
    assert (len(found["moves"]), found["gain"]["gpus"]) == (1, 2)
    assert found["gain"]["monthlyValue"] == 2 * GPU_A_MONTH
    assert [each["after"]["DRA devices"] for each in found["nodes"]] == [2, 2]


SPARE = "--goal", "spare-gpu-nodes", "--count"


@pytest.mark.parametrize(
    ("cluster", "flags", "why"),
    [
        ([pod("p", {})], (), "there are no nodes"),
        (list(holding((4,))), (), "no pod is waiting"),
        ([*holding((4,)), pod("p", {GPU: 4})], (), "every waiting pod fits as things are"),
        (three_nodes(), ("--max-moves", 1), "within --max-moves 1"),
        (three_nodes(annotations=PINNED), (), "karpenter.sh/do-not-disrupt"),
        ([*holding((4,)), pod("p", {}, schedulingGates=[{"name": "quota"}])], (), "gates: quota"),
        (list(holding((8,), (8,))), ("--goal", "empty-nodes"), "no node can be emptied"),
        (list(holding(())), ("--goal", "empty-nodes"), "has a pod to move"),
        ([node("n", {"cpu": 1})], (*SPARE, 1), "no node has GPUs"),
        (list(holding((), (1,))), (*SPARE, 1), "1 whole GPU node spare already"),
        (list(holding((8,), (8,))), (*SPARE, 10**30), "no other can be freed"),
    ],
)
def test_with_nothing_to_do_it_says_why(write, cluster, flags, why):
    printed = text_of(write(cluster), *flags)
    assert printed.startswith("No moves: ")
    assert why in printed
    assert "--save" not in printed


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--count", 1), "--count needs --goal spare-gpu-nodes"),
        (("--goal", "spare-gpu-nodes"), "needs --count"),
        ((*SPARE, 0), "--count"),
        (("--goal", "everything"), "empty-nodes"),
        (("--max-moves", -1), "--max-moves"),
        (("--save", "-"), "name a file"),
    ],
)
def test_wrong_flags(write, flags, cause):
    result = lambdag("rebalance", write(three_nodes()), *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_pods_of_kube_scheduler_need_their_namespace_to_opt_in(write):
    path = write(three_nodes(schedulerName="default-scheduler"))
    found = as_json("rebalance", path)
    assert (len(found["moves"]), found["needsOptIn"]) == (2, ["default"])
    assert "kubectl label namespace default lambdag.io/schedule=true" in text_of(path)


@pytest.mark.parametrize(("name", "namespaces"), [("default-scheduler", ["ml"]), ("volcano", [])])
def test_a_waiting_pod_of_another_scheduler_must_be_made_anew(write, name, namespaces):
    path = write(
        [*three_nodes()[:-1], pod("big", {GPU: 4}, {"namespace": "ml"}, schedulerName=name)]
    )
    found = as_json("rebalance", path)
    assert (found["otherSchedulers"], found["needsOptIn"]) == ({"ml/big": name}, namespaces)
    assert f"ml/big: lambdag cannot bind a pod of {name}" in text_of(path)


def test_people_get_the_first_of_each_list_and_json_gets_all(write):
    cluster = [*holding(*[(4,)] * 50), *(pod(f"big-{n}", {GPU: 8}) for n in range(60))]
    found, printed = as_json("rebalance", write(cluster)), text_of(write(cluster))
    assert (len(found["moves"]), len(found["nodes"]), len(found["blocked"])) == (25, 50, 35)
    assert len(printed.splitlines()) < 80
    assert "Likewise 34 more." in printed
    whole = text_of(write(cluster), "--all").replace(":", " ").split()
    assert {*(each["pod"] for each in found["moves"]), *found["blocked"]} <= set(whole)


def test_reasons_that_differ_only_in_names_are_one_line(write):
    printed = text_of(write(list(holding(*[(1,)] * 30, annotations=PINNED))), "--goal=empty-nodes")
    (line,) = (each for each in printed.splitlines() if "do-not-disrupt" in each)
    assert line.endswith("Likewise 29 more.")


def test_names_stay_text(write, tmp_path):
    nasty = "[red]x\x1b[2J\x07\u202e"
    cluster = json.dumps([*three_nodes(schedulerName="default-scheduler"), pod("big2", {GPU: 8})])
    for name in ("big", "n0", "n1", "r0-", "r1-", "r2-"):
        cluster = cluster.replace(f'"{name}', json.dumps(nasty + name)[:-1])
    printed = text_of(write(cluster), "--save", tmp_path / "plan")
    printed += lambdag("explain", f"{nasty}big", write(cluster)).stdout
    assert r"[red]x\x1b[2J\x07\u202e" in printed
    assert all(map(str.isprintable, (printed + (tmp_path / "plan").read_text()).split("\n")))


def test_explain_names_the_moves_before_any_other_advice(write):
    path = write(three_nodes())
    found, plan = as_json("explain", "big", path), as_json("rebalance", path)
    assert (found["node"], len(plan["moves"])) == (None, 2)
    assert found["rebalance"]["moves"] == plan["moves"]
    assert found["rebalance"]["placements"] == plan["placements"]
    printed = lambdag("explain", "big", path).stdout
    for move in plan["moves"]:
        words = f"{move['pod']} from {move['from']} to {move['to']}"
        assert words in found["wouldHelp"][0]
        assert printed.index(words) < printed.index("Free 2 nvidia.com/gpu")


def test_explain_names_moves_for_a_pod_that_could_also_preempt(write):
    urgent = pod("big", {GPU: 4}, {"uid": "u"}, priority=9)
    found = as_json("explain", "big", write([*three_nodes()[:-1], urgent]))
    assert (len(found["rebalance"]["moves"]), len(found["preemption"]["victims"])) == (2, 1)


def test_explain_names_the_moves_for_a_whole_gang(write):
    path = write([*holding((4,), (4,), (4,), (4,)), *networks.gang("job", 2)])
    found = as_json("explain", "job-1", path)
    assert len(found["rebalance"]["moves"]) == len(found["rebalance"]["placements"]) == 2
    assert "its gang fits" in found["wouldHelp"][0]


def test_explain_names_the_protection_in_the_way(write):
    path = write(three_nodes(annotations=PINNED))
    found = as_json("explain", "big", path)
    assert (found["rebalance"]["moves"], found["wouldHelp"][0][:4]) == ([], "Free")
    assert "karpenter.sh/do-not-disrupt" in found["rebalance"]["message"]
    assert found["rebalance"]["message"] in lambdag("explain", "big", path).stdout


@pytest.mark.parametrize(
    "waiting",
    [
        [pod("job-0", {GPU: 1})],
        [pod("job-0", {GPU: 4}, nodeSelector={"disk": "ssd"})],
        [pod("job-0", {GPU: 4}, volumes=objects.mounts("missing"))],
        networks.gang("job", 1, size=2),
    ],
    ids=["it fits", "no node suits it", "its claim is missing", "its gang is incomplete"],
)
def test_explain_is_silent_on_moves_where_room_is_not_the_matter(write, waiting):
    assert as_json("explain", "job-0", write(three_nodes()[:-1] + waiting))["rebalance"] is None


def test_mig_slices_are_not_called_gpus_and_those_of_all_sizes_add_up(write):
    small, large = "nvidia.com/mig-1g.5gb", "nvidia.com/mig-3g.20gb"
    cluster = [pod("waits", {small: 4})]
    for name in "ab":
        cluster += [node(name, {"cpu": 8, small: 4, large: 1})]
        cluster += [replica(f"{name}-small", {small: 2}, name), replica(name, {large: 1}, name)]
    text = text_of(write(cluster))
    assert "Gain: 1 pod and 4 accelerators" in text
    assert "Accelerators allocated: 60.0% -> 100.0% of 10." in text


def test_a_saved_plan_for_a_pod_of_another_scheduler_ends_with_what_to_do_first(write, tmp_path):
    theirs = pod("big", {GPU: 4}, {"uid": "u"}, schedulerName="default-scheduler")
    text = text_of(write([*three_nodes()[:-1], theirs]), "--save", tmp_path / "plan.yaml")
    assert "To plan again, once those pods are created anew:\n  lambdag rebalance --save" in text
