"""The leader's reads and writes for a plan, in this process, against the real API server."""

import asyncio
import gzip
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from lambdag.cli.applying.following import Follower
from lambdag.config.config import Config
from lambdag.inputs.plan_file import dump_plan
from lambdag.kube import journal
from lambdag.kube.client.api import open_api
from lambdag.kube.client.credentials import find_target
from lambdag.kube.watch.kinds import read_pod
from lambdag.kube.writes import move_writes
from lambdag.model.errors import BadInput, LambdagError
from lambdag.model.moves.history import NO_HISTORY
from lambdag.model.moves.plan import Clearing, Move, MovePlan
from lambdag.model.moves.progress import MoveProgress, Progress
from lambdag.model.values.taints import MOVE_KEY
from lambdag.operator.moves import stored_plan
from lambdag.operator.moves.history_keeper import HistoryKeeper
from lambdag.operator.moves.offers import FRESH_SECONDS, Offer
from lambdag.operator.moves.plan_keeper import PlanKeeper
from lambdag.operator.status.move_metrics import MoveMetrics
from lambdag.operator.writers.move_evictor import MoveEvictor
from lambdag.operator.writers.turns import Tenants
from lambdag.planner import actions, events
from lambdag.sandbox.client import NODES, PODS, object_path
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.helpers import eventually, lambdag

ADDRESS = journal.Address("default", "in-process")
PATH = f"{ADDRESS.collection}/{ADDRESS.name}"


def plan_of(count):
    def move(number):
        uid, owner_uid = (str(uuid.uuid5(uuid.NAMESPACE_OID, f"{c}{number}")) for c in "ab")
        names = {"pod": f"default/web-{uid[-12:]}", "owner": f"ReplicaSet/web-{number}"}
        return Move(**names, source="a", destination="b", uid=uid, owner_uid=owner_uid, cost=1)

    clearing = Clearing(frees="a", moves=tuple(map(move, range(count))))
    return MovePlan(goal="empty-nodes", clearings=(clearing,))


PLAN = plan_of(1)
TEXT = dump_plan(PLAN)


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def api(cluster, request, run):
    via = (
        {"server": request.getfixturevalue("proxy").url} if "proxy" in request.fixturenames else {}
    )
    kubeconfig = cluster.sandbox.write_kubeconfig(cluster.sandbox.token, **via)
    opening = open_api(find_target(kubeconfig, None))
    yield run(opening.__aenter__())
    run(opening.__aexit__(None, None, None))


class Leader:
    """A `PlanKeeper`, with what it has told the planner and the cluster."""

    def __init__(self, api, run):
        self._api, self._run = api, run
        self.told, self.recorded, self.registry = [], [], CollectorRegistry()
        metrics = MoveMetrics(self.registry)
        self.keeper = PlanKeeper(api, ADDRESS, metrics, self.told.append, self.recorded.append)
        self.offer = Offer(self.read(), time.monotonic())

    def read(self):
        return self._run(journal.read(self._api, ADDRESS))

    def review(self, obstacle=""):
        """As after a watch event. Returns what the planner is told."""
        self.offer.see(self.read(), time.monotonic(), is_listed=False)
        return self._telling(self.keeper.review(self.offer, lambda: asyncio.sleep(0, obstacle)))

    def resume(self):
        return self._telling(self.keeper.resume())

    def write(self, progress, plan=PLAN, is_new=False):
        write = actions.WriteProgress(plan, progress, is_new)
        *before, written = self._telling(self.keeper.write_progress(write))
        assert written == events.ProgressWritten(write)
        return before

    def _telling(self, work):
        self.told.clear()
        self._run(work)
        return self.told.copy()


@pytest.fixture
def leader(cluster, api, run):
    cluster.create(objects.manifest("v1", "ConfigMap", ADDRESS.name, "default"))
    return Leader(api, run)


@pytest.fixture
def offer(api, run):
    def hand_in(plan=PLAN, timeout=30):
        follower = Follower(api, ADDRESS, timeout, lambda _: None)
        run(follower.offer(stored_plan.pack(plan)))
        return follower

    return hand_in


def running(plan_id, state="Waiting", **fields):
    return Progress(id=plan_id, moves=(MoveProgress(state=state),), **fields)


