"""What some nodes have free and what some pods ask for, in resources and in devices alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.claims.dra.match import DeviceMatch
from lambdag.cluster.dra.extended_resources import Backing
from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.kernels.jit import Ints
from lambdag.model.dra.claims import ResourceClaim
from lambdag.model.dra.requests import EVERY, Alternative, DeviceFilter
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.placer import GangPlacer

_MANY_DEVICES = 2**31


def requests_and_free(
    placer: GangPlacer, pods: list[Pod], counts: Ints, rows: Ints
) -> tuple[Ints, Ints]:
    """They are indexed [pod, resource] and [node, resource]. `counts` has the copies of each pod.

    So that more nodes are equal, a unit is what divides every request, and no node has more than
    all the copies ask for.
    """
    cluster = placer.filters.cluster
    tensors, used = cluster.tensors, placer.cleared.used() if placer.cleared else None
    priority = max(pod.priority for pod in pods)
    used = cluster.reservations.added_to(tensors.used if used is None else used, priority)
    requests = np.array([tensors.total([pod.requests]) for pod in pods], np.int64)
    free = (tensors.allocatable[:, rows] - used[:, rows]).T
    for wanted, supply in _devices(placer, pods, rows):
        requests, free = np.column_stack([requests, wanted]), np.column_stack([free, supply])
    is_wanted = requests.any(axis=0)
    units = np.gcd.reduce(requests[:, is_wanted], axis=0)
    requests, free = requests[:, is_wanted] // units, free[:, is_wanted] // units
    totals = counts.astype(object) @ requests.astype(object)  # They may not fit in 64 bits.
    return requests, np.clip(free, 0, np.minimum(totals, MAX_AMOUNT).astype(np.int64))


def device_slots(placer: GangPlacer, match: DeviceMatch, rows: Ints, most: Ints | int) -> Ints:
    """For each of these nodes, how often its devices could serve the match, up to `most`."""
    slots = np.zeros(len(match.cluster.table), np.int64)
    slots[rows] = most
    limits = slots.copy()
    match.limit_slots(slots, match.free_devices)
    if (cleared := placer.cleared) is not None:
        for row in rows[slots[rows] < limits[rows]].tolist():
            if gone := cleared.gone(row):
                freed = resource_claims.freed_for(match.cluster, match.pod, gone)
                slots[row] = match.slots_on(row, limits.item(row), freed)
    return slots[rows]


def _devices(placer: GangPlacer, pods: list[Pod], rows: Ints) -> Iterator[tuple[list[int], Ints]]:
    """For each sort of device: how many each pod takes at least, and each node has at most."""
    cluster = placer.filters.cluster
    # An extended resource is a sort of its own, since some nodes have it with no device.
    wanted: defaultdict[DeviceFilter | Backing, Counter[int]] = defaultdict(Counter)
    examples: dict[DeviceFilter | Backing, tuple[DeviceMatch, Alternative]] = {}
    for at, pod in enumerate(pods):
        match = placer.filters.for_pod(pod).devices if cluster.needs_devices(pod) else None
        if match is None or not match.has_own_claims or match.settled:
            continue
        claims: list[tuple[Backing | None, ResourceClaim | None]]
        claims = [(None, each) for each in match.unallocated if each.exists]
        claims += [(b, cluster.extended.claim_for(pod, [b])) for b in cluster.extended.of(pod)]
        for backing, claim in claims:
            for only, *others in claim.spec.requests if claim else ():
                if not (others or only.is_admin or only.count == EVERY):
                    wanted[backing or only.device_filter][at] += only.count
                    examples[backing or only.device_filter] = match, only
    for sort, (match, alternative) in examples.items():
        supply = device_slots(placer, match.of_one_device(alternative), rows, _MANY_DEVICES)
        if isinstance(sort, Backing):
            supply[sort.offered()[rows]] = _MANY_DEVICES
        yield [wanted[sort][at] for at in range(len(pods))], supply
