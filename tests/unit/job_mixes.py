"""Seeded jobs of every kind, each with what its controller waits for before it makes a pod."""

import copy
import itertools
from dataclasses import dataclass, field

from lambdag.model.gangs.spec import GANG_KEY
from tests import jobs
from tests.networks import GPU, LEAF, in_volcano_group, volcano_group

FOREIGN = "default-scheduler"


@dataclass
class Wanted:
    """A pod that a controller wants, and the names of the pods that it first waits for."""

    manifest: dict
    after_start: set = field(default_factory=set)
    after_end: set = field(default_factory=set)
    follows: str = ""  # The pod whose leaf its controller selects for it.
    seconds: int = 10  # Of work.
    fails: bool = False  # Once, soon after its start.

    @property
    def gpus(self):
        return int(self.manifest["spec"]["containers"][0]["resources"]["requests"].get(GPU, 0))


@dataclass
class PlayedJob:
    """`needs` is how many of the pods of one phase must run for any of them to get work done."""

    name: str
    objects: list  # Its owner first.
    wanted: dict
    needs: int | None = None  # By default, all.
    ends_together: bool = True  # Else each pod has work of its own.
    restarts_whole: bool = False
    starts_at: float = 0
    owner_delay: float = 0
    quota: int | None = None  # Of pods that have not ended.
    is_gated: bool = False
    hoards: bool = False  # It needs more pods than a gang could cover.
    cleans_up: bool = False
    later_owner: dict | None = None  # As it is edited once its first pod runs.

    def phase_of(self, name):
        """The pods that run beside this one."""
        after = self.wanted[name].after_end
        return [each for each, pod in self.wanted.items() if pod.after_end == after]


def _in_order(job):
    """Each stage waits for all before it to run."""
    wanted = {}
    for stage in job.stages:
        wanted |= {pod["metadata"]["name"]: Wanted(pod, set(wanted)) for pod in stage}
    return wanted


def _leader_worker_set(rng, name, template):
    options = rng.choice([{}, {"startupPolicy": "LeaderReady"}, {"exclusive": LEAF}])
    job = jobs.leader_worker_set(name, rng.randint(2, 4), template(), template(), **options)
    is_queued = rng.random() < 0.5
    wanted = _in_order(jobs.under_kueue(job) if is_queued else job)
    for each in list(wanted.values())[1:] if "exclusive" in options else ():
        each.follows = f"{name}-0"
    return PlayedJob(name, [job.owner], wanted, restarts_whole=True, is_gated=is_queued)


def _stateful_set(rng, name, template):
    job = jobs.stateful_set(name, rng.randint(2, 3), template())
    wanted = _in_order(jobs.under_kueue(job, is_fast=True) if rng.random() < 0.5 else job)
    return PlayedJob(name, [job.owner], wanted, hoards=True)


def _job_set(rng, name, template):
    order = rng.choice([None, "InOrder", "Ready", "Complete"])
    waits = {"a": order} if order in ("Ready", "Complete") else {}
    entries = [
        jobs.entry("a", rng.randint(1, 2), rng.randint(1, 2), template()),
        jobs.entry("b", 1, rng.randint(1, 3), template(), **waits),
    ]
    exclusive = LEAF if rng.random() < 0.25 else None
    job = jobs.job_set(name, *entries, in_order=order == "InOrder", exclusive=exclusive)
    wanted = {pod["metadata"]["name"]: Wanted(pod) for pod in job.pods}
    first = {each for each in wanted if each.startswith(f"{name}-a-")}
    for each, pod in wanted.items():
        if order and each not in first:
            (pod.after_end if order == "Complete" else pod.after_start).update(first)
        if exclusive and not each.endswith("-0"):
            pod.follows = f"{each.rpartition('-')[0]}-0"
            pod.after_start.add(pod.follows)
    if rng.random() < 0.5:
        return PlayedJob(name, [job.owner], wanted, needs=1, ends_together=False)
    return PlayedJob(name, [job.owner], wanted, restarts_whole=rng.random() < 0.5)


def _training_job(rng, name, template):
    kind = rng.choice(["PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob"])
    roles = {"Worker": (rng.randint(2, 4), template())}
    roles |= {} if kind == "JAXJob" else {"Master": (1, template())}
    least = 2 if kind == "PyTorchJob" and rng.random() < 0.5 else None
    elastic = {"elasticPolicy": {"minReplicas": least}} if least else {}
    job = jobs.training_job(name, roles, kind, **elastic)
    if kind == "TFJob":
        return PlayedJob(name, [job.owner], _in_order(job), needs=1, ends_together=False)
    return PlayedJob(name, [job.owner], _in_order(job), needs=least)


