"""Kubernetes' own gangs, through the real operator and a proxy that serves them."""

import base64
import datetime
import json

import pytest
import urllib3

from lambdag.model.pods.opt_in import OPT_IN_KEY
from lambdag.model.pods.pod import KUBE_SCHEDULER
from lambdag.operator.admission import certificates
from lambdag.sandbox.client import object_path
from lambdag.sandbox.manifests import pod
from lambdag.sandbox.processes import free_ports
from tests import device_manifests as dra
from tests.cluster import newer as later
from tests.cluster.live_cluster import DEVICE_CLAIMS
from tests.cluster.test_gangs import install
from tests.helpers import eventually, lambdag
from tests.native_groups import ALL, in_group, in_workload, pod_group, within, workload
from tests.networks import LEAF, WHOLE, filling, leaf_nodes, members
from tests.objects import priority_class

OTHERS = {"type": "Theirs", "status": "True", "reason": "Kept", "message": "m"}


class Webhook:
    """Sends the reviews itself, since the server would drop the fields before admission."""

    def __init__(self, folder):
        pair = certificates.make(["127.0.0.1"], datetime.datetime.now(datetime.UTC))
        (folder / "tls.crt").write_bytes(pair.certificate)
        (folder / "tls.key").write_bytes(pair.key)
        self._address = f"127.0.0.1:{free_ports(1)[0]}"
        self._pool = urllib3.PoolManager(ca_certs=str(folder / "tls.crt"))
        self.flags = f"--webhook-certs={folder}", f"--webhook-listen={self._address}"

    def name_for(self, **spec):
        """The scheduler that a pod gets which opts in."""
        new = pod("p", {}, {"labels": {OPT_IN_KEY: "true"}}, schedulerName=KUBE_SCHEDULER, **spec)
        resource = {"group": "", "version": "v1", "resource": "pods"}
        request = {"uid": "u", "resource": resource, "operation": "CREATE", "object": new}
        review = {"apiVersion": "admission.k8s.io/v1", "request": request | {"userInfo": {}}}
        reply = self._pool.request("POST", f"https://{self._address}/schedule", json=review)
        patch = json.loads(base64.b64decode(reply.json()["response"].get("patch", "")) or "[]")
        names = (each["value"] for each in patch if each["path"] == "/spec/schedulerName")
        return next(names, KUBE_SCHEDULER)


@pytest.fixture
def webhook(tmp_path):
    return Webhook(tmp_path)


@pytest.fixture
def start(cluster, proxy, newer):
    def as_release(release, *versions, flags=(), has_rights=True):
        newer.release, newer.group_versions = release, versions
        install(cluster, *later.definitions())
        cluster.create(*later.rights_to_stored() if has_rights else ())
        cluster.start(*flags, server=proxy.url)

    return as_release


def joining(field, pods):
    return [later.adding(each, {"spec": field}) for each in pods]


def conditions(cluster, group):
    found = cluster.client.request("GET", object_path(group)).get("status", {})
    return {each["type"]: (each["status"], each["reason"]) for each in found.get("conditions", ())}


def test_a_workload_of_1_35_on_a_server_with_no_priority_classes(
    cluster, proxy, newer, start, webhook
):
    def without_classes(request):
        is_off = f"{request.path}/".startswith(f"/apis/{later.NATIVE}/v1/")
        return request.fail(404, "not found") if is_off else newer(request)

    proxy.handle_request_with = without_classes
    start(35, "v1alpha1", flags=webhook.flags)
    cluster.create(*leaf_nodes("a", 3))
    for key, count in (("one", 2), ("two", 1)):
        cluster.create(*joining(in_workload("w", "workers", key), members(key, count, {})))
    cluster.wait_for_refusal("one-0", "its Kubernetes Workload, which does not exist")
    cluster.create(later.stored(workload("w", workers=2, driver=0)))
    cluster.wait_for_refusal("two-0", "its members: it needs 2")
    eventually(lambda: cluster.placements().keys() == {"one-0", "one-1"})
    assert webhook.name_for(**in_workload("w", "workers")) == "lambda-g-strict"
    assert webhook.name_for(**in_workload("w", "driver")) == "lambda-g"


