"""The planner among small models of the API server, the controllers and the kubelet."""

import itertools
from collections import Counter

import msgspec
from msgspec.structs import replace

from lambdag.config.config import Config
from lambdag.config.rebalance_settings import RebalanceSettings
from lambdag.model import catalog
from lambdag.model.api.wire import Taint
from lambdag.model.moves.history import NO_HISTORY, MoveHistory
from lambdag.model.moves.plan import Clearing, MovePlan, PlannedPlacement
from lambdag.model.moves.progress import Progress
from lambdag.model.pods.pod import KUBE_SCHEDULER
from lambdag.model.values import times
from lambdag.model.values.taints import MOVE_KEY
from lambdag.offline.api_server import reserving
from lambdag.planner import actions, events, queries
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.scheduler import Scheduler
from tests import objects
from tests.unit import invariants
from tests.unit.harness import all_holds, node, pod, seen

EPOCH = 1_800_000_000
MOVABLE = {"lambdag.io/movable": "true"}
TICK = 0.25
OURS = Config().scheduler_name


def nodes(**cpus):
    return [node(name, {"cpu": count, "memory": "64Gi"}) for name, count in cpus.items()]


def ours(name, cpus, metadata=None, **spec):
    return pod(name, {"cpu": cpus}, metadata, **{"schedulerName": OURS} | spec)


def replica(name, cpus, node_name, kind="ReplicaSet", labels=None, annotations=None, **spec):
    """Its workload is named by what comes before the dash."""
    owner = name.partition("-")[0]
    metadata = objects.owned_by(kind, owner, owner) | {
        "labels": {"app": owner, **(labels or {})},
        "annotations": MOVABLE | (annotations or {}),
    }
    return ours(name, cpus, metadata, nodeName=node_name, **spec)


class Killed(Exception):
    pass


