"""What a pod cannot share: host ports, inline disks and ReadWriteOncePod claims."""

from collections.abc import Callable, Iterator

import numpy as np

from lambdag.cluster.pods.constraints import claim_token
from lambdag.filters.filter import Filter, SlackFilter
from lambdag.filters.inputs import FilterInput
from lambdag.filters.registry import filter_plugin
from lambdag.model.pods.exclusive import ExclusiveUse
from lambdag.model.pods.pod import Pod

_PORT_TAKEN = "node(s) didn't have free ports for the requested pod ports"
_DISK_TAKEN = "node(s) had no available disk"
CLAIM_TAKEN = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
    " already in-use by another pod"
)


@filter_plugin(10, ("ports",), ("ports",), allows_moves=True, only_with="ports.conflicts")
def host_ports(given: FilterInput) -> Iterator[Filter]:
    yield _unshared(given, _PORT_TAKEN, lambda pod: pod.ports)


@filter_plugin(30, ("disks",), ("disks",), only_with="disks.conflicts")
def inline_disks(given: FilterInput) -> Iterator[Filter]:
    yield _unshared(given, _DISK_TAKEN, lambda pod: pod.disks)


@filter_plugin(40, ("pvcs",), ("pvcs",), spans_nodes=True, only_with="pvcs")
def single_pod_claims(given: FilterInput) -> Iterator[Filter]:
    claims = given.cluster.storage.claims
    keys = {use.key for use in given.pod.pvcs if "ReadWriteOncePod" in claims[use.key].access_modes}
    if not keys:
        return

    def load(other: Pod, _row: int | None = None) -> int:
        return sum(use.key in keys for use in other.pvcs)

    holders = [given.cluster.existing_constraints.holders(claim_token(key)) for key in keys]
    users = sum(each.counts.sum() for each in holders)
    users += sum(load(group.pod) * group.counts.sum() for group in given.assumed)
    slack = np.full(len(given.cluster.table), -users, np.int64)
    yield SlackFilter(CLAIM_TAKEN, slack, load, lambda: holders, [claim_token(key) for key in keys])


def _unshared(
    given: FilterInput, reason: str, use_of: Callable[[Pod], ExclusiveUse]
) -> SlackFilter:
    conflicts = frozenset(use_of(given.pod).conflicts)
    holders = [given.cluster.existing_constraints.holders(token) for token in conflicts]
    slack = np.zeros(len(given.cluster.table), np.int64)
    for each in holders:
        slack[each.rows] -= each.counts
    return SlackFilter(
        reason,
        slack,
        load=lambda other, _: len(conflicts.intersection(use_of(other).holds)),
        most_relief=lambda: holders,
    )
