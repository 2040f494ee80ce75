"""The operator against the real API server, when requests and watches go wrong."""

import itertools
import json
import threading
from urllib.parse import unquote

import pytest

from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY
from lambdag.operator.loop import MAX_UNWRITTEN
from lambdag.operator.writers.binder import CONCURRENT_REQUESTS
from lambdag.sandbox.client import NODES, PODS, RequestFailed
from lambdag.sandbox.manifests import node, pod
from lambdag.sandbox.processes import free_ports
from tests.cluster.proxy import EXPIRED
from tests.helpers import error_line, eventually, lambdag

BROKEN = b'{"type":"ERROR","object":{"kind":"Status","code":500,"message":"broken"}}\n'


def on_bindings(proxy, *faults):
    """The first bindings meet these faults, one each."""
    remaining = list(faults)
    proxy.handle_request_with = lambda request: (
        remaining.pop(0)(request) if request.is_binding and remaining else request.forward()
    )
    return remaining


def start_with_room_for_one(cluster, proxy):
    cluster.create(node("n", {"cpu": 1}), pod("first", {"cpu": 1}), pod("second", {"cpu": 1}))
    cluster.start(server=proxy.url)


def test_a_binding_whose_reply_is_lost_keeps_its_room(cluster, proxy):
    on_bindings(proxy, lambda request: request.send_upstream().read())
    start_with_room_for_one(cluster, proxy)
    assert [event["reason"] for event in eventually(lambda: cluster.events("first"))] == [
        "Scheduled"
    ]
    cluster.wait_for_refusal("second", "Insufficient cpu")
    assert cluster.placements() == {"first": "n"}


def test_a_binding_that_arrives_after_we_gave_up_cannot_land(cluster, proxy):
    delayed = []

    def time_out(request):
        if request.is_binding and b'"first"' in request.body:
            delayed.append(request)
            request.fail(504, "the request timed out")
        else:
            request.forward()

    proxy.handle_request_with = time_out
    start_with_room_for_one(cluster, proxy)
    assert cluster.wait_for_node("second") == "n"
    assert {request.send_upstream().status for request in delayed} == {409}
    assert cluster.placements() == {"second": "n"}


def test_a_denied_binding_is_reported_and_retried(cluster, proxy):
    on_bindings(proxy, lambda request: request.fail(403, "a policy says no"))
    cluster.create(node("n", {"cpu": 1}), pod("p", {"cpu": 1}))
    cluster.start(server=proxy.url)
    assert cluster.wait_for_node("p") == "n"
    assert "Binding rejected: a policy says no" in [event["note"] for event in cluster.events("p")]
    assert cluster.metric("scheduler_schedule_attempts_total", result="error") == 1


def test_pods_whose_outcome_cannot_be_learned_hold_up_no_others(cluster, proxy):
    proxy.handle_request_with = lambda request: (
        request.fail(500, "broken") if "/pods/stuck" in request.path else request.forward()
    )
    cluster.create(node("n", {"pods": 1000}))
    cluster.client.create_all(pod(f"stuck{i}", {}) for i in range(MAX_UNWRITTEN))
    cluster.start(server=proxy.url)
    cluster.create(pod("p", {}))
    assert cluster.wait_for_node("p") == "n"


def test_a_large_gang_whose_bindings_wait_holds_up_no_other_pod(cluster, proxy):
    held, release = [], threading.Event()

    def hold_the_gang(request):
        if request.is_binding and "/pods/member" in request.path:
            held.append(request)
            release.wait()
        request.forward()

    proxy.handle_request_with = hold_the_gang
    size = MAX_UNWRITTEN // 2 + 1  # No whole batch has room beside it.
    metadata = {"labels": {GANG_KEY: "large"}, "annotations": {SIZE_KEY: str(size)}}
    cluster.create(node("n", {"pods": 1000}))
    cluster.client.create_all(pod(f"member{i}", {}, metadata) for i in range(size))
    cluster.start(server=proxy.url)
    try:
        eventually(lambda: len(held) == CONCURRENT_REQUESTS)
        cluster.create(pod("p", {}))
        assert cluster.wait_for_node("p") == "n"
        assert len(held) == CONCURRENT_REQUESTS
    finally:
        release.set()


