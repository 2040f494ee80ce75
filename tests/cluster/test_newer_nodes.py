"""The operator on fields of nodes, pods and drivers that the sandbox's API server would drop."""

from lambdag.sandbox.client import NODES, PODS
from lambdag.sandbox.manifests import container, node, pod
from tests import objects
from tests.cluster.newer import adding, edit_adding
from tests.objects import DRIVER, HOSTNAME, LACKS_FEATURES, SWAP, holding

CORES = {"cpu": 10}


def alone_on(name, requests, **spec):
    """A pod that only the node of its own name could take."""
    return pod(name, requests, nodeSelector={HOSTNAME: name}, **spec)


def test_features_drivers_tolerations_and_image_volumes(cluster, proxy, newer):
    rules = {"restartPolicyRules": [{"action": "RestartAllContainers"}]}
    needs = {
        "restart": {"containers": [rules]},
        "mount": {"containers": [{"volumeMounts": [{"bindMountOptions": ["noexec"]}]}]},
        "users": {"hostNetwork": True, "hostUsers": False},
    }
    taints = [{"key": "sla", "value": "950", "effect": "NoSchedule"}]
    warm = node("warm", CORES, {"images": "some"})
    warm["status"]["images"] = [{"names": ["weights:1"], "sizeBytes": 2**32}]
    image_volume = {"volumes": [{"name": "model", "image": {"reference": "weights:1"}}]}
    required = {"spec": {"preventPodSchedulingIfMissing": True}}
    cluster.create(
        *(node(name, CORES) for name in (*needs, "disk")),
        *(adding(alone_on(name, {}), {"spec": spec}) for name, spec in needs.items()),
        adding(objects.csi_driver(DRIVER, False), required),
        objects.volume("v", claimRef=objects.claim_ref("data")),
        objects.claim("data", bound_to="v"),
        alone_on("disk", {}, volumes=objects.mounts("data")),
        *(node(name, CORES, taints=taints) for name in ("gt", "lt")),
        *(
            adding(
                alone_on(operator.lower(), {}, tolerations=[{"key": "sla", "value": "900"}]),
                {"spec": {"tolerations": [{"operator": operator}]}},
            )
            for operator in ("Gt", "Lt")
        ),
        node("cold", CORES, {"images": "some"}),
        warm,
        adding(pod("model", {}, nodeSelector={"images": "some"}), {"spec": image_volume}),
    )
    cluster.start(server=proxy.url)
    assert (cluster.wait_for_node("gt"), cluster.wait_for_node("model")) == ("gt", "warm")
    cluster.wait_for_refusal("lt", "2 node(s) had untolerated taint(s)")

    cluster.wait_for_refusal("disk", f"1 {DRIVER} CSI driver is not installed on the node")
    cluster.create(objects.csi_node("disk", {DRIVER: None}))
    features = {
        "restart": "RestartAllContainersOnContainerExits",
        "mount": "VolumeBindMountOptions",
        "users": "UserNamespacesHostNetworkSupport",
    }
    for name, feature in features.items():
        cluster.wait_for_refusal(name, f"1 {LACKS_FEATURES}")
        declared = edit_adding({"status": {"declaredFeatures": [feature]}})
        cluster.client.request("PATCH", f"{NODES}/{name}", declared)
    for name in (*features, "disk"):
        assert cluster.wait_for_node(name) == name


def test_resizes_across_an_upgrade(cluster, proxy, newer):
    init = {"initContainers": [container({"cpu": 2}, "init")]}
    of_devices = "nodeAllocatableResourceClaimStatuses"
    residents = {
        "swap": ({"containers": SWAP["containers"]}, SWAP["status"]),
        "pod-level": ({"resources": {"requests": {"cpu": "2"}}}, holding(2, 7)),
        "devices": ({}, {of_devices: [{"resources": {"cpu": "6"}}]}),
        "mapped": ({}, {of_devices: [{"mapping": [{"name": "cpu", "quantity": "6"}]}]}),
        "init": (init, {"initContainerStatuses": [holding(7, 7, "init")]}),
    }
    for name, (spec, status) in residents.items():
        resident = pod(f"on-{name}", {"cpu": 1}, nodeName=name, **spec)
        cluster.create(node(name, CORES), adding(resident, {"status": status}))
    newer.release = 36
    cluster.start(server=proxy.url)
    for name in ("swap", "pod-level", "devices", "mapped"):
        cluster.create(alone_on(name, {"cpu": 5}))
        cluster.wait_for_refusal(name, "1 Insufficient cpu")

    done = edit_adding({"status": holding(2, 2)})
    cluster.client.request("PATCH", f"{PODS}/on-pod-level", done)
    assert cluster.wait_for_node("pod-level") == "pod-level"

    newer.release = 37
    assert cluster.wait_for_node("swap") == "swap"
    cluster.create(alone_on("init", {"cpu": 5}))
    cluster.wait_for_refusal("init", "1 Insufficient cpu")
