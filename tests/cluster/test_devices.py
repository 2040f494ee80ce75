"""The operator, with the real kube-controller-manager making and releasing claims."""

import json
import threading

import msgspec
import pytest

from lambdag.sandbox.client import PODS
from lambdag.sandbox.control_plane import open_sandbox
from lambdag.sandbox.manifests import node, pod
from tests import gpus, objects
from tests.cluster.live_cluster import DEVICE_CLAIMS, SLICES, LiveCluster
from tests.device_manifests import (
    DRIVER,
    claim,
    claiming,
    device_class,
    from_templates,
    resource_slice,
    template,
    want,
)
from tests.gpus import gpu
from tests.helpers import eventually, lambdag, term

ROOMY = {"cpu": 64, "memory": "256Gi"}


def start(cluster, *manifests, **kubeconfig):
    names = dict.fromkeys(each.get("spec", {}).get("nodeName") for each in manifests)
    cluster.create(*(node(name, ROOMY) for name in names if name), *manifests)
    if not any(each["kind"] == "DeviceClass" for each in manifests):
        cluster.create(device_class())
    cluster.sandbox.start_controller_manager(["resourceclaim-controller", "garbagecollector"])
    cluster.start(**kubeconfig)


def user(name, template_name, requests=None, metadata=None, **spec):
    return pod(
        name, requests or {"cpu": 1}, metadata, resourceClaims=from_templates(template_name), **spec
    )


def claims(cluster):
    return cluster.client.items(DEVICE_CLAIMS)


def claim_of(cluster, name):
    (status,) = cluster.pod(name)["status"]["resourceClaimStatuses"]
    return cluster.client.request("GET", f"{DEVICE_CLAIMS}/{status['resourceClaimName']}")


def devices_of(cluster, name):
    cluster.wait_for_node(name)
    return sorted(
        f"{each['pool']}/{each['device']}" for each in gpus.results_of(claim_of(cluster, name))
    )


def faults(cluster):
    pods, slices, found = cluster.client.items(PODS), cluster.client.items(SLICES), claims(cluster)
    return gpus.overallocations(slices, found) + gpus.leaks(pods, found)


def test_the_best_devices_are_chosen_and_the_controller_releases_them(cluster):
    roots = [gpu(f"g{index}", model="l4", root=root) for index, root in enumerate("abcb")]
    start(
        cluster,
        resource_slice("a-large", [gpu("80", 80, model="t4")]),
        resource_slice(
            "b-mixed", [gpu("40", 40, model="t4"), gpu("4", 4, model="t4"), gpu("2", 2, model="t4")]
        ),
        resource_slice("c-newest", [gpu("h100", 80, model="h100")]),
        resource_slice("d-rooted", roots),
        template("small", want(gpus.at_least(4))),
        template("choosy", [gpus.model("h100"), gpus.model("t4")]),
        template("pair", gpus.model("l4", count=2)),
    )
    cluster.create(user("small", "small"))
    assert devices_of(cluster, "small") == ["b-mixed/4"]
    cluster.create(user("choosy", "choosy"))
    assert devices_of(cluster, "choosy") == ["c-newest/h100"]
    cluster.create(user("pair", "pair"))
    assert devices_of(cluster, "pair") == ["d-rooted/g1", "d-rooted/g3"]
    assert faults(cluster) == []
    assert not [each for each in cluster.events("small") if each["reason"] == "FailedScheduling"]

    cluster.client.delete_now(f"{PODS}/choosy")
    eventually(lambda: len(claims(cluster)) == 2)
    cluster.create(user("next", "choosy"))
    assert devices_of(cluster, "next") == ["c-newest/h100"]


def test_seven_partitions_land_on_one_a100_and_leave_the_other_whole(cluster):
    start(
        cluster,
        gpus.a100s("n", 2),
        template("small", gpus.mig("1g.5gb")),
        template("whole", gpus.mig("7g.40gb")),
    )
    cluster.create(*(user(f"p{index}", "small") for index in range(7)))
    (card,) = {devices_of(cluster, f"p{index}")[0].partition("-1g")[0] for index in range(7)}
    cluster.create(user("whole", "whole"))
    assert not devices_of(cluster, "whole")[0].startswith(card)
    cluster.create(user("eighth", "small"))  # Only now, or its claim could be made first.
    assert (
        cluster.wait_for_refusal("eighth", "cannot allocate all claims")["reason"]
        == "Unschedulable"
    )
    assert faults(cluster) == []