def test_a_plan_goes_to_the_planner_and_its_progress_comes_back(leader, offer, run):
    follower = offer()
    plan_id = follower.plan_id
    assert leader.review() == [events.PlanSubmitted(plan_id, PLAN)]
    assert leader.review() == leader.write(running(plan_id, "Evicted")) == []
    assert leader.registry.get_sample_value("lambdag_moves_in_flight") == 1
    with pytest.raises(LambdagError, match=f"another plan is running: {plan_id}"):
        offer()

    ended = running(plan_id, "Done", phase="Succeeded", ended_at=time.time())
    assert leader.write(ended) == leader.write(ended) == leader.review() == []
    assert run(follower.follow()) == ended
    assert [(each.reason, each.type) for each in leader.recorded] == [
        ("RebalanceSucceeded", "Normal")
    ]
    value = leader.registry.get_sample_value
    assert value("lambdag_moves_total", {"goal": "empty-nodes", "result": "done"}) == 1
    assert value("lambdag_rebalance_plans_total", {"origin": "applied", "result": "succeeded"}) == 1
    assert value("lambdag_moves_in_flight") == value("lambdag_rebalance_plan_running") == 0

    leader.write(replace(ended, ended_at=time.time() - 3601))
    leader.review()
    assert leader.read().stored == {}


def test_an_end_that_could_not_be_written_is_written_later(api, run, leader, offer):
    plan_id = offer().plan_id
    leader.review()
    api.may_write, ended = lambda: False, running(plan_id, phase="Stopped", ended_at=time.time())
    run(leader.keeper.write_progress(actions.WriteProgress(PLAN, ended)))
    assert "Lease" in leader.told[-1].error
    api.may_write = lambda: True
    leader.review()
    assert (leader.read().progress, leader.keeper.running_id) == (ended, "")


def test_the_largest_plan_fits_with_its_progress(leader, offer):
    plan = plan_of(stored_plan.MAX_PODS)
    plan_id = offer(plan).plan_id
    assert leader.review() == [events.PlanSubmitted(plan_id, plan)]
    times = ("evicted_at", "gone_at", "ready_at")
    moves = tuple(
        MoveProgress(
            state="Done",
            replacement=f"default/web-{uuid.uuid4().hex[:12]}",
            replacement_uid=str(uuid.uuid4()),
            **{name: time.time() for name in times},
        )
        for _ in plan.moves
    )
    assert leader.write(progress := Progress(id=plan_id, moves=moves), plan) == []
    assert leader.read().progress == progress
    with pytest.raises(BadInput, match="too large for a ConfigMap: it has 5,001 pods"):
        stored_plan.pack(plan_of(stored_plan.MAX_PODS + 1))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"data": {"plan": "{"}}, "line"),
        ({"data": {"plan": TEXT.replace("/v1", "/v2")}}, "upgrade lambdag"),
        ({"data": {"plan": TEXT.replace("to: b", "to: a")}}, "the node that it is on"),
        ({"data": {"plan": TEXT.replace("to: b", 'to: "\\ud800"')}}, "line"),
        ({"binaryData": {"plan.gz": b"not gzip"}}, "plan.gz"),
        ({"binaryData": {"plan.gz": gzip.compress(b" " * 2**25, 1)}}, "has over"),
    ],
)
def test_the_leader_refuses_a_bad_plan_whatever_wrote_it(cluster, leader, fields, cause):
    cluster.client.request("PATCH", PATH, fields)
    assert leader.review() == []
    progress = leader.read().progress
    assert progress.phase == "Refused"
    assert cause in progress.cause
    assert [(each.type, each.note) for each in leader.recorded] == [
        ("Warning", f"No pod moved: {progress.cause}")
    ]


def test_a_leader_without_the_rights_says_so(leader, offer):
    offer()
    assert leader.review("it lacks a right") == []
    assert (leader.read().progress.phase, leader.read().progress.cause) == (
        "Stopped",
        "it lacks a right",
    )


@pytest.mark.usefixtures("leader")
def test_a_plan_that_a_leader_finds_starts_only_if_it_is_still_offered(cluster, api, run, offer):
    plan_id = offer().plan_id
    late = Leader(api, run)
    assert late.review() == []
    assert late.read().progress is None
    cluster.client.request("PATCH", PATH, {"data": {journal.OFFERED_AT: "again"}})
    assert late.review() == [events.PlanSubmitted(plan_id, PLAN)]

    later = Leader(api, run)
    later.offer = Offer(later.read(), time.monotonic() - FRESH_SECONDS)
    assert later.review() == []
    assert "must not start by surprise" in later.read().progress.cause


