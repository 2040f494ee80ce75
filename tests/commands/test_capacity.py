"""`lambdag capacity`: which nodes it adds, what they cost, and what it says."""

import json

import pytest

from lambdag.sandbox.manifests import container, node, pod, workload
from tests import objects
from tests.commands.capacity_checks import TYPE, checked, on_sale, report, saved
from tests.helpers import EXAMPLES, GPU, anti_affinity, error_line, lambdag
from tests.objects import HOSTNAME, ZONE

OLD = {"creationTimestamp": "2025-01-01T00:00:00Z"}
EXAMPLE = EXAMPLES / "capacity/cluster.yaml", "--node-types", EXAMPLES / "capacity/node-types.csv"


def machine(name, kind="m", cpu=8, labels=None, offers=None, **spec):
    amounts = {"cpu": cpu, "memory": "32Gi", **(offers or {})}
    found = node(name, amounts, ({TYPE: kind} if kind else {}) | (labels or {}), **spec)
    found["metadata"] |= OLD
    return found


def full(*machines):
    """The nodes, each with a pod that takes all its cores."""
    cores = {each["metadata"]["name"]: each["status"]["allocatable"]["cpu"] for each in machines}
    return [*machines, *(pod(f"on-{n}", {"cpu": cpu}, nodeName=n) for n, cpu in cores.items())]


def replicas(name, count, cpu, requests=None, **spec):
    template = pod(name, {"cpu": cpu, **(requests or {})}, {"labels": {"app": name}}, **spec)
    return workload("Deployment", template, count)


def test_it_uses_the_room_that_exists_and_then_the_cheapest_mix(write):
    types = [on_sale("small", 4, 100), on_sale("large", 16, 300)]
    found = checked(write, [machine("n"), replicas("web", 7, 4)], types)
    assert (found["add"], found["monthlyCost"]) == ({"large": 1, "small": 1}, 400)
    assert (found["waitingPods"], found["fitWithoutNewNodes"]) == (7, 2)
    assert (found["unschedulable"], found["lowerBound"]) == ({}, 400)


def test_a_cluster_with_room_needs_nothing(write):
    found = checked(write, [machine("n"), replicas("web", 2, 4)])
    assert (found["add"], found["monthlyCost"], found["saved"]) == ({}, 0, [])


def test_it_buys_rather_than_preempts(write):
    found = checked(write, [*full(machine("n")), pod("urgent", {"cpu": 8}, priority=100)])
    assert found["add"] == {"m": 1}


def test_no_pod_counts_on_the_room_of_a_victim(write):
    urgent = pod("urgent", {"cpu": 6}, priority=100)
    path = write([*full(machine("n")), urgent, pod("small", {"cpu": 2})])
    types = write(json.dumps([on_sale("tiny", 2, 10)]), "types.json")
    found = report("capacity", path, "--node-types", types)
    assert (found["add"], found["placements"]) == ({"tiny": 1}, {"default/small": "new-tiny-1"})
    assert found["unschedulable"] == {
        "default/urgent": "No node type can hold it. tiny: Insufficient cpu."
        " It fits only by preempting default/on-n."
    }


def test_a_new_node_is_like_a_healthy_one_without_its_own_marks(write):
    lasting = {"key": "team", "value": "ml", "effect": "PreferNoSchedule"}
    passing = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
    labels = {"pool": "a", "topology.topolvm.io/node": "x"}
    sick = machine("a", "g", 7, labels, taints=[lasting, passing], unschedulable=True)
    well = machine("b", "g", 8, labels, {GPU: 2}, taints=[lasting])
    master = machine("c", "cheap", taints=[passing | {"key": "node-role.kubernetes.io/master"}])
    found = checked(write, [*full(sick, well, master), pod("p", {"cpu": 1})])
    assert saved(found, "Node") == [
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": "new-g-1",
                "labels": {HOSTNAME: "new-g-1", TYPE: "g", "pool": "a"},
            },
            "spec": {"taints": [lasting]},
            "status": {"allocatable": {"cpu": "8", "memory": "32Gi", GPU: "2", "pods": "110"}},
        }
    ]
    assert found["nodes"][0]["like"] == "b"


def test_a_pool_whose_only_node_is_cordoned_can_still_grow(write):
    found = checked(write, [machine("n", unschedulable=True), pod("p", {"cpu": 1})])
    assert found["add"] == {"m": 1}


def test_one_type_in_two_pools(write):
    taint = {"key": "batch", "effect": "NoSchedule"}
    nodes = (
        machine("a", labels={"pool": "web"}),
        machine("b", labels={"pool": "batch"}, taints=[taint]),
    )
    job = replicas(
        "job",
        2,
        8,
        nodeSelector={"pool": "batch"},
        tolerations=[{"key": "batch", "operator": "Exists"}],
    )
    found = checked(write, [*full(*nodes), job, replicas("web", 1, 8)])
    assert found["add"] == {"m": 3}
    assert {each["like"]: each["count"] for each in found["nodes"]} == {"a": 1, "b": 2}