def test_all_that_an_allocation_holds_is_written(cluster):
    def opaque(**parameters):
        return {"opaque": {"driver": DRIVER, "parameters": parameters}}

    policy = {"default": "2Gi", "validRange": {"min": "2Gi", "step": "2Gi"}}
    card = gpus.shared("g", 16, policy) | {"taints": [{"key": "hot", "effect": "NoExecute"}]}
    card["capacity"]["cores"] = {
        "value": "1",
        "requestPolicy": {"default": "250m", "validRange": {"min": "250m"}},
    }
    where = {"nodeSelector": {"nodeSelectorTerms": [term("rack", "Exists")]}}
    tolerations = [
        {"key": "hot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
    ]
    config = [
        opaque(all=None),
        opaque(no=1) | {"requests": ["r0/a0"]},
        opaque(yes=1) | {"requests": ["r0/a1"]},
    ]
    requests = [want(), want(share={"memory": "3Gi"}, tolerations=tolerations)]
    cluster.create(node("far", ROOMY), node("near", ROOMY, {"rack": "1"}))
    start(
        cluster,
        device_class(config=[opaque(kind="class")]),
        resource_slice("", [card], "fabric", **where),
        claim("c", requests, config=config),
    )
    cluster.create(*(pod(name, {}, resourceClaims=claiming("c")) for name in "pqr"))
    assert {cluster.wait_for_node(name) for name in "pqr"} == {"near"}
    (written,) = claims(cluster)
    allocation = written["status"]["allocation"]
    assert allocation["devices"]["results"][0].pop("shareID")
    assert allocation.pop("allocationTimestamp")
    result = {
        "request": "r0/a1",
        "driver": DRIVER,
        "pool": "fabric",
        "device": "g",
        "tolerations": tolerations,
    }
    assert allocation == {
        "devices": {
            "results": [result | {"consumedCapacity": {"cores": "250m", "memory": "4Gi"}}],
            "config": [
                {"source": "FromClass", "requests": ["r0/a1"], **opaque(kind="class")},
                *({"source": "FromClaim", **each} for each in config[::2]),
            ],
        },
        "nodeSelector": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]
        },
    }
    assert sorted(each["name"] for each in written["status"]["reservedFor"]) == list("pqr")
    assert written["metadata"]["finalizers"] == [gpus.FINALIZER]

    cluster.client.delete_now(PODS)
    eventually(lambda: not claims(cluster)[0]["status"])