def test_a_webhook_that_is_down_ties_up_no_room(cluster):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["pods/*"]}
    webhook = {
        "name": "down.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{free_ports(1)[0]}"},
        "rules": [rule],
        "matchConditions": [{"name": "first", "expression": "request.name == 'first'"}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    cluster.create(node("n", {"cpu": 1}), pod("first", {"cpu": 1}), pod("second", {"cpu": 1}))
    cluster.create(
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "down"},
            "webhooks": [webhook],
        }
    )

    def webhook_is_in_force():
        try:
            cluster.client.request("PATCH", f"{PODS}/first/status?dryRun=All", {})
        except RequestFailed:
            return True
        return False

    eventually(webhook_is_in_force)
    cluster.start()
    assert cluster.wait_for_node("second") == "n"
    assert any("failed calling webhook" in event["note"] for event in cluster.events("first"))


def test_a_throttled_binding_is_sent_again(cluster, proxy):
    remaining = on_bindings(proxy, lambda request: request.fail(429, "slow down", Retry_After="1"))
    start_with_room_for_one(cluster, proxy)
    assert (cluster.wait_for_node("first"), remaining) == ("n", [])
    assert cluster.metric("scheduler_schedule_attempts_total", result="error") == 0


def test_a_pod_replaced_under_its_name_is_not_bound_by_the_old_plan(cluster, proxy):
    def replace(request):
        cluster.client.delete_now(f"{PODS}/first")
        cluster.create(pod("first", {"cpu": 2}))
        request.forward()

    on_bindings(proxy, replace)
    start_with_room_for_one(cluster, proxy)
    assert cluster.wait_for_node("second") == "n"
    cluster.wait_for_refusal("first", "Insufficient cpu")


def test_a_pod_edited_during_its_binding_is_planned_again(cluster, proxy):
    def edit(request):
        cluster.client.request("PATCH", f"{PODS}/first", {"metadata": {"labels": {"a": "b"}}})
        request.forward()

    on_bindings(proxy, edit)
    start_with_room_for_one(cluster, proxy)
    assert cluster.wait_for_node("first") == "n"
    assert cluster.metric("scheduler_schedule_attempts_total", result="error") == 0


def test_bindings_not_yet_written_are_withdrawn_from_a_cordoned_node(cluster, proxy):
    held, release = [], threading.Event()

    def hold(request):
        if request.is_binding:
            held.append(request)
            release.wait()
        request.forward()

    proxy.handle_request_with = hold
    cluster.create(node("n", {"cpu": 100}))
    cluster.client.create_all(pod(f"p{i}", {"cpu": 1}) for i in range(CONCURRENT_REQUESTS + 10))
    cluster.start(server=proxy.url)
    eventually(lambda: len(held) == CONCURRENT_REQUESTS)
    cluster.client.request("PATCH", f"{NODES}/n", {"spec": {"unschedulable": True}})
    for number in itertools.count():
        cluster.create(pod(f"witness{number}", {"cpu": 500}))
        if "were unschedulable" in cluster.wait_for_refusal(f"witness{number}")["message"]:
            break
    release.set()
    cluster.wait_until_all_decided()
    assert len(cluster.placements()) == CONCURRENT_REQUESTS


def test_a_deletion_missed_by_an_expired_watch_is_found(cluster, proxy):
    proxy.handle_request_with = lambda request: request.forward(
        lambda line: EXPIRED if line.startswith(b'{"type":"DELETED"') and b'"hog"' in line else line
    )
    cluster.create(pod("hog", {"cpu": 1}, nodeName="n"))
    start_with_room_for_one(cluster, proxy)
    cluster.wait_for_refusal("first")
    cluster.client.delete_now(f"{PODS}/hog")
    assert cluster.wait_for_node("first") == "n"
    assert "too old" in [entry.get("error") for entry in cluster.logs()]