def test_nodes_with_no_type_are_named_by_size(write):
    nodes = machine("a", None), machine("b", None, offers={GPU: 4})
    found = checked(
        write, [*full(*nodes), replicas("train", 1, 8, {GPU: 1}), replicas("web", 1, 8)]
    )
    assert found["add"] == {"8cpu-32Gi": 1, "8cpu-32Gi-4gpu": 1}


def test_the_saved_nodes_can_be_part_of_the_next_input(write):
    first = checked(write, cluster := [*full(machine("n")), pod("p", {"cpu": 8})])
    second = checked(write, [*cluster, *first["saved"], pod("q", {"cpu": 8})])
    assert [each["names"] for each in second["nodes"]] == [["new2-m-1"]]


@pytest.mark.parametrize("types", [None, [on_sale("m", 8)]])
@pytest.mark.parametrize("as_object", [True, False])
def test_daemon_sets_take_their_room_and_ports_once(write, types, as_object):
    ported = [container({"cpu": 1}, ports=[{"containerPort": 80, "hostPort": 80}])]
    owned = {"labels": {"app": "agent"}, **objects.owned_by("DaemonSet", "agent")}
    agent = pod("agent-x", {}, owned, containers=ported)
    cluster = [machine("n"), pod("old", {"cpu": 7}, nodeName="n")]
    cluster += [objects.workload("DaemonSet", "agent", agent)] * as_object
    cluster += [agent | {"spec": agent["spec"] | {"nodeName": "n"}}]
    found = checked(
        write, [*cluster, replicas("web", 14, 1), pod("proxy", {}, containers=ported)], types
    )
    assert found["add"] == {"m": 2}
    assert "free ports" in found["unschedulable"]["default/proxy"]
    assert checked(write, [*cluster, replicas("web", 15, 1)], types)["add"] == {"m": 3}


def test_a_daemon_set_that_selects_other_nodes_takes_nothing(write):
    agent = pod(
        "a",
        {"cpu": 1},
        objects.owned_by("DaemonSet", "a"),
        nodeName="n",
        nodeSelector={"gpu": "yes"},
    )
    cluster = [*full(machine("n", labels={"gpu": "yes"})), agent, replicas("web", 1, 8)]
    assert checked(write, cluster, [on_sale("plain", 8)])["add"] == {"plain": 1}


def zoned(*zones):
    return full(*(machine(f"in-{zone}", labels={ZONE: zone}) for zone in zones))


def test_spreading_needs_a_node_in_each_zone(write):
    spread = [objects.spread({"app": "web"})]
    found = checked(
        write, [*zoned(*"abc"), replicas("web", 3, 1, topologySpreadConstraints=spread)]
    )
    assert found["zones"] == {zone: {"m": 1} for zone in "abc"}


def test_a_spread_can_need_zones_that_do_not_exist_yet(write):
    spread = [objects.spread({"app": "web"}, minDomains=3)]
    web = replicas("web", 6, 1, topologySpreadConstraints=spread)
    found = checked(
        write, [machine("n", labels={ZONE: "a"}), web], [{"name": "m", "zones": [*"abc"]}]
    )
    assert found["zones"] == {"b": {"m": 1}, "c": {"m": 1}}


def test_a_zonal_volume_decides_the_zone(write):
    key = "topology.disk.example.com/zone"
    nodes = full(*(machine(zone, labels={ZONE: zone, key: zone}) for zone in "ab"))
    disk = objects.volume("disk", at={key: "b"}), objects.claim("data", bound_to="disk")
    cluster = [*nodes, *disk, pod("db", {"cpu": 1}, volumes=objects.mounts("data"))]
    assert checked(write, cluster)["zones"] == {"b": {"m": 1}}
    assert checked(write, cluster, [on_sale("other", 2)])["zones"] == {"b": {"other": 1}}


def test_attach_limits_are_copied_and_counted(write):
    cluster = [*full(machine("n")), objects.csi_node("n", {objects.DRIVER: 3})]
    for index in range(7):
        cluster += [objects.claim(f"c{index}", "fast")]
        cluster += [pod(f"p{index}", {"cpu": "100m"}, volumes=objects.mounts(f"c{index}"))]
    found = checked(write, [*cluster, objects.storage_class("fast")])
    assert (found["add"], len(saved(found, "CSINode"))) == ({"m": 3}, 3)