def test_a_plan_that_nobody_answers_is_taken_back(leader, offer, run):
    with pytest.raises(LambdagError, match=r"no leader has answered.*taken back"):
        run(offer(timeout=0).follow())
    assert leader.read().stored == {}


def test_a_plan_that_is_taken_back_at_the_last_moment_cannot_begin(leader, offer, run):
    follower = offer()
    leader.review()
    follower.cancel()
    assert run(follower.follow()).cancelled
    assert leader.write(running(follower.plan_id)) == [events.PlanCancelled(follower.plan_id)]
    assert leader.read().stored == {}


def test_another_terminal_cancels_and_waits_for_the_end(cluster, leader, offer):
    admin = f"--kubeconfig={cluster.sandbox.kubeconfig}"
    flags = f"--namespace={ADDRESS.namespace}", f"--scheduler={ADDRESS.scheduler_name}", admin
    plan_id = offer().plan_id
    leader.review()
    leader.write(running(plan_id))
    with ThreadPoolExecutor() as threads:
        cancelling = threads.submit(lambdag, "apply", "--cancel", *flags)
        assert eventually(leader.review) == [events.PlanCancelled(plan_id)]
        assert not cancelling.done()
        leader.write(running(plan_id, phase="Stopped", cancelled=True))
    result = cancelling.result()
    assert (result.returncode, result.stdout) == (0, "Cancelled: 0 of 1 pod moved\n")


@pytest.mark.parametrize("change", ["edit", "delete"])
def test_what_stops_a_running_plan(cluster, leader, offer, change):
    plan_id = offer().plan_id
    leader.review()
    leader.write(running(plan_id))
    if change == "delete":
        cluster.client.delete_now(PATH)
    else:
        cluster.client.request("PATCH", PATH, {"data": {"plan": dump_plan(plan_of(2))}})
    assert leader.review() == [events.PlanCancelled(plan_id)]
    leader.write(running(plan_id, phase="Stopped", cancelled=True))
    assert not leader.keeper.running_id
    if change == "delete":
        cluster.client.create(objects.manifest("v1", "ConfigMap", ADDRESS.name, "default"))


def test_a_successor_resumes_a_plan_unless_it_is_old_or_unreadable(
    cluster, api, run, leader, offer
):
    plan_id = offer().plan_id
    leader.review()
    leader.write(progress := running(plan_id, "Evicting"))
    assert Leader(api, run).resume() == [events.PlanSubmitted(plan_id, PLAN, progress)]

    cluster.client.request("PATCH", PATH, {"data": {"heartbeat": f"{time.time() - 700:.0f}"}})
    (submitted,) = Leader(api, run).resume()
    assert submitted.progress.cause == "no leader has worked on it for 10 minutes"

    for text in ("{", '{"x": ' + "[" * 50_000, json.dumps({"id": plan_id, "moves": []})):
        cluster.client.request("PATCH", PATH, {"data": {"progress": text}})
        successor = Leader(api, run)
        assert successor.resume() == successor.review() == []
        assert "its journal cannot be read" in successor.read().progress.cause


def test_an_automatic_plan_has_the_same_journal_and_gives_way_to_a_person(api, run, leader, offer):
    first = running("auto-1", automatic=True)
    assert leader.write(first, is_new=True) == []
    assert Leader(api, run).resume() == [events.PlanSubmitted("auto-1", PLAN, first)]
    leader.write(replace(first, phase="Succeeded"))
    plan_id = offer().plan_id
    second = running("auto-2", automatic=True)
    assert leader.write(second, is_new=True) == [events.PlanCancelled("auto-2")]
    assert leader.review() == [events.PlanSubmitted(plan_id, PLAN)]


class Evictions:
    """A `MoveEvictor`, and a running pod to try it on."""

    def __init__(self, cluster, api, run):
        self._run, self.recorded, self.is_allowed = run, [], True
        self.guard = SimpleNamespace(
            until_open=lambda: asyncio.sleep(0),
            allows=lambda _: self.is_allowed,
            scheduler=SimpleNamespace(cluster=SimpleNamespace(config=Config())),
        )
        self._evictor = MoveEvictor(api, self.guard, Tenants(), self.recorded.append)
        cluster.create(pod("web", {}, {"labels": {"app": "web"}}, nodeName="n"))
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.pod = read_pod(
            cluster.client.request("PATCH", f"{PODS}/web/status", {"status": status})
        )

    def outcome(self, is_dry_run=False, **fields):
        evict = actions.Evict("plan", replace(self.pod, **fields), is_dry_run, "to make room")
        return self._run(self._evictor.evict(evict)).outcome


