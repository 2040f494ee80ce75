"""The election and the standby, by breaking things."""

import contextlib
import itertools
import json
import signal
import threading
from urllib.parse import parse_qs, urlsplit

from lambdag.kube.watch import kinds
from lambdag.model.gangs.spec import START_KEY
from lambdag.operator.loop import MAX_UNWRITTEN
from lambdag.sandbox.client import PODS
from lambdag.sandbox.manifests import node, pod
from tests.cluster.live_cluster import EVENTS
from tests.cluster.release import ORDERLY, QUICK, Release, opted_in, pool_node, pool_pod
from tests.helpers import POOL, eventually
from tests.networks import gang, gang_controller

ROOMY = {"cpu": 64, "pods": 5000}
NO_WEBHOOK = {"webhook": {"enabled": False}}
HANGS_ON_A_POD = """
import threading
from lambdag.cli.app import main
from lambdag.planner import events
from lambdag.planner.scheduler import Scheduler

def handle(self, event, now, handle=Scheduler.handle):
    seen = [event.pod] if isinstance(event, events.PendingPodSeen) else []
    listed = event.pods if isinstance(event, events.PendingPodsListed) else []
    if any(pod.name == "poison" for pod in (*seen, *listed)):
        threading.Event().wait()
    return handle(self, event, now)

Scheduler.handle = handle
main()
"""


@contextlib.contextmanager
def arrivals(cluster):
    """So that two schedulers that ran at once would both have pods to bind."""
    stop = threading.Event()

    def create():
        for number in itertools.count():
            if stop.wait(0.1):
                return
            cluster.create(pool_pod(f"load-{number}", {"cpu": "10m"}))

    thread = threading.Thread(target=create)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def wait_for_terms(audit_log, count):
    eventually(lambda: len(terms := audit_log.terms()) >= count and len(terms[-1]) > 10)


def accounts_by_term(audit_log):
    terms = audit_log.terms()
    for earlier, later in itertools.pairwise(terms):
        assert max(each.ended for each in earlier) < later[0].begun
    return [term[0].account for term in terms]


def test_the_standby_covers_for_lambdag_and_hands_back(cluster, audit_log):
    cluster.create(pool_node("pool", ROOMY), node("shared", {"cpu": 512}))
    release = Release(cluster, ORDERLY | {"config": {"pool": "exclusive"}})
    replicas = [release.launch_replica(), release.launch_replica()]
    release.wait_for_leader()
    standby = release.start_standby()
    cluster.sandbox.start_kube_scheduler()
    release.wait_for_webhook()
    with arrivals(cluster):
        wait_for_terms(audit_log, 1)
        for replica in replicas:
            replica.program.kill()
        assert release.lease()["spec"]["leaseDurationSeconds"] == ORDERLY["leaseSeconds"]
        cluster.create(
            pool_pod("waiting", {"cpu": 1}),
            pool_pod("strict", {"cpu": 1}, schedulerName="lambda-g-strict"),
            pool_pod("too-large-for-the-pool", {"cpu": 100}),
            opted_in("new"),
        )
        assert cluster.wait_for_node("new") == "shared"
        assert cluster.pod("new")["spec"]["schedulerName"] == "default-scheduler"
        assert cluster.wait_for_node("waiting") == "pool"
        cluster.wait_for_refusal("too-large-for-the-pool")
        wait_for_terms(audit_log, 2)
        assert cluster.pod("strict")["status"].get("conditions") is None

        release.start_replica()
        assert cluster.wait_for_node("strict") == "pool"
        wait_for_terms(audit_log, 3)
    assert eventually(standby.process.poll) == 1  # Its kubelet would start it again.
    assert accounts_by_term(audit_log) == ["lambda-g", "lambda-g-standby", "lambda-g"]
    assert [name for name, host in cluster.placements().items() if host != "pool"] == ["new"]
    assert cluster.overcommitments() == []


