"""The webhook, as the real API server calls it."""

import base64
import datetime
import ssl

from lambdag.model.gangs.spec import MODE_KEY, SIZE_KEY, TIER_KEY
from lambdag.operator.admission import certificates
from lambdag.sandbox import manifests
from lambdag.sandbox.client import NODES, collection_path
from lambdag.sandbox.control_plane import open_sandbox
from lambdag.sandbox.processes import LOOPBACK
from tests import chart, objects
from tests.cluster.live_cluster import LiveCluster
from tests.cluster.release import OPT_IN, Release, opted_in, pool_node
from tests.helpers import POOL, eventually

TOLERATION = {"key": POOL, "operator": "Equal", "value": "lambda-g", "effect": "NoSchedule"}
DEFAULT, STRICT = "default-scheduler", "lambda-g-strict"
IN_A_GANG = {"labels": {"lambdag.io/gang": "g"}}
IN_KUEUE_GROUP = {"kueue.x-k8s.io/pod-group-name": "g"}
SERVING = {"kueue.x-k8s.io/pod-group-serving": "true"}
FAST_ADMISSION = {"kueue.x-k8s.io/pod-group-fast-admission": "true"}
IN_A_RAY_CLUSTER = {"labels": {"ray.io/cluster": "c", "ray.io/node-type": "head"}}
GANG_MEMBERS = [
    manifests.pod("p", {}, metadata)
    for metadata in (
        IN_A_GANG,
        IN_A_GANG | objects.owned_by("Job", "j"),
        {"labels": {"lambdag.io/gang": "g", "jobset.sigs.k8s.io/jobset-name": "s"}},
        {"labels": {"lambdag.io/gang": "g", OPT_IN: "false"}},
        {"annotations": {"scheduling.k8s.io/group-name": "g"}},
        {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
        IN_A_RAY_CLUSTER | {"annotations": {"kai.scheduler/topology-required-placement": "rack"}},
        {"labels": {"kueue.x-k8s.io/pod-group-name": "g"}},
        {"annotations": {"kueue.x-k8s.io/pod-group-name": "g"}},
        {"annotations": {"pod-group-name": "g"}},
        {"labels": {"grove.io/podgang": "g"}},
        {"annotations": {"gang.scheduling.koordinator.sh/name": "g"}},
        {"labels": {"pod-group.scheduling.sigs.k8s.io": "g"}},
        {"labels": {"pod-group.scheduling.sigs.k8s.io/name": "g"}},
        {"labels": IN_KUEUE_GROUP, "annotations": dict.fromkeys(SERVING, "false")},
        {"labels": IN_KUEUE_GROUP | IN_A_GANG["labels"], "annotations": SERVING | FAST_ADMISSION},
        {"labels": IN_KUEUE_GROUP, "annotations": SERVING | {SIZE_KEY: "2"}},
        IN_A_RAY_CLUSTER | {"annotations": {SIZE_KEY: "2"}},
        IN_A_RAY_CLUSTER | {"annotations": {MODE_KEY: "hard"}},
        IN_A_RAY_CLUSTER | {"annotations": {TIER_KEY: "1"}},
    )
]
ASKED_FOR_NO_GANG = [
    manifests.pod("p", {}, metadata)
    for metadata in (
        {},
        {"annotations": IN_A_GANG["labels"]},
        {"annotations": {"scheduling.k8s.io/group-name": ""}},
        {"labels": {"pod-group-name": "g"}},
        {"labels": IN_KUEUE_GROUP, "annotations": SERVING},
        {"labels": IN_KUEUE_GROUP, "annotations": FAST_ADMISSION},
        {"annotations": IN_KUEUE_GROUP | SERVING},
        {"labels": {"jobset.sigs.k8s.io/jobset-name": "s"}},
        IN_A_RAY_CLUSTER,
        IN_A_RAY_CLUSTER | {"annotations": {MODE_KEY: "soft", TIER_KEY: "1"}},
    )
]
NOT_MADE_STRICT = [
    *ASKED_FOR_NO_GANG,
    manifests.pod("p", {}, IN_A_GANG, schedulerName=DEFAULT),
    manifests.pod("p", {}, IN_A_GANG, schedulerName="another-release"),
    manifests.pod("p", {}, IN_A_GANG, nodeName="pool"),
]


def admitted(cluster, pod):
    """Its scheduler, and its tolerations of the pool."""
    spec = cluster.client.request("POST", f"{collection_path(pod)}?dryRun=All", pod)["spec"]
    return spec["schedulerName"], [each for each in spec["tolerations"] if each["key"] == POOL]


def in_namespace(name, **labels):
    return opted_in("p", metadata={"namespace": name, "labels": labels})


def served(release):
    try:
        return ssl.get_server_certificate((LOOPBACK, release.webhook_port)).encode()
    except OSError:  # Its server is restarting.
        return None


def encoded(data):
    return base64.b64encode(data).decode()


def test_which_pods_are_taken(cluster):
    cluster.create(pool_node("pool", {"cpu": 1}))
    release = Release(cluster)
    replica = release.start_replica()
    release.wait_for_webhook()
    cluster.client.create(objects.namespace("team", **{OPT_IN: "true"}))
    generated = opted_in("", metadata={"generateName": "web-"})
    for pod in (
        opted_in("p"),
        opted_in("p", "lambda-g"),
        opted_in("p", schedulerName="lambda-g"),
        opted_in("p", tolerations=[TOLERATION]),
        generated,
        in_namespace("team"),
    ):
        eventually(lambda pod=pod: admitted(cluster, pod) == ("lambda-g", [TOLERATION]))

    size = {"annotations": {"lambdag.io/gang-size": "2"}}
    for pod in (
        opted_in("p", labels={"lambdag.io/gang": "g"}, metadata=size),
        opted_in("p", labels={"scheduling.x-k8s.io/pod-group": "g"}),
        opted_in("p", schedulerName="lambda-g-strict"),
    ):
        assert admitted(cluster, pod) == ("lambda-g-strict", [TOLERATION])

    for pod in (
        in_namespace("default"),
        in_namespace("team", **{OPT_IN: "false"}),
        in_namespace("team", **{OPT_IN: "another-release"}),
        in_namespace("kube-system", **{OPT_IN: "true"}),
        opted_in("p", schedulerName="volcano"),
        opted_in("p", nodeName="pool"),
        opted_in("p", metadata=objects.owned_by("DaemonSet", "agent")),
        opted_in("p", labels=release.read("Deployment")["spec"]["template"]["metadata"]["labels"]),
    ):
        assert admitted(cluster, pod) == (pod["spec"]["schedulerName"], [])

    eventually(lambda: admitted(cluster, GANG_MEMBERS[0])[0] == STRICT)
    cluster.client.create(objects.namespace("not-opted-in"))
    for pod in GANG_MEMBERS:
        for namespace in ("not-opted-in", "kube-system"):
            moved = pod | {"metadata": pod["metadata"] | {"namespace": namespace}}
            assert admitted(cluster, moved) == (STRICT, [])
    for pod in NOT_MADE_STRICT:
        assert admitted(cluster, pod) == (pod["spec"]["schedulerName"], [])

    # Those had to pass the chart's CEL. For a pod that opts in, the webhook decides by itself.
    for name, pods in ((STRICT, GANG_MEMBERS), ("lambda-g", ASKED_FOR_NO_GANG)):
        for pod in pods:
            metadata = dict(pod["metadata"])
            labels = metadata.pop("labels", {}) | {OPT_IN: "true"}
            assert admitted(cluster, opted_in("p", "true", labels, metadata))[0] == name

    own = {"key": "own", "operator": "Exists"}
    cluster.create(opted_in("real", tolerations=[own]))
    assert cluster.wait_for_node("real") == "pool"
    assert own in cluster.pod("real")["spec"]["tolerations"]
    assert replica.metric("lambdag_admissions_total", result="error") == 0


def test_pods_are_left_alone_while_lambdag_is_out_of_step(cluster, proxy):
    def refuse_nodes(request):
        return request.fail(503, "away") if request.path.startswith(NODES) else request.forward()

    proxy.handle_request_with = refuse_nodes
    release = Release(cluster)
    replica = release.launch_replica(server=proxy.url)

    def is_declined():
        assert admitted(cluster, opted_in("p")) == (DEFAULT, [])
        is_up = replica.status("/healthz") == 200
        return is_up and replica.metric("lambdag_admissions_total", result="unhealthy")

    eventually(is_declined)
    assert release.lease() is None
    assert admitted(cluster, GANG_MEMBERS[0]) == (STRICT, [])
    proxy.handle_request_with = lambda request: request.forward()
    release.wait_for_webhook()


def test_where_policies_are_served_gangs_become_strict_with_no_replica():
    api = "admissionregistration.k8s.io/v1beta1"
    flags = "--feature-gates=MutatingAdmissionPolicy=true", f"--runtime-config={api}=true"
    with open_sandbox(*flags) as sandbox:
        cluster = LiveCluster(sandbox)
        found = chart.render(apis=[f"{api}/MutatingAdmissionPolicy"]).values()
        cluster.create(*(each for each in found if each["apiVersion"] == api))
        eventually(
            lambda: (
                (cluster.accepts(GANG_MEMBERS[0]) or GANG_MEMBERS[0])["spec"]["schedulerName"]
                == STRICT
            )
        )
        for pod in GANG_MEMBERS:
            assert admitted(cluster, pod) == (STRICT, [])
        for pod in NOT_MADE_STRICT:
            assert admitted(cluster, pod) == (pod["spec"]["schedulerName"], [])


def test_replicas_share_a_certificate_and_renew_it(cluster):
    release = Release(cluster)
    release.launch_replica(), release.launch_replica()
    release.wait_for_webhook()
    long_ago = datetime.datetime.now(datetime.UTC) - 0.9 * certificates.LIFETIME
    old = certificates.make([LOOPBACK], long_ago)
    first = served(release)
    data = {"tls.crt": encoded(old.certificate), "tls.key": encoded(old.key)}
    cluster.client.request("PATCH", release.path("Secret", "-webhook"), {"data": data})

    def stored():
        return base64.b64decode(release.read("Secret", "-webhook")["data"]["tls.crt"])

    eventually(lambda: {served(release) for _ in range(20)} == {stored()})
    assert stored() not in (first, old.certificate)
    for webhook in release.read("MutatingWebhookConfiguration", "-webhook")["webhooks"]:
        assert base64.b64decode(webhook["clientConfig"]["caBundle"]) == stored() + old.certificate
    release.wait_for_webhook()
    assert (
        sum(len(each.logs("made a certificate for the webhook")) for each in release.replicas) == 2
    )


def test_a_missing_secret_shows_until_it_is_back(cluster):
    release = Release(cluster)
    cluster.client.request("DELETE", release.path("Secret", "-webhook"))
    replica = release.start_replica()
    eventually(lambda: replica.metric("lambdag_webhook_certificate_failing") == 1)
    cluster.client.create(release.objects["Secret", "lambda-g-webhook"])
    release.wait_for_webhook()
    assert replica.metric("lambdag_webhook_certificate_failing") == 0


def test_certificates_that_another_program_issues_are_followed(cluster):
    release = Release(cluster, {"webhook": {"certManager": {"enabled": True}}})
    folder = release.mount("/etc/lambdag/tls")
    folder.mkdir(parents=True)

    def issue():
        pair = certificates.make([LOOPBACK], datetime.datetime.now(datetime.UTC))
        (folder / "tls.key").write_bytes(pair.key)
        (folder / "tls.crt").write_bytes(pair.certificate)
        configuration = release.read("MutatingWebhookConfiguration", "-webhook")
        for webhook in configuration["webhooks"]:
            webhook["clientConfig"]["caBundle"] = encoded(pair.certificate)
        path = release.path("MutatingWebhookConfiguration", "-webhook")
        cluster.client.request("PUT", path, configuration)
        return pair.certificate

    issue()
    release.start_replica()
    release.wait_for_webhook()
    renewed = issue()
    eventually(lambda: served(release) == renewed)
    release.wait_for_webhook()