def test_pods_that_avoid_each_other_get_small_nodes(write):
    types = [on_sale("small", 2, 60), on_sale("large", 16, 100)]
    web = replicas("web", 3, 1, affinity=anti_affinity({"app": "web"}))
    assert checked(write, [web], types)["add"] == {"small": 3}
    port = [container({"cpu": 1}, ports=[{"containerPort": 80, "hostPort": 80}])]
    proxies = [pod(f"p{n}", {}, {"labels": {"n": str(n)}}, containers=port) for n in range(3)]
    assert checked(write, proxies, types)["add"] == {"small": 3}


def test_one_pod_a_zone_leaves_the_rest_out(write):
    web = replicas("web", 3, 1, affinity=anti_affinity({"app": "web"}, ZONE))
    found = checked(write, [*zoned(*"ab"), web])
    assert found["zones"] == {"a": {"m": 1}, "b": {"m": 1}}
    assert "anti-affinity" in found["unschedulable"]["default/web-new3"]


@pytest.mark.parametrize(("key", "add"), [(HOSTNAME, {"large": 1}), (ZONE, {"small": 2})])
def test_a_pod_joins_a_partner_that_also_waits(write, key, add):
    near = objects.required("podAffinity", objects.pod_term({"app": "cache"}, key))
    cluster = [*zoned(*"ab"), replicas("cache", 1, 2), replicas("web", 1, 2, affinity=near)]
    found = checked(write, cluster, [on_sale("small", 2, 10), on_sale("large", 4, 50)])
    assert (found["add"], len(found["zones"]), found["unschedulable"]) == (add, 1, {})


def test_a_pod_with_no_partner_gets_no_node(write):
    near = objects.required("podAffinity", objects.pod_term({"app": "absent"}, ZONE))
    found = checked(write, [*zoned("a"), replicas("web", 1, 2, affinity=near)])
    assert found["add"] == {}
    assert "didn't match pod affinity rules" in found["unschedulable"]["default/web-new1"]


def test_it_says_for_each_type_why_it_cannot_hold_a_pod_and_goes_on(write):
    types = [on_sale("a", 2), on_sale("b", 4), on_sale("c", 64, taints=["x:NoSchedule"])]
    gated = pod("gated", {"cpu": 1}, schedulingGates=[{"name": "quota"}])
    lost = pod("lost", {"cpu": 1}, volumes=objects.mounts("absent"))
    found = checked(write, [pod("huge", {"cpu": 8}), gated, lost, pod("fine", {"cpu": 2})], types)
    assert found["add"] == {"a": 1}
    assert found["unschedulable"] == {
        "default/huge": "No node type can hold it. a, b: Insufficient cpu."
        " c: node(s) had untolerated taint(s).",
        "default/gated": "Scheduling is blocked by spec.schedulingGates: quota",
        "default/lost": 'No node type can hold it: persistentvolumeclaim "absent" not found.',
    }


def test_with_no_node_and_no_type_it_asks_for_types(write):
    assert "--node-types" in checked(write, [pod("p", {"cpu": 1})])["unschedulable"]["default/p"]


def test_a_maximum_holds_across_zones(write):
    cheap = on_sale("cheap", 4, 10, max=2, zones=[*"abc"])
    found = checked(write, [replicas("web", 3, 4)], [cheap, on_sale("dear", 4, 99)])
    assert found["add"] == {"cheap": 2, "dear": 1}
    found = checked(write, [replicas("web", 3, 4)], [cheap])
    assert found["add"] == {"cheap": 2}
    assert "too low a maximum: cheap" in found["unschedulable"]["default/web-new3"]


def test_other_pods_make_way_for_one_that_only_an_existing_node_can_hold(write):
    cluster = [machine("n"), replicas("web", 2, 2), pod("large", {"cpu": 8})]
    found = checked(write, cluster, [on_sale("small", 4, 10)])
    assert (found["add"], found["unschedulable"]) == ({"small": 1}, {})


def test_a_type_with_no_price_does_not_win_for_looking_free(write):
    types = [on_sale("known", 4, 500), on_sale("unknown", 16)]
    found = checked(write, [replicas("web", 4, 4)], types)
    assert (found["add"], found["monthlyCost"], found["unpriced"]) == ({"known": 4}, 2000, [])
    found = checked(write, [replicas("web", 1, 4), pod("large", {"cpu": 16})], types)
    assert (found["monthlyCost"], found["unpriced"]) == (500, ["unknown"])
    found = checked(write, [pod("large", {"cpu": 16})], types)
    assert (found["add"], found["monthlyCost"]) == ({"unknown": 1}, None)


