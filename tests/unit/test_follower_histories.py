"""Jobs with stages, amid restarts and attempts that are suspended after almost every step."""

import copy
import itertools
import random

import pytest

from lambdag.config.network_settings import GangSettings
from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.planner import actions, events
from tests import jobs
from tests.networks import leaf_nodes
from tests.unit import invariants
from tests.unit.gang_harness import BY_LABELS
from tests.unit.harness import Harness, all_holds, gone
from tests.unit.test_followers import KINDS, names

NODES = [*leaf_nodes("a", 3), *leaf_nodes("b", 4), *leaf_nodes("c", 1)]
# No clock runs out here, so a job that has begun has a right to its room.
PATIENT = GangSettings(inferred_wait_seconds=None, hold_for_followers_seconds=10**6)


class History:
    """Plays the controllers and the API server. Every pod takes a whole node."""

    def __init__(self, seed, *, is_rough):
        self.rng, self.is_rough = random.Random(seed), is_rough
        self.nodes = {each["metadata"]["name"]: each for each in NODES}
        self.jobs, self.pods, self.numbers = [], {}, itertools.count(1)
        self.bindings = self.suspensions = 0
        self.restart(100.0)

    def restart(self, now=None):
        now = now or self.planner.now
        self.planner = Harness(
            *map(read_node, self.nodes.values()), topology=BY_LABELS, gangs=PATIENT
        )
        self.planner.now = now
        self.planner.having(*(job.owner for job in self.jobs))
        for pod in self.rng.sample(list(self.pods.values()), len(self.pods)):
            self.show(pod)

    def show(self, manifest):
        manifest["metadata"]["resourceVersion"] = str(next(self.numbers))
        pod = read_pod(manifest)
        self.planner.send(events.BoundPodSeen(pod) if pod.node_name else events.PendingPodSeen(pod))

    def node_of(self, name):
        return self.pods[name]["spec"].get("nodeName") if name in self.pods else None

    def add_job(self):
        name = f"job{next(self.numbers)}"
        if self.rng.random() < 0.3:
            job = jobs.job_set(name, jobs.entry("w", 1, 1))  # A lone pod.
        else:
            job = KINDS[self.rng.choice(sorted(KINDS))](name)
        job = copy.deepcopy(job)
        for pod in job.pods:
            pod["spec"]["priority"] = int(name[-1]) % 3 * self.is_rough
        self.jobs.append(job)
        self.planner.having(job.owner)

    def make_pod(self):
        """The next of any job whose earlier stages are bound. False if there is none."""
        for job in self.rng.sample(self.jobs, len(self.jobs)):
            stage = next((s for s in job.stages if not all(map(self.node_of, names(s)))), ())
            for pod in (each for each in stage if each["metadata"]["name"] not in self.pods):
                pod = self.pods[pod["metadata"]["name"]] = copy.deepcopy(pod)
                pod["metadata"]["uid"] = pod["metadata"]["name"]
                self.show(pod)
                return True
        return False

    def end_job(self, job):
        self.jobs.remove(job)
        for name in filter(self.pods.__contains__, names(job.pods)):
            is_bound = "nodeName" in self.pods.pop(name)["spec"]
            self.planner.send((events.BoundPodGone if is_bound else events.PendingPodGone)(name))
        self.planner.send(gone(job.owner))

    def end_any_job(self):
        for job in self.rng.sample(self.jobs, min(len(self.jobs), 1)):
            self.end_job(job)

    def list_pods(self):
        bound = [read_pod(pod) for name, pod in self.pods.items() if self.node_of(name)]
        self.planner.send(events.BoundPodsListed(bound, self.planner.now))

    def toggle_node(self):
        name = (node := self.rng.choice(NODES))["metadata"]["name"]
        if self.nodes.pop(name, None):
            self.planner.send(events.NodeGone(name))
        else:
            self.nodes[name] = node
            self.planner.seeing(read_node(node))

    def cycle(self, work=None):
        planner = self.planner
        planned = planner.send(
            events.Plan(100, work=work or self.rng.choice([10, 50, 50, 150, 4000]))
        )
        self.suspensions += bool(invariants.in_trial(planner.scheduler))
        for action in planned:
            if type(action) is actions.Bind:
                self.bind(action)
            elif type(action) is actions.MarkUnschedulable:
                assert not any(each.is_follower for each in (action.pod, *action.victims))
                victims = {each.name for each in action.victims}
                for job in [j for j in self.jobs if victims.intersection(names(j.pods))]:
                    self.end_job(job)
            elif type(action) is actions.Withdraw:
                planner.send(events.BindFailed(action.pod))

    def bind(self, action):
        name, scheduler = action.pod.name, self.planner.scheduler
        if name not in self.pods:
            self.planner.send(events.BoundPodGone(name))
        elif not scheduler.recheck.binding_holds(name):
            self.planner.send(events.BindFailed(action.pod))
        elif self.is_rough and self.rng.random() < 0.1:
            self.planner.send(events.BindFailed(action.pod, "refused"))
        else:
            assert action.node_name not in map(self.node_of, self.pods)
            self.pods[name]["spec"]["nodeName"] = action.node_name
            self.bindings += 1
            self.show(self.pods[name])

    def come_to_rest(self):
        for _ in range(3):
            self.planner.now += 11
            for _ in range(100):
                if self.planner.scheduler.next_plan() > self.planner.now:
                    break
                self.cycle(work=4000)
            else:
                raise AssertionError("the planner never comes to rest")

    def begun(self):
        return [job for job in self.jobs if any(map(self.node_of, names(job.pods)))]

    def play(self):
        happenings = {self.add_job: 2, self.make_pod: 8, self.cycle: 20, self.list_pods: 1}
        happenings |= {self.end_any_job: 1.2, self.restart: 0.3, self.toggle_node: self.is_rough}
        for _ in range(200):
            self.planner.now += self.rng.choice([0, 0.1, 2])
            self.rng.choices(list(happenings), list(happenings.values()))[0]()
            invariants.check(self.planner.scheduler)


@pytest.mark.parametrize("seed", range(6))
def test_every_job_that_begins_becomes_whole(seed):
    history = History(seed, is_rough=False)
    history.play()
    while history.jobs:
        history.come_to_rest()
        while history.make_pod():
            history.come_to_rest()
        assert history.begun()
        for job in history.begun():
            assert all(map(history.node_of, names(job.pods)))
            history.end_job(job)
    history.come_to_rest()
    assert history.bindings and history.suspensions
    assert not history.planner.scheduler.cluster.reservations.by_uid


@pytest.mark.parametrize("seed", range(6))
def test_preemption_and_lost_nodes_leave_no_hold_behind(seed):
    history = History(seed, is_rough=True)
    history.play()
    history.come_to_rest()
    taken = set(map(history.node_of, history.pods))
    held = [each.node_name for each in all_holds(history.planner.scheduler)]
    assert len(held) == len(set(held) - taken)
    for job in list(history.jobs):
        history.end_job(job)
    history.come_to_rest()
    scheduler = history.planner.scheduler
    assert not (scheduler.cluster.reservations.by_uid or scheduler.followers.expected)