def test_gangs_that_the_standby_split_are_completed_or_released(cluster):
    def members(name):
        return cluster.client.items(PODS, labelSelector=f"lambdag.io/gang={name}")

    def bound(name):
        return {each["metadata"]["uid"] for each in members(name) if "nodeName" in each["spec"]}

    def reasons():
        return {each["reason"] for each in cluster.client.items(EVENTS)}

    # Each gang has a node of its own, with room for two.
    names = "job", "completed", "bare", "ran"
    cluster.create(*(node(name, {"cpu": 2}, {"for": name}) for name in names))
    on = {name: {"requests": {"cpu": 1}, "nodeSelector": {"for": name}} for name in names}
    release = Release(cluster, QUICK | {"config": {"gangs": {"releaseAfterSeconds": 1}}})
    cluster.sandbox.start_controller_manager()
    standby = release.start_standby()
    cluster.create(
        gang_controller("Job", "job", 3, **on["job"]),
        gang_controller("ReplicaSet", "completed", 3, **on["completed"]),
        gang_controller("ReplicaSet", "ran", 3, size=2, **on["ran"]),
        *gang("bare", 3, **on["bare"]),
    )
    eventually(lambda: all((len(bound(name)), len(members(name))) == (2, 3) for name in names))
    before = {name: bound(name) for name in names}
    standby.kill()
    cluster.create(node("more", {"cpu": 2}, {"for": "completed"}))
    replica = release.start_replica()

    eventually(lambda: not bound("job") and {"GangReleased", "GangNotReleased"} <= reasons())
    eventually(lambda: bound("completed") > before["completed"])
    assert (bound("bare"), bound("ran")) == (before["bare"], before["ran"])
    marked = [each for each in members("ran") if START_KEY in each["metadata"]["annotations"]]
    assert {each["metadata"]["uid"] for each in marked} == before["ran"]
    assert not replica.logs("cannot mark a gang as started")

    release.wait_for_webhook()
    cluster.create(gang_controller("Job", "later", 1))
    assert eventually(lambda: members("later"))[0]["spec"]["schedulerName"] == "lambda-g-strict"


def test_replicas_succeed_each_other_and_the_standby_binds_nothing(cluster, audit_log):
    cluster.create(pool_node("pool", ROOMY))
    release = Release(cluster, ORDERLY | NO_WEBHOOK)
    first = release.start_replica()
    release.wait_for_leader()
    second = release.start_replica()
    standby = release.start_standby()
    with arrivals(cluster):
        wait_for_terms(audit_log, 1)
        assert not second.leads()
        first.program.kill()
        wait_for_terms(audit_log, 2)

        third = release.start_replica()
        assert second.stop() == 0
        wait_for_terms(audit_log, 3)
    assert second.logs("released the Lease")
    assert third.leads()
    standby.require_running()
    assert accounts_by_term(audit_log) == ["lambda-g"] * 3
    assert {each.account for each in audit_log.writes() if each.code < 300} == {"lambda-g"}
    assert cluster.overcommitments() == []


def test_a_leader_that_was_paused_binds_nothing_on_what_it_knew(cluster, proxy):
    held = []
    proxy.handle_request_with = lambda request: (
        held.append(request) or request.rfile.read() if request.is_binding else request.forward()
    )
    cluster.create(node("n", {"cpu": 1}))
    release = Release(cluster, QUICK | NO_WEBHOOK)
    paused = release.start_replica(server=proxy.url)
    release.wait_for_leader()
    successor = release.start_replica()
    cluster.create(pod("late", {"cpu": 1}))
    eventually(lambda: held)
    paused.program.process.send_signal(signal.SIGSTOP)
    proxy.handle_request_with = lambda request: request.forward()
    cluster.create(release.objects["PriorityClass", "lambda-g"] | {"metadata": {"name": "high"}})
    cluster.create(pod("urgent", {"cpu": 1}, priorityClassName="high"))
    assert cluster.wait_for_node("urgent") == "n"
    cluster.wait_for_refusal("late", "Insufficient cpu")
    assert held[0].send_upstream().status == 409

    paused.program.process.send_signal(signal.SIGCONT)
    eventually(lambda: any(each["level"] == "warning" for each in paused.logs("following")))
    eventually(lambda: paused.metric("lambdag_bookings") == 0)
    assert not paused.wait_until_ready().leads()
    assert cluster.placements() == {"urgent": "n"}

    assert successor.stop() == 0
    cluster.create(node("more", {"cpu": 1}))
    assert cluster.wait_for_node("late") == "more"


