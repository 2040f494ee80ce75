"""The writes of an extended resource's claim: against kills, faults and the real kube-scheduler."""

import json
import re

import pytest

from lambdag.sandbox.client import NODES, PODS
from lambdag.sandbox.manifests import container, node, pod
from lambdag.sandbox.releases import LATER_GATES
from tests import gpus, networks, objects
from tests.cluster.live_cluster import DEVICE_CLAIMS, SLICES
from tests.device_manifests import device_class
from tests.helpers import GPU, eventually

ROOMY = {"cpu": 64, "memory": "256Gi"}
ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/lambda-g"
QUOTA = "/api/v1/namespaces/default/resourcequotas/claims"
STATUS = "extendedResourceClaimStatus"
WRITES = ("create", "protect", "allocate", "name", "bind")
CLEARING = ("unname", "unprotect", "delete")
_QUICK_CHECKS = """
from lambdag.cli import app
app.tune_process()
from lambdag.operator import claim_rights
assert claim_rights._SECONDS_BETWEEN_CHECKS
claim_rights._SECONDS_BETWEEN_CHECKS = 0.2
app.main()
"""


def write_of(request):
    """The pod that a request is about, and which of the writes above it is."""
    path, body = request.path.partition("?")[0], request.body.decode(errors="replace")
    if request.command == "GET":
        return None
    if path.endswith("/resourceclaims"):
        return json.loads(body)["metadata"]["ownerReferences"][0]["name"], "create"
    if found := re.search(r"/resourceclaims/(.*)-extended-resources-\w+(/status)?$", path):
        finalizer = "protect" if gpus.FINALIZER in body else "unprotect"
        other = "delete" if request.command == "DELETE" else finalizer
        return found[1], "allocate" if found[2] else other
    if (found := re.search(r"/pods/(.*)/status$", path)) and STATUS in body:
        return found[1], "name" if json.loads(body)["status"][STATUS] else "unname"
    return (path.split("/")[-2], "bind") if path.endswith("/binding") else None


def claims_by_pod(cluster):
    found = cluster.client.items(DEVICE_CLAIMS)
    by_pod = {each["metadata"]["ownerReferences"][0]["name"]: each for each in found}
    assert len(by_pod) == len(found)
    return by_pod


def faults(cluster):
    """Also bound pods whose status does not name just the claim that they have."""
    pods, claims = cluster.client.items(PODS), claims_by_pod(cluster)
    named = {p["metadata"]["name"]: p["status"][STATUS] for p in pods if STATUS in p["status"]}
    wrong = {(name, each["resourceClaimName"]) for name, each in named.items()} ^ {
        (name, each["metadata"]["name"]) for name, each in claims.items() if gpus.results_of(each)
    }
    idle = [name for name, each in claims.items() if not gpus.results_of(each)]
    over = gpus.overallocations(cluster.client.items(SLICES), claims.values())
    return [*wrong, *idle, *over, *gpus.leaks(pods, claims.values())]


def as_written(cluster, name):
    """What a scheduler decides in a pod's claim and status, but for names and the very devices."""
    claim, status = claims_by_pod(cluster)[name], cluster.pod(name)["status"][STATUS]
    metadata, allocation = claim["metadata"], claim["status"]["allocation"]
    metadata["ownerReferences"][0].pop("blockOwnerDeletion", None)
    assert status.pop("resourceClaimName") == metadata["name"]
    assert allocation.pop("allocationTimestamp")
    for result in allocation["devices"]["results"]:
        del result["device"]
    allocation["devices"]["results"].sort(key=lambda each: each["request"])
    claim["spec"]["devices"]["requests"].sort(key=lambda each: each["name"])
    status["requestMappings"].sort(key=lambda each: each["requestName"])
    kept = [metadata[key] for key in ("annotations", "finalizers", "ownerReferences")]
    return kept, claim["spec"], claim["status"], status