def test_parameters_are_placed_and_freed_however_their_json_is_spelled(cluster):
    def config(text, **fields):
        parameters = msgspec.Raw(text.encode())
        return [{"opaque": {"driver": DRIVER, "parameters": parameters}, **fields}]

    def configs(found):
        written = found["status"]["allocation"]["devices"]["config"]
        return [each["opaque"]["parameters"] for each in written]

    def consumers(name):
        found = cluster.client.request("GET", f"{DEVICE_CLAIMS}/{name}")
        return {each["name"] for each in found["status"]["reservedFor"]}

    texts = {
        "spaces": json.dumps({"z": [1.0, None, "é"], "a": {"long": "x" * 200}}),
        "unescaped": '{"z":"<é&>","a":12345678901234567890123}',
    }
    of_class = '{ "class": "<" }'
    theirs = claim("theirs", config=config(texts["spaces"]))
    theirs["metadata"]["finalizers"] = [gpus.FINALIZER]
    result = {"request": "r0", "driver": DRIVER, "pool": "n", "device": "gpu-0"}
    devices = {"results": [result], "config": config(texts["spaces"], source="FromClaim")}
    users = [
        pod("resident", {}, resourceClaims=claiming("theirs"), nodeName="n"),
        pod("misfit", {"cpu": 65}, resourceClaims=claiming("theirs")),
    ]
    # kube-scheduler copies the text into the allocation, which is immutable too.
    uids = {p["metadata"]["name"]: cluster.client.create(p)["metadata"]["uid"] for p in users}
    reserved = [{"resource": "pods", "name": name, "uid": uid} for name, uid in uids.items()]
    status = {"status": {"allocation": {"devices": devices}, "reservedFor": reserved}}
    made = theirs | {"metadata": cluster.client.create(theirs)["metadata"]}
    cluster.client.request("PUT", f"{DEVICE_CLAIMS}/theirs/status", made | status)
    start(
        cluster,
        device_class(config=config(of_class)),
        gpus.gpus("n", 4),
        *(claim(name, config=config(text)) for name, text in texts.items()),
        template("t", config=config(texts["spaces"])),
    )
    names = *texts, "theirs"
    cluster.create(*(pod(name, {}, resourceClaims=claiming(name)) for name in names))
    cluster.create(user("templated", "t"))
    assert {cluster.wait_for_node(name) for name in (*names, "templated")} == {"n"}
    cluster.create(pod("second", {}, resourceClaims=claiming("spaces")))
    cluster.wait_for_node("second")
    assert consumers("spaces") == {"spaces", "second"}
    eventually(lambda: consumers("theirs") == {"resident", "theirs"})
    found = {each["metadata"]["name"]: each for each in claims(cluster)}
    for name, text in texts.items():
        assert configs(found[name]) == [json.loads(of_class), json.loads(text)]
    assert configs(claim_of(cluster, "templated")) == configs(found["spaces"])
    assert all(each["metadata"]["finalizers"] == [gpus.FINALIZER] for each in found.values())

    cluster.client.delete_now(PODS)
    eventually(lambda: [each["status"] for each in claims(cluster)] == [{}] * len(names))


def test_a_burst_shares_no_device_and_a_taint_rule_and_a_bad_pool_are_heeded(cluster):
    rule = {"deviceSelector": {"pool": "n0"}, "taint": {"key": "hot", "effect": "NoSchedule"}}
    half = {"name": "half", "generation": 1, "resourceSliceCount": 2}
    start(
        cluster,
        *(resource_slice(f"n{at}", [gpus.shared(f"g{i}") for i in range(2)]) for at in range(6)),
        resource_slice("n1", [gpu("g")], "half", pool=half),
        objects.manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", "rule", spec=rule),
        template("quarter", want(share={"memory": "4Gi"})),
    )
    cluster.client.create_all(user(f"p{index}", "quarter") for index in range(44))
    eventually(lambda: len(cluster.placements()) == 40)
    cluster.wait_until_all_decided()
    assert len(cluster.placements()) == 40
    assert "n0" not in cluster.placements().values()
    assert faults(cluster) == []
    assert cluster.metric("lambdag_device_pools_skipped") == 1
    assert [line["pool"] for line in cluster.logs() if "pool of" in line["event"]] == [
        f"{DRIVER}/half"
    ]
    offline = json.loads(
        lambdag("simulate", "-o", "json", "--kubeconfig", cluster.sandbox.kubeconfig).stdout
    )
    assert (offline["placements"], len(offline["unschedulable"])) == ({}, 4)


@pytest.mark.parametrize("meanwhile", ["nothing", "the node fills", "the pod is deleted"])
def test_a_kill_between_the_claims_write_and_the_binding_leaks_nothing(cluster, proxy, meanwhile):
    binding = threading.Event()
    proxy.handle_request_with = lambda request: (
        binding.set() if request.is_binding else request.forward()
    )
    start(
        cluster,
        gpus.gpus("a", 1, gibibytes=4),
        gpus.gpus("b", 1),
        claim("c"),
        template("t"),
        server=proxy.url,
    )
    cluster.create(pod("p", {"cpu": 1}, resourceClaims=claiming("c")))
    eventually(binding.is_set)
    cluster.operator.kill()
    assert faults(cluster) == ["c is allocated to nobody"]

    if meanwhile == "the node fills":
        cluster.create(pod("filler", {"cpu": 64}, nodeName="a"))
    elif meanwhile == "the pod is deleted":
        cluster.client.delete_now(f"{PODS}/p")
    cluster.start()
    if meanwhile != "the pod is deleted":
        assert cluster.wait_for_node("p") == ("a" if meanwhile == "nothing" else "b")
    eventually(lambda: faults(cluster) == [])
    cluster.create(user("next", "t", {"cpu": 0}))
    assert devices_of(cluster, "next") == ["b/gpu-0" if meanwhile == "nothing" else "a/gpu-0"]


