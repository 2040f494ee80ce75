"""Puts a snapshot into the real planner."""

from lambdag.config.config import Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.pods.pod import LOWEST_PRIORITY
from lambdag.model.values.quantity import DEVICES
from lambdag.planner import events, queries
from lambdag.planner.scheduler import Scheduler

NOW = 0.0  # The clock stands still: no hold expires, and no pod is retried without a cause.


def load(snapshot: Snapshot, config: Config) -> Scheduler:
    """A planner that knows the cluster, and has been offered no pod."""
    scheduler = Scheduler(config)
    scheduler.handle(events.NodesListed(snapshot.nodes, snapshot.nodes_new_since), NOW)
    for kind, values in snapshot.objects.items():
        scheduler.handle(events.ObjectsListed(kind, values), NOW)
    scheduler.handle(events.BoundPodsListed([p for p in snapshot.pods if p.node_name], NOW), NOW)
    scheduler.handle(events.UnboundPodsListed([p for p in snapshot.pods if not p.node_name]), NOW)
    return scheduler


def count_cards(scheduler: Scheduler) -> dict[str, tuple[int, int]]:
    """By node: thousandths of its DRA accelerators, all and allocated. Empty if none is claimed.

    From here on, waiting pods of every priority count in the demand.
    """
    cluster = scheduler.cluster
    cluster.demand.overlook_below(LOWEST_PRIORITY)
    if not queries.count_devices(scheduler):
        return {}
    column, tensors = cluster.tensors.columns[DEVICES], cluster.tensors
    return {
        name: (int(tensors.allocatable[column, row]), int(tensors.used[column, row]))
        for name, row in cluster.table.rows.items()
    }