def test_a_pod_whose_whole_life_the_watch_missed_frees_its_room(cluster, proxy):
    def hide_first(request):
        is_informer = "watch=true" in request.path and "status.phase" in request.path
        request.forward(lambda line: b"" if is_informer and b'"first"' in line else line)

    proxy.handle_request_with = hide_first
    start_with_room_for_one(cluster, proxy)
    assert cluster.wait_for_node("first") == "n"
    cluster.client.delete_now(f"{PODS}/first")
    assert cluster.wait_for_node("second") == "n"


def test_the_queue_starts_from_the_informer_with_all_that_changed_since_its_list(cluster, proxy):
    paths, is_watched, has_seen_all = [], threading.Event(), threading.Event()

    def change_pods_while_nodes_are_listed(request):
        paths.append(request.path)
        if request.path.startswith(f"{NODES}?") and not has_seen_all.is_set():
            is_watched.wait()
            cluster.client.delete_now(f"{PODS}/gone")
            cluster.client.request("POST", f"{PODS}/taken/binding", binding)
            cluster.create(pod("late", {}))
            has_seen_all.wait()
        if "watch=true" in request.path and "Failed" in request.path:
            is_watched.set()
        request.forward(note_last_change)

    def note_last_change(line):
        if b'"late"' in line:
            has_seen_all.set()
        return line

    binding = {"metadata": {"name": "taken"}, "target": {"name": "n"}}
    proxy.handle_request_with = change_pods_while_nodes_are_listed
    cluster.create(node("n", {"cpu": 1}), *(pod(name, {}) for name in ("early", "gone", "taken")))
    cluster.start(server=proxy.url)
    cluster.create(pod("watched", {}))
    eventually(lambda: len(cluster.placements()) == 4)
    bound = sorted(path.split("/")[-2] for path in paths if path.endswith("/binding"))
    assert bound == ["early", "late", "watched"]
    of_pending_pods = [path for path in paths if "spec.schedulerName!" in unquote(path)]
    assert of_pending_pods
    assert all("watch=true" in path for path in of_pending_pods)


def test_kopf_is_restarted_when_it_exits(cluster, proxy):
    watched = threading.Event()

    def break_kopfs_first_watch(request):
        if (
            "watch=true" in request.path
            and "schedulerName" in request.path
            and not watched.is_set()
        ):
            watched.set()
            request.forward(lambda _: BROKEN)
        else:
            request.forward()

    proxy.handle_request_with = break_kopfs_first_watch
    cluster.create(node("n", {"cpu": 4}))
    cluster.start(server=proxy.url)
    eventually(watched.is_set)
    cluster.create(pod("trigger", {"cpu": 1}))
    eventually(lambda: "trigger" in cluster.placements())
    assert "kopf stopped; will restart it" in [entry["event"] for entry in cluster.logs()]


def test_an_expired_watch_of_waiting_pods_loses_no_pod_and_keeps_no_ghost(cluster, proxy):
    expires = threading.Event()

    def miss_things(request):
        is_kopf = "watch=true" in request.path and "schedulerName" in request.path

        def edit(line):
            # Even with no grace period, the pod is marked as terminating before it goes.
            is_going = line.startswith(b'{"type":"DELETED"') or b'"deletionTimestamp"' in line
            if is_going and b'"ghost"' in line:
                return b""
            if is_kopf and b'"missed"' in line and not expires.is_set():
                expires.set()
                return EXPIRED
            return line

        request.forward(edit)

    proxy.handle_request_with = miss_things
    cluster.create(node("n", {"cpu": 1}), pod("ghost", {"cpu": 2}))
    cluster.start(server=proxy.url)
    cluster.wait_for_refusal("ghost")
    cluster.client.delete_now(f"{PODS}/ghost")
    assert cluster.metric("scheduler_pending_pods", queue="unschedulable") == 1
    cluster.create(pod("missed", {"cpu": 1}))
    eventually(lambda: "missed" in cluster.placements())
    assert expires.is_set()
    assert cluster.metric("scheduler_pending_pods", queue="unschedulable") == 0


