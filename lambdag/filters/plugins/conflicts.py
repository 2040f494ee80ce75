"""What a pod cannot share: host ports, inline disks and ReadWriteOncePod claims."""

from collections.abc import Callable, Iterator

import numpy as np

from lambdag.cluster.pods.constraints import claim_token
from lambdag.filters.filter import Check, Quota
from lambdag.filters.inputs import Case
from lambdag.model.pods.exclusive import Use
from lambdag.model.pods.pod import Pod

_PORT_TAKEN = "node(s) didn't have free ports for the requested pod ports"
_DISK_TAKEN = "node(s) had no available disk"
CLAIM_TAKEN = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
    " already in-use by another pod"
)


def host_ports(case: Case) -> Iterator[Check]:
    if case.pod.ports.clashes:
        yield _unshared(case, _PORT_TAKEN, lambda pod: pod.ports)


def inline_disks(case: Case) -> Iterator[Check]:
    if case.pod.disks.clashes:
        yield _unshared(case, _DISK_TAKEN, lambda pod: pod.disks)


def single_pod_claims(case: Case) -> Iterator[Check]:
    claims = case.cluster.storage.claims
    keys = {
        use.key for use in case.pod.claims if "ReadWriteOncePod" in claims[use.key].access_modes
    }
    if not keys:
        return

    def load(other: Pod, _row: int | None = None) -> int:
        return sum(use.key in keys for use in other.claims)

    holders = [case.cluster.imprints.holders(claim_token(key)) for key in keys]
    users = sum(each.counts.sum() for each in holders)
    users += sum(load(cohort.pod) * cohort.counts.sum() for cohort in case.assumed)
    slack = np.full(len(case.cluster.table), -users, np.int64)
    yield Quota(CLAIM_TAKEN, slack, load, lambda: holders, [claim_token(key) for key in keys])


def _unshared(case: Case, reason: str, use_of: Callable[[Pod], Use]) -> Quota:
    clashes = frozenset(use_of(case.pod).clashes)
    holders = [case.cluster.imprints.holders(token) for token in clashes]
    slack = np.zeros(len(case.cluster.table), np.int64)
    for each in holders:
        slack[each.rows] -= each.counts
    return Quota(
        reason,
        slack,
        load=lambda other, _: len(clashes.intersection(use_of(other).holds)),
        most_relief=lambda: holders,
    )