class World:
    """Pods and nodes outlive a planner. Every write is checked for what must never happen."""

    grace_seconds = 2.0
    start_seconds = 1.0

    def __init__(self, all_nodes, *pods, manifests=(), config=None, **settings):
        self.config = Config(rebalance=RebalanceSettings(**settings), **config or {})
        self.nodes = {each.name: each for each in all_nodes}
        self.pods = {each.uid: each for each in pods}
        self.objects = {(each.kind, each.key): each for each in map(seen, manifests)}
        self.plans, self.journals = {}, {}
        self.history, self.warnings = NO_HISTORY, []
        self.now = 100.0
        self.evicted, self.messages, self.marks = [], [], []
        self.replaced_by = {}  # Uids.
        self.answers = {}  # By uid: the outcomes of its next evictions, if not "evicted".
        self.dry_answers = {}
        self.make = lambda made: made  # What admission does to a new pod. None for no pod.
        self.drops = lambda action: False
        self.writes_left = None  # Until the planner is killed.
        self._numbers = itertools.count(100)
        self._timers = []
        self.restart()
        self.run(TICK)

    def restart(self):
        self.scheduler = Scheduler(self.config)
        self.cluster = self.scheduler.cluster
        self.send(events.NodesListed(list(self.nodes.values())))
        for event in list(self.objects.values()):
            self.send(event)
        unbound = [each for each in self.pods.values() if not each.node_name]
        self.send(events.BoundPodsListed([p for p in self.pods.values() if p.node_name], self.now))
        self.send(events.UnboundPodsListed(unbound))
        mine = [each for each in unbound if each.scheduler_name == OURS]
        self.send(events.PendingPodsListed(mine, self.now))
        self.send(events.HistoryRead(self.history))
        for plan_id, plan in list(self.plans.items())[-1:]:  # The journal has only the latest.
            self.send(events.PlanSubmitted(plan_id, plan, self.journals.get(plan_id)))
        self.send(events.MovesAllowed(EPOCH + self.now, "here", webhook_is_serving=True))

    def send(self, event):
        if type(event) is events.ObjectSeen:
            self.objects[event.kind, event.key] = event
        for action in self.scheduler.handle(event, self.now):
            if not self.drops(action):
                self._carry_out(action)

    def run(self, seconds, tick=TICK):
        end = self.now + seconds
        while self.now < end:
            self.now += tick
            due = [each for each in self._timers if each[0] <= self.now]
            self._timers = [each for each in self._timers if each[0] > self.now]
            for _, happen, uid in due:
                happen(uid)
            self.cycle()
        return self

    def cycle(self):
        for _ in range(200):
            if self.scheduler.next_plan() > self.now:
                return
            try:
                self.send(events.Plan(100))
            except Killed:
                self.restart()
            invariants.check(self.scheduler)
        raise AssertionError("the planner never comes to rest")

    def run_until(self, is_over, seconds=120, each_tick=lambda: None):
        end = self.now + seconds
        while not is_over():
            assert self.now < end, self.journals
            each_tick()
            self.run(TICK)
        return self

    def finish(self, plan_id="p", **options):
        """Runs the plan to its end, and checks that it has left nothing behind."""
        self.run_until(lambda: self.journals.get(plan_id, Progress(id="")).has_ended, **options)
        self.run(TICK)
        assert not [hold for hold in all_holds(self.scheduler) if "~" in str(hold.beneficiary)]
        assert not queries.queue_size(self.scheduler, "steered")
        return self.journals[plan_id]

    def clearing(self, *moves, frees="", **placements):
        """Each move is a pod's name and its destination. A list of them is a whole gang's."""
        describe, made = Protections(self.cluster, EPOCH + self.now).describe, []
        for each in moves:
            for name, destination in each if type(each) is list else [each]:
                victim = self.cluster.placements[name].pod
                move = describe(victim, victim.node_name, destination)
                made.append(replace(move, gang=str(victim.gang)) if type(each) is list else move)
        places = (PlannedPlacement(f"default/{n}", at, n) for n, at in placements.items())
        return Clearing(placements=tuple(places), frees=frees, moves=tuple(made))

    def submit(self, *clearings, plan_id="p", **fields):
        fields = {"goal": "pending", "created_at": times.timestamp(EPOCH + self.now)} | fields
        self.plans[plan_id] = MovePlan(clearings=clearings, **fields)
        self.send(events.PlanSubmitted(plan_id, self.plans[plan_id]))
        return self

    def put(self, changed, **changes):
        changed = replace(changed, version=str(next(self._numbers)), **changes)
        self.pods[changed.uid] = changed
        if changed.node_name:
            self.send(events.BoundPodSeen(changed))
            return
        self.send(events.UnboundPodSeen(changed))
        if changed.scheduler_name == OURS:
            self.send(events.PendingPodSeen(changed))

    def delete(self, uid):
        gone = self.pods.pop(uid)
        self.send(events.PendingPodGone(uid))
        self.send(events.BoundPodGone(uid))
        for event in list(reserving.clear_up_after(gone, self.cluster)):
            self.send(event)

    def put_node(self, changed):
        self.nodes[changed.name] = changed
        self.send(events.NodeSeen(changed))

    def send_rival(self, name, cpus):
        """As kube-scheduler would: to any node with room beside the stand-ins, and no taint."""
        rival = ours(name, cpus, schedulerName=KUBE_SCHEDULER)
        held = Counter()
        for hold in all_holds(self.scheduler):
            held[hold.node_name] += dict(hold.requests).get("cpu", 0)
        for each in self.nodes.values():
            if not each.taints and self.free(each.name) - held[each.name] >= cpus * 1000:
                self.put(rival, node_name=each.name)
                return

    def free(self, name):
        used = (dict(p.requests)["cpu"] for p in self.pods.values() if p.node_name == name)
        return dict(self.nodes[name].allocatable)["cpu"] - sum(used)

    def node_of(self, uid):
        return self.pods[uid].node_name

    def landings(self):
        """By the name of each evicted pod, the node of its replacement."""
        return {old: self.node_of(new) for old, new in self.replaced_by.items() if new in self.pods}

    def states(self, plan_id="p"):
        return [each.state for each in self.journals.get(plan_id, Progress(id="")).moves]

    def tainted(self):
        return sorted(name for name, each in self.nodes.items() if each.taints)

    def _carry_out(self, action):
        answer = self._write(action)
        if self.writes_left is not None:
            self.writes_left -= 1
            if self.writes_left < 0:
                self.writes_left = None
                raise Killed
        if answer is not None:
            self.send(answer)

    def _write(self, action):
        match action:
            case actions.Bind():
                return self._bind(action)
            case actions.Evict():
                return self._evict(action)
            case actions.MarkUnschedulable(marked, failure) if marked.uid in self.pods:
                self.marks.append(action)
                status = {"failure": failure, "nominated_node": failure.nominated_node}
                self.put(self.pods[marked.uid], **status)
                for victim in action.victims:
                    self._terminate(victim.uid)
            case actions.WriteProgress(plan, progress):
                assert action.is_new == (progress.id not in self.plans)
                self.plans[progress.id] = plan
                stored = msgspec.json.encode(progress)
                self.journals[progress.id] = msgspec.json.decode(stored, type=Progress)
                return events.ProgressWritten(action)
            case actions.WriteHistory(history, warning):
                self.history = msgspec.json.decode(msgspec.json.encode(history), type=MoveHistory)
                self.warnings += [warning] if warning else []
                return events.HistoryWritten(action)
            case actions.SetMoveTaint(name, value):
                taints = (
                    ()
                    if value is None
                    else (Taint(key=MOVE_KEY, value=value, effect="NoSchedule"),)
                )
                self.put_node(replace(self.nodes[name], taints=taints))
            case actions.ClaimDevices():
                assert queries.write_holds(self.scheduler, action)
                for event in reserving.reserve(action, self.cluster):
                    self.send(event)
        return None

    def _bind(self, bind):
        if not queries.write_holds(self.scheduler, bind):
            return events.BindFailed(bind.pod)
        changes = {"node_name": bind.node_name, "reason": bind.reason, "ready": False}
        self.put(self.pods[bind.pod.uid], failure=None, nominated_node="", **changes)
        assert self.free(bind.node_name) >= 0
        self._timers.append((self.now + self.start_seconds, self._become_ready, bind.pod.uid))
        return events.BindSucceeded(bind.pod.uid, bind.node_name)

    def _evict(self, evict):
        uid, plan = evict.pod.uid, self.plans.get(evict.plan_id)
        if evict.is_dry_run:
            return events.EvictionAnswered(evict, self.dry_answers.get(uid, "evicted"), "no")
        if not queries.write_holds(self.scheduler, evict):
            return events.EvictionAnswered(evict, "unsent")
        index = [each.uid for each in plan.moves].index(uid)
        assert self.states(evict.plan_id)[index] == "Evicting"
        held = {hold.node_name for hold in all_holds(self.scheduler)}
        assert plan.moves[index].destination in held
        outcome = self.answers[uid].pop(0) if self.answers.get(uid) else "evicted"
        if outcome in ("evicted", "unknown"):
            self.messages.append(evict.message)
            self._terminate(uid)
        return events.EvictionAnswered(evict, outcome, "the budget is spent")

    def _terminate(self, uid):
        self.evicted.append(uid)
        self.put(victim := self.pods[uid], terminating=True)
        self._timers.append((self.now + self.grace_seconds, self._end, uid))
        if victim.controller and victim.controller.kind != "StatefulSet":
            self._replace(victim, f"{victim.name}-new")

    def _end(self, uid):
        victim = self.pods[uid]
        self.delete(uid)
        if victim.controller and victim.controller.kind == "StatefulSet":
            self._replace(victim, victim.name)

    def _replace(self, victim, name):
        uid, created = f"{victim.uid}-new", times.timestamp(EPOCH + self.now)
        made = replace(victim, uid=uid, name=name, node_name="", created=created, terminating=False)
        uses = []
        for use in made.resource_claims:
            old = self.cluster.objects.of(catalog.RESOURCE_CLAIMS).get(use.key)
            uses.append(use._replace(key=(key := f"{use.key}-new")))
            new = type(old)(key=key, uid=key, controller_uid=uid, spec=old.spec)
            self.send(events.ObjectSeen(catalog.RESOURCE_CLAIMS, key, new))
        if made := self.make(replace(made, resource_claims=tuple(uses), ready=False, reason="")):
            self.replaced_by[victim.uid] = uid
            self.put(made)

    def _become_ready(self, uid):
        if uid in self.pods:
            self.put(self.pods[uid], ready=True)