def test_a_pod_that_the_watch_missed_in_silence_is_found_by_the_periodic_list(cluster, proxy):
    proxy.handle_request_with = lambda request: request.forward(
        lambda line: b"" if "watch=true" in request.path and b'"missed"' in line else line
    )
    cluster.create(node("n", {"cpu": 1}))
    cluster.start(server=proxy.url, list_every=1)
    cluster.create(pod("missed", {"cpu": 1}))
    assert cluster.wait_for_node("missed") == "n"


def test_malformed_objects_stop_nothing(cluster, proxy):
    proxy.handle_request_with = lambda request: request.forward(
        lambda line: line.replace(b'"777m"', b'"garbage"')
    )
    cluster.create(node("bad-node", {"cpu": "777m"}), node("a", {"cpu": 4}), node("b", {"cpu": 4}))
    cluster.create(pod("bad-running", {"cpu": "777m"}, nodeName="a"))
    cluster.start(server=proxy.url)
    cluster.create(pod("bad-waiting", {"cpu": "777m"}), pod("good", {}))
    assert cluster.wait_for_node("good") == "b"
    cluster.wait_for_refusal("bad-waiting", "spec.containers[0].resources.requests.cpu")


def test_an_api_server_restart_is_survived(cluster):
    cluster.create(node("n", {"cpu": 4}))
    cluster.start()
    cluster.sandbox.api_server.kill()
    try:
        eventually(lambda: cluster.probe("/readyz").status == 503)
        # Stay away until kopf has spent its retries too.
        eventually(lambda: "escalating" in cluster.operator.log.read_text())
        assert cluster.probe("/healthz").status == 200
    finally:
        cluster.sandbox.start_api_server()
    cluster.create(pod("p", {"cpu": 1}))
    assert cluster.wait_for_node("p") == "n"
    assert "Traceback" not in cluster.operator.log.read_text()


def test_a_rotated_token_is_picked_up(cluster, proxy):
    old, new = cluster.token(), cluster.token()
    kubeconfig = cluster.sandbox.write_kubeconfig(old, server=proxy.url)
    cluster.create(node("n", {"cpu": 4}))
    cluster.start(kubeconfig=kubeconfig)
    kubeconfig.write_text(kubeconfig.read_text().replace(old, new))
    proxy.handle_request_with = lambda request: (
        request.fail(401, "") if old in request.headers["Authorization"] else request.forward()
    )
    cluster.create(pod("p", {"cpu": 1}))
    assert cluster.wait_for_node("p") == "n"


@pytest.mark.parametrize(("command", "cause"), [("run", "pods/binding"), ("simulate", "nodes")])
def test_a_missing_right_is_one_line(cluster, command, cause):
    metadata = {"name": "nobody", "namespace": "kube-system"}
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    kubeconfig = cluster.sandbox.write_kubeconfig(cluster.token("nobody"))
    line = error_line(lambdag(command, "--kubeconfig", kubeconfig), 1)
    assert "forbidden" in line
    assert cause in line


def test_bad_credentials_and_a_busy_port_are_one_line(cluster):
    sandbox = cluster.sandbox
    wrong = sandbox.write_kubeconfig("wrong")
    assert "rejected our credentials" in error_line(lambdag("run", "--kubeconfig", wrong), 1)
    busy = ["--listen", f"127.0.0.1:{sandbox.port}", "--kubeconfig", sandbox.kubeconfig]
    assert "cannot listen on" in error_line(lambdag("run", *busy), 1)


def test_the_certificate_is_checked_against_the_tls_server_name(cluster):
    def simulate(name):
        path = cluster.sandbox.write_kubeconfig(cluster.token(), **{"tls-server-name": name})
        return lambdag("simulate", "-o", "json", "--kubeconfig", path)

    assert json.loads(simulate("kubernetes").stdout)["placements"] == {}
    assert "certificate" in error_line(simulate("another-name"), 1)


def test_impersonation_in_the_kubeconfig_is_honoured(cluster):
    path = cluster.sandbox.write_kubeconfig(cluster.sandbox.token)
    kubeconfig = json.loads(path.read_text())
    kubeconfig["users"][0]["user"]["as"] = "nobody"
    path.write_text(json.dumps(kubeconfig))
    assert 'User "nobody" cannot list' in error_line(lambdag("simulate", "--kubeconfig", path), 1)
