"""Puts a snapshot's pods in the gangs that the planner will find, for commands to group by."""

import dataclasses

from lambdag.config.config import Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.model import catalog
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.gangs.sources.native import POD_GROUPS, WORKLOADS
from lambdag.planner.scheduler import Scheduler


def with_gangs(snapshot: Snapshot, config: Config, *, adopts_all: bool = False) -> Snapshot:
    """The snapshot, with `adopted` decided and its pods resolved. A second call changes nothing.

    A job that waits is adopted, unless some of its pods run under another scheduler: a gang would
    make those fall or move together. `adopts_all` is for a replay, which places every pod anew.
    """
    if snapshot.adopted is not None and not adopts_all:
        return snapshot
    cluster = Scheduler(config).cluster
    for kind in (*catalog.OWNER_KINDS, catalog.STATEFUL_SETS, JOBS, POD_GROUPS, WORKLOADS):
        cluster.objects.replace_all(kind, snapshot.objects.get(kind, {}))
    pods = list(map(cluster.owners.resolve, snapshot.pods))
    running = (pod for pod in pods if pod.job and pod.node_name and not pod.terminating)
    foreign = {pod.job for pod in running if pod.scheduler_name not in config.scheduler_names}
    adopted = frozenset(
        pod.job
        for pod in pods
        if pod.job and (adopts_all or (pod.needs_node and pod.job not in foreign))
    )
    cluster.owners.adopt(adopted)
    for _ in range(2):  # One pod can decide for those of its job that came before it.
        pods = [cluster.owners.resolve(pod) if pod.job else pod for pod in pods]
    return dataclasses.replace(snapshot, pods=pods, adopted=adopted)