def test_a_kill_at_each_write_leaks_nothing_and_the_standbys_claims_are_cleared(cluster, proxy):
    def user(name, count=1, priority="high", label="dra"):
        spec = {"priorityClassName": priority, "nodeSelector": {label: "on"}}
        return pod(name, {"cpu": 1, GPU: count}, **spec)

    def stop_at(stops):
        """Those writes are neither sent on nor answered."""
        reached = set()

        def handle(request):
            if "Authorization" not in request.headers:  # client-go sends no token without TLS.
                request.headers["Authorization"] = f"Bearer {cluster.sandbox.token}"
            if (write := write_of(request)) not in stops:
                return request.forward()
            reached.add(write)
            return request.rfile.read(1)  # Until its sender is killed.

        proxy.handle_request_with = handle
        return lambda: reached == stops

    # Every device is needed, so one that leaked would keep a pod out, or cost the resident its own.
    cluster.create(
        objects.priority_class("high", 9),
        device_class(extendedResourceName=GPU),
        node("dra", ROOMY, {"dra": "on", "side": "on"}),
        node("plugin", ROOMY | {GPU: 4}, taints=[{"key": "later", "effect": "NoSchedule"}]),
        gpus.gpus("dra", 21),
    )
    cluster.sandbox.start_controller_manager(["resourceclaim-controller", "garbagecollector"])
    compared = user("compared")
    compared["spec"]["containers"].append(container({"memory": "1Gi", GPU: 2}, "second"))
    theirs = [compared, *(user(f"their-{write}") for write in CLEARING)]
    cluster.create(pod("resident", {GPU: 1}), *theirs)
    has_stopped = stop_at({(each["metadata"]["name"], "bind") for each in theirs})
    standby = start_standby(cluster, proxy)
    eventually(has_stopped)
    cluster.wait_for_node("resident")
    standby.kill()
    as_they_write = as_written(cluster, "compared")

    stops = {(f"{kind}-{write}", write) for write in WRITES for kind in ("kept", "gone")}
    movers = {("mover-name", "name"), ("mover-bind", "bind")}
    has_stopped = stop_at(stops | movers | {(f"their-{write}", write) for write in CLEARING})
    before = claims_by_pod(cluster)
    cluster.start(server=proxy.url)
    cluster.wait_for_node("compared")
    cluster.create(*(user(n) for n, _ in stops), *(user(n, 2, label="side") for n, _ in movers))
    eventually(has_stopped)
    cluster.operator.kill()
    assert as_written(cluster, "compared") == as_they_write
    left = claims_by_pod(cluster)
    assert left.keys() == {n for n, w in stops | movers if w != "create"} | before.keys()
    assert left.pop("compared")["metadata"]["uid"] != before["compared"]["metadata"]["uid"]
    assert left.pop("resident") == before["resident"]

    for write in WRITES:
        cluster.client.delete_now(f"{PODS}/gone-{write}")
    eventually(lambda: not any(name.startswith("gone") for name in claims_by_pod(cluster)))
    moved = {"metadata": {"labels": {"side": "on"}}, "spec": {"taints": None}}
    cluster.client.request("PATCH", f"{NODES}/plugin", moved)
    cluster.client.request("PATCH", f"{NODES}/dra", {"metadata": {"labels": {"side": None}}})
    # It takes what the others leave, and could evict the resident while their old claims exist.
    cluster.create(objects.priority_class("higher", 10))
    cluster.create(user("large", 9, "higher"))
    cluster.start()
    names = {each["metadata"]["name"] for each in cluster.client.items(PODS)}
    assert len(names) == 13
    eventually(lambda: cluster.placements().keys() == names)
    assert {n for n, at in cluster.placements().items() if at == "plugin"} == dict(movers).keys()
    assert faults(cluster) == []
    now = claims_by_pod(cluster)
    assert sum(len(gpus.results_of(each)) for each in now.values()) == 21
    assert not {each["metadata"]["uid"] for each in left.values()} & {
        each["metadata"]["uid"] for each in now.values()
    }

    cluster.client.delete_now(PODS)
    eventually(lambda: not cluster.client.items(DEVICE_CLAIMS))


def start_standby(cluster, proxy):
    kubeconfig = cluster.sandbox.write_kubeconfig("", server=proxy.url)
    connection = {"kubeconfig": str(kubeconfig), "contentType": "application/json"}
    settings = {"clientConnection": connection, "profiles": [{"schedulerName": "lambda-g"}]}
    return cluster.sandbox.start_kube_scheduler(settings, LATER_GATES)


@pytest.fixture
def grant_rights(cluster):
    """Leaves the operator an older role, until it is called."""
    rules = cluster.client.request("GET", ROLE)["rules"]
    older = [
        each | {"verbs": ["get", "list", "patch", "watch"]}
        if each["resources"] == ["resourceclaims"]
        else each
        for each in rules
    ]
    cluster.client.request("PATCH", ROLE, {"rules": older})
    yield (grant := lambda: cluster.client.request("PATCH", ROLE, {"rules": rules}))
    grant()


def test_missing_rights_lost_replies_and_a_quota(cluster, proxy, grant_rights):
    sent = []

    def lose_first_replies(request):
        if (write := write_of(request)) and write[0] == "unlucky":
            sent.append(write[1])
            if sent.count(write[1]) == 1:
                return request.send_upstream().close()
        return request.forward()

    proxy.handle_request_with = lose_first_replies
    cluster.create(device_class(extendedResourceName=GPU), node("n", ROOMY), gpus.gpus("n", 8))
    kubeconfig = cluster.sandbox.write_kubeconfig(cluster.token(), server=proxy.url)
    started = cluster.sandbox.start_lambdag(kubeconfig=kubeconfig, entry=("-c", _QUICK_CHECKS))
    cluster.operator, cluster.url = started
    # On 1.34 an init container can have only one request, so the second gets its own.
    inits = [container({GPU: 1}, "borrows"), container({GPU: 3}, "larger")]
    long_name = "a." * 126 + "a"
    cluster.create(pod("unlucky", {GPU: 2}, initContainers=inits), pod("plain", {"cpu": 1}))
    cluster.create(pod(long_name, {GPU: 1}))
    cluster.wait_for_refusal("unlucky", "lacks the right to create resourceclaims")
    cluster.wait_for_node("plain")

    grant_rights()
    cluster.wait_for_node("unlucky"), cluster.wait_for_node(long_name)
    assert tuple(dict.fromkeys(sent)) == WRITES
    assert len(gpus.results_of(claims_by_pod(cluster)["unlucky"])) == 5

    hard = {"count/resourceclaims.resource.k8s.io": "1"}
    quota = objects.manifest("v1", "ResourceQuota", "claims", "default", spec={"hard": hard})
    cluster.create(quota)
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}
    cluster.client.request("PATCH", f"{QUOTA}/status", {"status": status})
    cluster.create(*(members := networks.gang("g", 2, requests={GPU: 1})))
    names = [each["metadata"]["name"] for each in members]
    eventually(
        lambda: any("exceeded quota" in e["note"] for name in names for e in cluster.events(name))
    )
    eventually(lambda: claims_by_pod(cluster).keys() == {"unlucky", long_name})
    assert not cluster.placements().keys() & set(names)

    cluster.client.request(
        "PATCH", f"{QUOTA}/status", {"status": {"hard": dict.fromkeys(hard, "9")}}
    )
    assert [cluster.wait_for_node(name) for name in names] == ["n", "n"]
    assert faults(cluster) == []