def test_a_pod_that_hangs_each_replica_in_turn_goes_to_the_standby(cluster):
    cluster.create(
        node("shared", {"cpu": 1}), node("foreign", {"cpu": 64}, {POOL: "another-scheduler"})
    )
    release = Release(cluster, ORDERLY | NO_WEBHOOK)
    first = release.start_replica(entry=("-c", HANGS_ON_A_POD))
    release.wait_for_leader()
    second = release.start_replica(entry=("-c", HANGS_ON_A_POD))
    release.start_standby()
    cluster.create(pod("poison", {"cpu": 1}))
    eventually(lambda: second.logs("leading"))
    assert first.status("/healthz", seconds=1) is None
    first.program.kill()  # As its liveness probe would.
    restarted = release.start_replica(entry=("-c", HANGS_ON_A_POD))
    assert cluster.wait_for_node("poison") == "shared"
    assert not restarted.logs("leading")
    for replica in (first, second):
        assert replica.logs("giving up the Lease: the scheduling loop is stuck")


def test_a_leader_whose_writes_all_hang_gives_way(cluster, proxy):
    proxy.handle_request_with = lambda request: (
        request.rfile.read() if request.is_binding else request.forward()
    )
    cluster.create(node("n", ROOMY))
    cluster.client.create_all(pod(f"p{n}", {"cpu": "10m"}) for n in range(MAX_UNWRITTEN))
    release = Release(cluster, QUICK | NO_WEBHOOK)
    stuck = release.start_replica(server=proxy.url)
    release.wait_for_leader()
    release.start_replica()
    eventually(lambda: stuck.status("/healthz") == 503)
    eventually(lambda: len(cluster.placements()) == MAX_UNWRITTEN)


def test_a_replica_binds_nothing_on_its_first_list_which_may_be_stale(cluster, proxy):
    stale_lists = []

    def hide_pods_from_the_cache(request):
        if request.path.startswith("/api/v1/pods?") and "NotOlderThan" in request.path:
            stale_lists.append(request.path)
            return request.forward(lambda _: json.dumps(no_pods).encode())
        return request.forward()

    proxy.handle_request_with = hide_pods_from_the_cache
    cluster.create(node("n", {"cpu": 2}), pod("running", {"cpu": 1}, nodeName="n"))
    no_pods = {"metadata": {"resourceVersion": cluster.client.version(PODS)}, "items": []}
    cluster.create(pod("large", {"cpu": 2}), pod("small", {"cpu": 1}))
    Release(cluster, QUICK | NO_WEBHOOK).start_replica(server=proxy.url)
    assert cluster.wait_for_node("small") == "n"
    assert cluster.placements() == {"running": "n", "small": "n"}
    assert len(stale_lists) == 2  # Of the unfinished pods, and of those that succeeded.


def test_a_leader_that_cannot_watch_waiting_pods_gives_way(cluster, proxy):
    def refuse_them(request):
        selectors = parse_qs(urlsplit(request.path).query).get("fieldSelector")
        is_for_them = selectors == [kinds.PENDING_PODS.field_selector]
        return request.fail(429, "too many requests") if is_for_them else request.forward()

    proxy.handle_request_with = refuse_them
    cluster.create(node("n", {"cpu": 2}), pod("early", {"cpu": 1}))
    release = Release(cluster, QUICK | NO_WEBHOOK)
    blind = release.start_replica(server=proxy.url)
    assert cluster.wait_for_node("early") == "n"  # Its informer has shown it that one.
    cluster.create(pod("p", {"cpu": 1}))
    release.start_replica()
    assert cluster.wait_for_node("p") == "n"
    assert blind.status("/healthz") == 503