def test_an_unpriced_resource_neither_blanks_the_cost_nor_looks_free(write):
    mig, prices = "nvidia.com/mig-1g.10gb", write("resources: {cpu: 10, memory: 1}", "prices.yaml")
    nodes = full(machine("a", "sliced", 4, offers={mig: 7}), machine("b", "plain", 8))
    found = checked(write, [*nodes, replicas("web", 1, 4)], None, "--prices", prices)
    assert (found["add"], found["monthlyCost"]) == ({"plain": 1}, 112)
    found = checked(write, [*nodes, replicas("ai", 1, 4, {mig: 1})], None, "--prices", prices)
    assert (found["add"], found["monthlyCost"], found["unpriced"]) == ({"sliced": 1}, 72, [mig])


def test_a_price_for_the_instance_type_decides(write):
    prices = write("instanceTypes: {Small: 90, large: 80}", "prices.yaml")
    cluster = [*full(machine("a", "Small", 2), machine("b", "large", 8)), replicas("web", 1, 1)]
    found = checked(write, cluster, None, "--prices", prices)
    assert (found["add"], found["monthlyCost"]) == ({"large": 1}, 80)


def test_many_nodes_with_some_room(write):
    nodes = [machine(f"n{n}", labels={ZONE: "ab"[n % 2], "serial": str(n)}) for n in range(250)]
    spread = [objects.spread({"app": "web"})]
    work = replicas("web", 200, 8, topologySpreadConstraints=spread), replicas("api", 120, 4)
    found = checked(write, [*nodes, *work])
    assert (found["add"], found["unschedulable"]) == ({"m": 10}, {})
    assert "serial" not in saved(found, "Node")[0]["metadata"]["labels"]


def test_the_text_is_as_the_manual_shows_it():
    result = lambdag("capacity", *EXAMPLE)
    page = (EXAMPLES.parent / "docs/capacity.md").read_text()
    assert len(result.stdout.splitlines()) > 8
    assert " ".join(result.stdout.split()) in " ".join(page.split())


def test_names_stay_text(write):
    path = write([*full(machine("n", "[bold]\x1b[31m")), pod("p", {"cpu": 1})])
    text = lambdag("capacity", path).stdout
    assert "[bold]\\x1b[31m" in text and "\x1b" not in text


def test_bad_flags_and_types_are_refused(write):
    path, euros = write([machine("n")]), write("{currency: EUR, resources: {cpu: 1}}", "p.yaml")
    unknown = write("type,max\nabsent,3\n", "t.csv")
    for flags, cause in [
        (("--save", path), "is an input"),
        (("--save", "-"), "name a file"),
        (("--node-types", unknown), "t.csv: line 2: absent needs cpu and memory"),
        (("--node-types", path.with_name("gone.csv")), "No such file"),
        ((*EXAMPLE[1:], "--prices", euros), "mixes the currencies $ and €"),
    ]:
        assert cause in error_line(lambdag("capacity", path, *flags), 2)


@pytest.mark.parametrize("resource", [GPU, "amd.com/gpu"])
def test_a_plain_gpu_is_the_one_that_the_input_names(write, resource):
    types = write("instance type,cpu,memory,gpu,hourly price\nc,8,8Gi,0,1\ng,8,8Gi,2,3\n", "t.csv")
    found = report("capacity", write([replicas("a", 3, 1, {resource: 1})]), "--node-types", types)
    assert (found["add"], found["unschedulable"]) == ({"g": 2}, {})


def test_a_plain_gpu_is_refused_among_two_vendors(write):
    path = write([machine("n", offers={GPU: 1}), pod("b", {"amd.com/gpu": 1})])
    types = write("type,cpu,memory,GPUs\ng,8,8Gi,2\n", "t.csv")
    result = lambdag("capacity", path, "--node-types", types)
    assert "line 2: gpu could be amd.com/gpu or nvidia.com/gpu" in error_line(result, 2)


def test_a_listed_size_keeps_the_pools_of_its_type(write):
    cluster = full(machine("n", labels={"pool": "a"}))
    waiting = replicas("a", 3, 4, nodeSelector={"pool": "a"})
    found = checked(write, [*cluster, waiting], [on_sale("m", 8, 100)])
    assert (found["add"], found["unschedulable"]) == ({"m": 2}, {})


def test_a_type_with_no_stated_disk_has_the_smallest(write):
    disks = [machine(f"n{n}", offers={"ephemeral-storage": f"{n}Gi"}) for n in (20, 90)]
    waiting = replicas("a", 3, 1, {"ephemeral-storage": "10Gi"})
    assert checked(write, [*full(*disks), waiting], [on_sale("x", 8)])["add"] == {"x": 2}


def test_with_node_types_an_input_needs_no_nodes(write):
    pods, types = write([pod("p", {"cpu": 1})]), EXAMPLES / "capacity/node-types.yaml"
    done = lambdag("capacity", pods, "--node-types", types)
    assert ("Add 1 node" in done.stdout, done.stderr) == (True, "")
    assert "The input has no nodes" in lambdag("capacity", pods).stderr