@pytest.fixture
def evictions(cluster, api, run):
    return Evictions(cluster, api, run)


def add_budget(cluster, name):
    cluster.create(budget := objects.budget(name, {"app": "web"}, minAvailable=1))

    def allow(count):
        status = {"observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 1 + count}
        path = f"{object_path(budget)}/status"
        cluster.client.request("PATCH", path, {"status": status | {"desiredHealthy": 1}})

    return allow


def test_each_answer_of_the_eviction_api(cluster, api, evictions):
    assert evictions.outcome(uid="of-an-earlier-pod") == evictions.outcome(name="other") == "gone"
    allow = add_budget(cluster, "first")
    allow(0)
    assert evictions.outcome(is_dry_run=True) == evictions.outcome() == "later"
    allow(1)
    assert [evictions.outcome(is_dry_run=True) for _ in range(2)] == ["evicted"] * 2
    evictions.is_allowed = False
    assert evictions.outcome() == "unsent"
    evictions.is_allowed, api.may_write = True, lambda: False
    assert evictions.outcome() == "later"
    assert "deletionTimestamp" not in cluster.pod("web")["metadata"]
    assert evictions.recorded == []

    api.may_write = lambda: True
    assert evictions.outcome() == "evicted"
    assert [(each.reason, each.note) for each in evictions.recorded] == [("Moved", "to make room")]
    assert evictions.outcome(is_dry_run=True) in ("evicted", "gone")


def test_a_pod_under_two_budgets_is_refused(cluster, evictions):
    for name in ("first", "second"):
        add_budget(cluster, name)(1)
    assert evictions.outcome(is_dry_run=True) == "refused"


@pytest.mark.parametrize(
    ("status", "gets_through", "outcome"),
    [
        (403, False, "refused"),
        (409, False, "later"),
        (504, False, "unknown"),
        (504, True, "evicted"),
    ],
)
def test_a_failed_eviction_is_judged_by_the_pod(proxy, evictions, status, gets_through, outcome):
    def handle(request):
        if not request.path.endswith("/eviction"):
            return request.forward()
        if gets_through:
            request.send_upstream().read()
        return request.fail(status, "no")

    proxy.handle_request_with = handle
    assert evictions.outcome() == outcome
    assert len(evictions.recorded) == gets_through


def test_a_taint_that_another_adds_meanwhile_is_kept(cluster, api, run, proxy):
    theirs = [{"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}]
    cluster.create(node("n", {"cpu": 1}))

    def race_once(request):
        if request.command == "PATCH":
            proxy.handle_request_with = type(request).forward
            cluster.client.request("PATCH", f"{NODES}/n", {"spec": {"taints": theirs}})
        request.forward()

    proxy.handle_request_with = race_once
    for value in ("1", "2", None):
        run(move_writes.set_move_taint(api, "n", value))
        ours = [{"key": MOVE_KEY, "value": value, "effect": "NoSchedule"}] if value else []
        assert cluster.client.request("GET", f"{NODES}/n")["spec"]["taints"] == theirs + ours
    run(move_writes.set_move_taint(api, "gone", "1"))


def test_the_history_of_moves_reaches_the_next_leader_unless_it_is_unreadable(cluster, api, run):
    def keeper():
        return HistoryKeeper(api, ADDRESS, told.append, recorded.append)

    told, recorded = [], []
    # So large that it is compressed.
    history = replace(NO_HISTORY, moved_at=tuple(range(20_000)), failed_plans=3)
    write = actions.WriteHistory(history, "they are off")
    run(keeper().write(write))
    assert "is missing" in told.pop().error and not recorded

    cluster.create(objects.manifest("v1", "ConfigMap", ADDRESS.name, "default"))
    run(keeper().write(write))
    run(keeper().read())
    assert told == [events.HistoryWritten(write), events.HistoryRead(history)]
    assert [(each.reason, each.regarding["name"]) for each in recorded] == [
        ("AutomaticMovesOff", ADDRESS.name)
    ]
    for text in ('{"version": 2}', "nonsense"):
        cluster.client.request("PATCH", PATH, {"data": {journal.HISTORY: text}})
        run(keeper().read())
    assert len(told) == 2
