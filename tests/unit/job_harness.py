"""Plays the controllers, kubelets and API server around the planner, until no job gets further.

It shares no code with model/workloads.
"""

import copy
import itertools
import math
from dataclasses import dataclass

from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.planner import actions, events
from tests import jobs
from tests.networks import LEAF
from tests.unit import invariants
from tests.unit.gang_harness import BY_LABELS
from tests.unit.harness import Harness, gone, seen
from tests.unit.job_mixes import FOREIGN

_START = 100.0
_PATIENCE = 700  # With no progress. It covers every timer of the planner's but the reservation's.


@dataclass
class _Pod:
    manifest: dict
    node: str = ""
    work: float = 0
    has_succeeded: bool = False


class PlayedCluster:
    """`log` has what happened, for the message of a test that fails."""

    def __init__(self, mix, nodes, rng, **config):
        self.mix, self._rng, self._config = copy.deepcopy(mix), rng, config
        self.nodes = nodes
        self.pods = {job.name: {} for job in mix}  # By job and name.
        self.ended = set()  # The names of the pods that have done their work.
        self.completed = set()
        self.objects = {}
        self._leaves = {}  # By pod, where it last was.
        self.log = []
        self._numbers = itertools.count(1)
        self._restarts = sorted(rng.uniform(0, 200) for _ in range(rng.choice([0, 0, 1, 3])))
        self._work = rng.choice([Harness.work, Harness.work, 40])
        self._busy_at = 0.0
        self._start_planner(_START)

    @property
    def time(self):
        return self.planner.now - _START

    def run(self):
        """The names of the jobs that complete."""
        while len(self.completed) < len(self.mix) and self.time < self._busy_at + _PATIENCE:
            if self._restarts and self._restarts[0] <= self.time:
                del self._restarts[0]
                self._note("restart")
                self._start_planner(self.planner.now)
            for job in self._active():
                self._reconcile(job)
            self._schedule()
            step = 0.4 if self.time < self._busy_at + 1 else 10
            for job in self._active():
                self._run_pods(job, step)
            self.planner.now += step
        invariants.check(self.planner.scheduler)
        return self.completed

    def _active(self):
        return [j for j in self.mix if j.starts_at <= self.time and j.name not in self.completed]

    def _note(self, text):
        self.log.append(f"{self.time:.1f} {text}")
        self._busy_at = self.time

    def _start_planner(self, now):
        self.planner = Harness(*map(read_node, self.nodes), topology=BY_LABELS, **self._config)
        self.planner.now, self.planner.work = now, self._work
        self.planner.having(*(each for own in self.objects.values() for each in own))
        for pods in self.pods.values():
            for pod in pods.values():
                self._show(pod)

    def _show(self, pod):
        pod.manifest["metadata"]["resourceVersion"] = str(next(self._numbers))
        send, read = self.planner.send, read_pod(pod.manifest)
        if pod.has_succeeded:
            send(events.BoundPodGone(read.uid))
            send(seen(pod.manifest))
        elif pod.node:
            send(events.BoundPodSeen(read))
        elif read.scheduler_name != FOREIGN:
            send(events.PendingPodSeen(read))

    def _reconcile(self, job):
        """Show the owner once it is due, ungate one pod, and make a few."""
        pods = self.pods[job.name]
        if job.name not in self.objects and self.time >= job.starts_at + job.owner_delay:
            self.objects[job.name] = job.objects
            self.planner.having(*job.objects)
            self._note(f"owner {job.name}")
        for pod in pods.values():
            if pod.manifest["spec"].pop("schedulingGates", None):
                self._note(f"ungated {pod.manifest['metadata']['name']}")
                self._show(pod)
                break
        started = self.ended | {name for name, pod in pods.items() if pod.node}
        if job.later_owner and next(iter(job.wanted)) in started:
            job.objects[0], job.later_owner = job.later_owner, None
            self.planner.having(*self.objects.get(job.name, ()))
        due = [
            name
            for name, each in job.wanted.items()
            if name not in pods and name not in self.ended
            if each.after_start <= started and each.after_end <= self.ended
        ]
        room = (job.quota or math.inf) - sum(not pod.has_succeeded for pod in pods.values())
        for name in due[: min(room, self._rng.choice([1, 2, 9]))]:
            pods[name] = pod = _Pod(copy.deepcopy(job.wanted[name].manifest))
            pod.manifest["metadata"]["uid"] = f"{name} {next(self._numbers)}"
            if leader := job.wanted[name].follows:
                pod.manifest["spec"]["nodeSelector"] = {LEAF: self._leaves[leader]}
            if job.is_gated:
                pod.manifest["spec"]["schedulingGates"] = [{"name": f"{jobs.KUEUE}/admission"}]
            self._note(f"made {name}")
            self._show(pod)

    def _schedule(self):
        self.planner.plan()
        for action in self.planner.actions:
            match action:
                case actions.Bind(pod, node_name):
                    self._bind(pod.name, node_name)
                case actions.MarkUnschedulable(pod, failure):
                    if action.announce:
                        self.log.append(f"{self.time:.1f} {pod.name}: {failure.message}")
                    self._evict(action.victims)
                case actions.EvictStaleGang():
                    self._evict(action.pods)
                case actions.Withdraw(pod):
                    self._evict([pod])
                case actions.Warn():
                    self.log.append(f"{self.time:.1f} {action.message}")
        for job in self._active():  # kube-scheduler's part.
            for name, pod in self.pods[job.name].items():
                spec = pod.manifest["spec"]
                if spec["schedulerName"] == FOREIGN and not (pod.node or "schedulingGates" in spec):
                    leaf = spec.get("nodeSelector", {}).get(LEAF, "")
                    free = {n: g for n, g in self._free_gpus().items() if n.startswith(leaf)}
                    if fitting := [n for n in free if free[n] >= job.wanted[name].gpus]:
                        self._bind(name, min(fitting, key=free.get))

    def _free_gpus(self):
        free = {each["metadata"]["name"]: 8 for each in self.nodes}
        for job in self.mix:
            for name, pod in self.pods[job.name].items():
                if pod.node and not pod.has_succeeded:
                    free[pod.node] -= job.wanted[name].gpus
        return free

    def _job_of(self, name):
        return next(job for job in self.mix if name in job.wanted)

    def _bind(self, name, node_name):
        if (pod := self.pods[self._job_of(name).name].get(name)) is not None:
            pod.node = pod.manifest["spec"]["nodeName"] = node_name
            self._leaves[name] = node_name[0]
            self._note(f"bound {name} to {node_name}")
            assert self._free_gpus()[node_name] >= 0, self.log
            self._show(pod)

    def _evict(self, victims):
        for victim in victims:
            self._note(f"evicted {victim.name}")
            self._lose(self._job_of(victim.name), victim.name)

    def _lose(self, job, name):
        for each in job.phase_of(name) if job.restarts_whole else [name]:
            self._delete(job, each)

    def _delete(self, job, name):
        if (pod := self.pods[job.name].pop(name, None)) is not None:
            uid = pod.manifest["metadata"]["uid"]
            self.planner.send(gone(pod.manifest) if pod.has_succeeded else events.BoundPodGone(uid))

    def _run_pods(self, job, seconds):
        pods = self.pods[job.name]
        running = [name for name, pod in pods.items() if pod.node and not pod.has_succeeded]
        if not running or len(running) < (job.needs or len(job.phase_of(running[0]))):
            return
        self._busy_at = max(self._busy_at, self.time - 1)
        for name in filter(pods.__contains__, running):
            wanted, pod = job.wanted[name], pods[name]
            pod.work += seconds
            if wanted.fails and pod.work >= wanted.seconds / 2:
                wanted.fails = False
                self._note(f"failed {name}")
                self._lose(job, name)
            elif pod.work >= wanted.seconds:
                for each in job.phase_of(name) if job.ends_together else [name]:
                    self._end(job, each)
                break
        if job.wanted.keys() <= self.ended:
            for name in list(pods):
                self._delete(job, name)
            for each in self.objects.pop(job.name, ()):
                self.planner.send(gone(each))
            self.completed.add(job.name)

    def _end(self, job, name):
        self.ended.add(name)
        self._note(f"ended {name}")
        pod = self.pods[job.name].get(name)
        if pod is not None and pod.node and not job.cleans_up:
            pod.has_succeeded, pod.manifest["status"] = True, {"phase": "Succeeded"}
            self._show(pod)
        else:
            self._delete(job, name)