def _mpi_job(rng, name, template):
    is_last = rng.random() < 0.5
    job = jobs.mpi_job(name, rng.randint(1, 3), template(0), template(), is_launcher_last=is_last)
    return PlayedJob(name, [job.owner], _in_order(job))


def _ray_cluster(rng, name, template):
    hosts, least = rng.choice([1, 1, 2]), rng.choice([None, 0, 1])
    job = jobs.ray_cluster(name, rng.randint(1, 3), template(), template(0), hosts, least)
    wanted = _in_order(job)
    played = PlayedJob(name, [job.owner], wanted, needs=rng.choice([1 + hosts, None]))
    if least is not None:  # The autoscaler runs in the head.
        for each in list(wanted.values())[1 + least * hosts :]:
            each.after_start.add(f"{name}-head")
        played.hoards = True
        played.later_owner = copy.deepcopy(job.owner)
        job.owner["spec"]["workerGroupSpecs"][0]["replicas"] = least
    return played


_KINDS = (
    *(_leader_worker_set, _job_set) * 2,
    *(_stateful_set, _training_job, _training_job, _mpi_job, _ray_cluster),
)


def _job(rng, name, stated=None, foreign_share=0.0, priority=0):
    def template(gpus=None):
        gpus = rng.choice([8, 8, 4]) if gpus is None else gpus
        spec = {"schedulerName": FOREIGN} if rng.random() < foreign_share else {}
        requests = jobs.SMALL | ({GPU: gpus} if gpus else {})
        return jobs.template(requests, **(stated or {}), priority=priority, **spec)

    job = rng.choice(_KINDS)(rng, name, template)
    job.starts_at = rng.choice([0, 0, 3, 40])
    job.owner_delay = rng.choice([0, 0, 0.5, 5])
    job.is_gated |= rng.random() < 0.15
    for each in job.wanted.values():
        each.seconds, each.fails = rng.choice([10, 30, 200]), rng.random() < 0.1
    return job


def undeclared(rng):
    """Jobs that say nothing of gangs, with all that can go wrong around them."""
    mix = []
    for number in range(rng.randint(1, 3)):
        foreign_share, priority = rng.choice([0, 0, 0, 0.5]), rng.choice([0, 0, 0, 10])
        mix.append(job := _job(rng, f"j{number}", None, foreign_share, priority))
        job.cleans_up = rng.random() < 0.4
        if job.needs and rng.random() < 0.4:
            job.quota = rng.randint(job.needs, job.needs + 1)
        if rng.random() < 0.1:
            job.owner_delay = float("inf")
        if any(each.follows for each in job.wanted.values()):
            job.owner_delay = min(job.owner_delay, 0.5)  # Else its leaders' leaves are luck.
        job.hoards |= job.needs != 1 and bool(foreign_share or job.owner_delay > 1)
    return _without_races(mix)


def declared(rng, node_count):
    """Jobs that each fit, with our label or with a PodGroup that counts every stage."""
    mix = []
    for number in range(rng.randint(1, 3)):
        name, has_group = f"j{number}", rng.random() < 0.5
        stated = in_volcano_group(name) if has_group else {"labels": {GANG_KEY: name}}
        job = next(
            each
            for each in (_job(rng, name, stated) for _ in itertools.count())
            if _fits(each, node_count)
        )
        if has_group:
            job.objects.append(volcano_group(name, len(job.wanted)))
        elif job.objects[0]["kind"] == "StatefulSet":
            for each in job.wanted.values():
                annotations = each.manifest["metadata"]["annotations"]
                annotations["lambdag.io/gang-size"] = str(len(job.wanted))
        mix.append(job)
    return _without_races(mix)


def _without_races(mix):
    """Whether two jobs that hoard room block each other is luck, under any scheduler."""
    first = next((job for job in mix if job.hoards), None)
    return [job for job in mix if job is first or not job.hoards]


def _fits(job, node_count):
    """Even if each stage spreads out, so that no later one can share a node with it."""
    phases = (job.phase_of(name) for name in job.wanted)
    return all(sum(job.wanted[n].gpus > 0 for n in each) <= node_count for each in phases)