def test_lost_replies_and_a_denied_binding(cluster, proxy):
    seen = set()

    def with_faults(request):
        if request.path.endswith("/denied/binding"):
            return request.fail(403, "not this one")
        if (
            request.command == "PATCH"
            and "resourceclaims" in request.path
            and request.path not in seen
        ):
            seen.add(request.path)
            return request.send_upstream().close()
        return request.forward()

    proxy.handle_request_with = with_faults
    start(cluster, gpus.gpus("n", 3), template("t"), server=proxy.url)
    cluster.create(user("denied", "t"))
    cluster.wait_for_refusal("denied", "not this one")
    eventually(lambda: not gpus.results_of(claim_of(cluster, "denied")))
    cluster.create(*(user(name, "t") for name in "pqr"))
    assert sorted(devices_of(cluster, name)[0] for name in "pqr") == [
        f"n/gpu-{i}" for i in range(3)
    ]
    assert faults(cluster) == []


def test_preemption_for_a_pod_and_for_a_gang(cluster):
    start(
        cluster,
        gpus.gpus("a", 2),
        gpus.gpus("b", 2),
        template("t"),
        objects.priority_class("high", 9),
    )
    cluster.create(*(user(f"low{index}", "t") for index in range(4)))
    eventually(lambda: len(cluster.placements()) == 4)
    cluster.create(user("urgent", "t", priorityClassName="high"))
    cluster.wait_for_node("urgent")
    assert len(cluster.client.items(PODS)) == 4

    metadata = {"labels": {"lambdag.io/gang": "g"}, "annotations": {"lambdag.io/gang-size": "2"}}
    cluster.create(
        *(user(name, "t", None, metadata, priorityClassName="high") for name in ("g0", "g1"))
    )
    cluster.wait_for_node("g0"), cluster.wait_for_node("g1")
    assert len(cluster.placements()) == 4
    assert faults(cluster) == []


def test_a_cluster_without_the_api_works_as_before():
    with open_sandbox() as bare:
        bare.api_server.kill()
        bare.start_api_server(apis="resource.k8s.io/v1=false")
        cluster = LiveCluster(bare)
        cluster.create(
            node("n", ROOMY),
            pod("plain", {"cpu": 1}),
            pod("needy", {}, resourceClaims=claiming("c")),
        )
        cluster.start(kubeconfig=bare.kubeconfig)
        assert cluster.wait_for_node("plain") == "n"
        cluster.wait_for_refusal("needy", 'resourceclaim "c" not found')
        assert [line for line in cluster.logs() if line["level"] != "info"] == []
        assert lambdag("simulate", "--kubeconfig", bare.kubeconfig).returncode == 0


# The kernels seem to be missing from the cache, and the child that compiles them waits for a file.
_SLOW_COMPILER = """
import asyncio
from lambdag.cli import app
app.tune_process()
from lambdag.operator import device_kernels
device_kernels.load_if_cached = lambda: asyncio.sleep(0, False)
device_kernels._CHILD = "import os, time\\nwhile not os.path.exists('{}'): time.sleep(0.05)"
app.main()
"""


def test_only_pods_with_claims_wait_while_the_first_claim_has_kernels_compiled(cluster, tmp_path):
    cluster.create(node("n", ROOMY))
    entry = ("-c", _SLOW_COMPILER.format(tmp_path / "compiled"))
    cluster.operator, cluster.url = cluster.sandbox.start_lambdag(entry=entry)
    cluster.create(device_class(), gpus.gpus("n", 1), claim("gpu"))
    cluster.create(pod("gpu", {"cpu": 1}, resourceClaims=claiming("gpu")))
    assert cluster.wait_for_refusal("gpu", "compiling")["reason"] == "WaitingForKernels"
    cluster.create(pod("plain", {"cpu": 1}))
    assert cluster.wait_for_node("plain") == "n"
    assert cluster.probe("/readyz").status == 200

    (tmp_path / "compiled").touch()
    assert cluster.wait_for_node("gpu") == "n"
