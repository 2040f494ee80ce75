"""Which reserved room must also be held against kube-scheduler, which knows only its own pods."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lambdag.cluster.pods.reservations import Purpose, Reservation
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.priority import GlobalDefault
from lambdag.model.values import quantity

Beneficiary = GangId | str  # A gang, or a lone pod's uid.


class Hold(NamedTuple):
    """The room that one stand-in pod holds: a lone pod's, or the sum of a gang's on one node."""

    beneficiary: Beneficiary
    title: str  # The beneficiary, for people.
    node_name: str
    priority: int
    requests: quantity.Resources  # Without the pod slot, of which any stand-in takes one.
    slot: int = 0  # Tells apart the stand-ins that hold only a pod slot.
    is_brief: bool = False  # It only covers an assumed pod, until its Binding.

    @property
    def digest(self) -> str:
        """The end of its stand-in's name."""
        return hashlib.blake2s(repr(self).encode(), digest_size=8).hexdigest()


def beneficiary_of(pod: Pod) -> Beneficiary:
    return pod.gang or pod.uid


def needed(cluster: Cluster, rows: Iterable[int]) -> Iterator[Hold]:
    """The holds for the reservations on these nodes."""
    for row, reservations in _reservations_on(cluster, rows).items():
        node = cluster.table.nodes[row]
        if node is None or cluster.config.pool_taint in node.taints:
            continue
        groups = defaultdict[Beneficiary, list[Pod]](list)
        for reservation in reservations.values():
            if _is_held(cluster, reservation):
                groups[beneficiary_of(reservation.pod)].append(reservation.pod)
        for pods in groups.values():
            yield (hold := sum_of(pods, node.name))
            # On a crowded node the pod slots can run out first, and a sum takes only one.
            slots = dict(node.allocatable).get(quantity.PODS, 0)
            if len(cluster.placed.by_row.get(row, ())) + len(pods) > slots / 2:
                yield from (hold._replace(requests=(), slot=n) for n in range(1, len(pods)))


def is_being_filled(cluster: Cluster, hold: Hold) -> bool:
    """Whether we count its pods on the node already, though no watch shows them bound yet."""
    row = cluster.table.rows.get(hold.node_name)
    return row is not None and any(
        not pod.node_name and beneficiary_of(pod) == hold.beneficiary
        for pod in cluster.placed.on(row)
    )


def priority_class(cluster: Cluster, hold: Hold) -> str:
    """The class for its stand-in: the highest that does not exceed the hold's priority.

    The pod's own class may be gone, or have another value by now. Every new pod has one of
    today's classes, so this one keeps out the same new pods.
    """
    classes = cluster.objects.of(catalog.PRIORITY_CLASSES)
    values = {name: each.value for name, each in classes.items()}
    if not any(isinstance(each, GlobalDefault) for each in classes.values()):
        values[""] = 0
    low_enough = [(value, name) for name, value in values.items() if value <= hold.priority]
    return max(low_enough, default=min((value, name) for name, value in values.items()))[1]


def requests(cluster: Cluster, hold: Hold) -> quantity.Resources:
    """The requests for its stand-in, which cannot hold devices.

    kube-scheduler would give a victim's devices to that victim's replacement. So the stand-in of a
    preemptor that needs devices takes all the node's CPU and memory, which keeps such pods out.
    """
    node = cluster.node(hold.node_name)
    if node is None or hold.slot or hold.is_brief:
        return hold.requests
    (reservations,) = _reservations_on(cluster, [cluster.table.rows[node.name]]).values()
    awaits_devices = any(
        each.purpose is Purpose.NOMINATION
        and beneficiary_of(each.pod) == hold.beneficiary
        and any(choice.planned for choice in each.choices.devices)
        for each in reservations.values()
    )
    whole = (each for each in node.allocatable if each[0] in (quantity.CPU, quantity.MEMORY))
    return tuple(dict([*hold.requests, *whole]).items()) if awaits_devices else hold.requests


def _reservations_on(cluster: Cluster, rows: Iterable[int]) -> dict[int, dict[str, Reservation]]:
    by_row = {row: dict(cluster.reservations.by_row.get(row, ())) for row in rows}
    # A gang's own trial lifts its reservations, and may be suspended meanwhile.
    for uid, lifted in cluster.reservations.lifted.items():
        if lifted.row in by_row:
            by_row[lifted.row].setdefault(uid, lifted)
    for filling in cluster.reservations.filling.values():
        if filling.row in by_row:
            by_row[filling.row][filling.pod.uid] = filling
    return by_row


def _is_held(cluster: Cluster, reservation: Reservation) -> bool:
    if reservation.purpose is Purpose.FOREIGN_NOMINATION:  # Perhaps our predecessor's.
        return reservation.pod.scheduler_name in cluster.config.scheduler_names
    return reservation.purpose in (Purpose.NOMINATION, Purpose.MOVE, Purpose.FOLLOWER)


def sum_of(pods: list[Pod], node_name: str) -> Hold:
    first, total = pods[0], Counter[str]()
    for pod in pods:
        total.update(dict(pod.requests))
    del total[quantity.PODS]
    title = f"gang {first.gang}" if first.gang else f"pod {first.key}"
    priority = max(pod.priority for pod in pods)
    return Hold(beneficiary_of(first), title, node_name, priority, tuple(sorted(total.items())))
