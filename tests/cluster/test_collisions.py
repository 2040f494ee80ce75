"""lambdag and the real kube-scheduler want the same room, while a proxy delays their Bindings."""

import threading
from collections import defaultdict

from lambdag.sandbox.manifests import node, pod
from tests.cluster.live_cluster import HOLD_NAMESPACE
from tests.helpers import eventually

STAND_INS = f"/api/v1/namespaces/{HOLD_NAMESPACE}/pods"


def theirs(name):
    return pod(name, {"cpu": 3}, schedulerName="default-scheduler")


def test_neither_scheduler_fills_the_room_of_a_binding_in_flight(cluster, proxy):
    sent, may_land = set(), defaultdict(threading.Event)

    def delay_bindings(request):
        if "Authorization" not in request.headers:  # kube-scheduler sends no token without TLS.
            request.headers["Authorization"] = f"Bearer {cluster.sandbox.token}"
        if request.is_binding:
            name = request.path.split("/")[-2]
            sent.add(name)
            may_land[name].wait(60)
        request.forward()

    proxy.handle_request_with = delay_bindings
    kubeconfig = cluster.sandbox.write_kubeconfig(cluster.sandbox.token, server=proxy.url)
    json_only = dict.fromkeys(["contentType", "acceptContentTypes"], "application/json")
    cluster.create(node("n", {"cpu": 4}))
    cluster.start(server=proxy.url)
    cluster.sandbox.start_kube_scheduler(
        {"clientConnection": {"kubeconfig": str(kubeconfig), **json_only}}
    )

    # Theirs is in flight, so ours waits, and then finds the room taken.
    cluster.create(theirs("before"))
    eventually(lambda: "before" in sent)
    cluster.create(pod("ours", {"cpu": 2}))
    eventually(lambda: cluster.metric("lambdag_collision_waits") or "ours" in sent)
    may_land["before"].set()
    cluster.wait_for_refusal("ours", "Insufficient cpu")
    assert "ours" not in sent

    # Ours is in flight, and its stand-in keeps out a pod that it could not have seen.
    cluster.create(node("new", {"cpu": 4}))
    eventually(lambda: "ours" in sent)
    cluster.create(theirs("after"))
    cluster.wait_for_refusal("after", "Insufficient cpu")
    may_land["ours"].set()
    eventually(lambda: cluster.metric("lambdag_collision_wait_seconds_count") == 1)
    eventually(lambda: not cluster.client.items(STAND_INS))
    assert cluster.placements() == {"before": "n", "ours": "new"}