@pytest.mark.parametrize(
    ("release", "versions", "mode", "scheduled"),
    [
        (36, ["v1alpha2"], {"disruptionMode": "PodGroup"}, "PodGroupScheduled"),
        (37, ["v1alpha3", "v1beta1"], ALL, "PodGroupInitiallyScheduled"),
    ],
)
def test_a_pod_group(cluster, proxy, start, release, versions, mode, scheduled):
    start(release, *versions)
    group, foreign = (later.stored(pod_group(n, 3, **mode, **within(LEAF))) for n in "gf")
    cluster.create(*leaf_nodes("a", 2), *leaf_nodes("b", 1), priority_class("high", 100))
    theirs = pod("theirs", {}, schedulerName="default-scheduler", nodeName="b-0")
    cluster.create(group, foreign, *joining(in_group("f"), [theirs]))
    path = object_path(group)
    cluster.client.request("PATCH", f"{path}/status", {"status": {"conditions": [OTHERS]}})
    cluster.create(*joining(in_group("g"), members("g", 3, {})))
    expected = {"Theirs": ("True", "Kept"), scheduled: ("False", "Unschedulable")}
    cluster.wait_for_refusal("g-0", f"room for 3 pods in one domain of {LEAF}")
    eventually(lambda: conditions(cluster, group) == expected)

    cluster.client.request("PATCH", path, {"spec": {"schedulingPolicy": {"gang": {"minCount": 2}}}})
    expected[scheduled] = "True", "Scheduled"
    eventually(lambda: conditions(cluster, group) == expected)
    assert sorted(cluster.placements().values()) == ["a-0", "a-1", "b-0"]

    if release == 36:
        kubeconfig = cluster.sandbox.write_kubeconfig(cluster.token(), server=proxy.url)
        saved = lambdag("snapshot", "--kubeconfig", kubeconfig).stdout
        assert saved.count('"disruptionMode":"PodGroup"') == saved.count('"readAs":"v1alpha2"') == 2

    urgent = pod("urgent", WHOLE, nodeSelector={LEAF: "a"}, priorityClassName="high")
    cluster.create(urgent)
    cluster.wait_for_node("urgent")
    expected["DisruptionTarget"] = "True", "PreemptionByScheduler"
    eventually(lambda: conditions(cluster, group) == expected)
    eventually(lambda: cluster.placements().keys() == {"urgent", "theirs"})
    assert conditions(cluster, foreign) == {}
    if release == 37:
        check_a_shared_claim(cluster)


def check_a_shared_claim(cluster):
    entries = {"resourceClaims": dra.claiming("shared")}
    sharing = later.stored(pod_group("s", **entries))
    cluster.create(dra.device_class(), dra.resource_slice("b-0", [dra.device("gpu")]))
    cluster.create(dra.claim("shared"), sharing)
    cluster.create(*joining(in_group("s"), members("s", 2, {}, {}, **entries)))
    assert [cluster.wait_for_node(name) for name in ("s-0", "s-1")] == ["b-0", "b-0"]
    uid = cluster.client.request("GET", object_path(sharing))["metadata"]["uid"]
    assert cluster.client.request("GET", f"{DEVICE_CLAIMS}/shared")["status"]["reservedFor"] == [
        {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "s", "uid": uid}
    ]


def test_under_an_older_role_other_pods_are_placed_and_no_group_is_split(cluster, start, webhook):
    start(37, "v1beta1", flags=webhook.flags, has_rights=False)
    nodes = leaf_nodes("a", 2)
    cluster.create(*nodes, later.stored(pod_group("g", 1, **ALL)), priority_class("high", 100))
    cluster.create(*joining(in_group("g"), [*filling(nodes), pod("late", {})]))
    cluster.wait_for_refusal("late", "which lambdag may not read")
    cluster.create(pod("urgent", WHOLE, priorityClassName="high"))
    cluster.wait_for_node("urgent")
    eventually(lambda: cluster.placements().keys() == {"urgent"})
    assert webhook.name_for(**in_group("g")) == KUBE_SCHEDULER
    assert webhook.name_for() == "lambda-g"
