"""Makes the bins of the packing problem from a cluster's nodes and one node of each template."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.pods.priority import TOP
from lambdag.offline.capacity.pod_classes import VOLUMES
from lambdag.offline.capacity.pricing import Cost
from lambdag.offline.capacity.problem import Bin, Gang, Near, PodClass, Problem, Rule
from lambdag.offline.capacity.templates import Template

_MOST_SINGLE_NODES = 100  # Beyond that, the room of like nodes is added up.
_UNLIMITED = 2**40


def problem_of(
    cluster: Cluster,
    classes: list[PodClass],
    rules: list[Rule],
    rows: Mapping[Template, int],
    costs: Mapping[Template, Cost],
) -> Problem:
    names = sorted({name for each in classes for name in each.needs})
    needs = np.array([[each.needs.get(name, 0) for name in names] for each in classes], np.float64)
    room = np.array([_room(cluster, name) for name in names], np.float64).T
    slots = np.array([each.slots for each in classes]).T
    domains = _domains(rules, len(cluster.table))

    alike = defaultdict[Hashable, dict[str, Template]](dict)
    for each, row in rows.items():
        if slots[row].any():
            shape = room[row].tobytes(), slots[row].tobytes(), domains[row]
            alike[each.type_name, costs[each].weight, shape].setdefault(each.zone, each)
    for_sale = []
    for by_zone in alike.values():
        first, *_ = templates = tuple(by_zone.values())
        row = rows[first]
        for_sale.append(Bin(row, room[row], slots[row], 1, templates, costs[first].weight))

    slots = slots * [not each.is_settled for each in classes]
    usable = sorted(set(np.flatnonzero(slots.any(axis=1)).tolist()) - set(rows.values()))
    pools = defaultdict[Hashable, list[int]](list)
    for row in usable:
        is_pooled = len(usable) > _MOST_SINGLE_NODES
        pools[((slots[row] > 0).tobytes(), domains[row]) if is_pooled else row].append(row)
    existing = [
        Bin(e[0], room[e].sum(axis=0), slots[e].sum(axis=0), len(e)) for e in pools.values()
    ]
    return Problem(classes, needs, _undominated(for_sale, domains) + existing, rules)


def _room(cluster: Cluster, resource: str) -> Floats | Ints:
    """By node: what is free, beside its pods and the room that is reserved for DaemonSets."""
    size, tensors = len(cluster.table), cluster.tensors
    if resource.startswith(VOLUMES):
        found = cluster.attachments.room(resource.removeprefix(VOLUMES))
        return np.where(*found, _UNLIMITED).clip(0) if found else np.full(size, _UNLIMITED)
    (column,) = tensors.request(((resource, 0),)).columns
    used = cluster.reservations.added_to(tensors.used, TOP.value)
    free: Ints = np.maximum(tensors.allocatable[column, :size] - used[column, :size], 0)
    return free


def _domains(rules: Sequence[Rule], size: int) -> list[int]:
    """By node, a number that is equal where no rule can tell the nodes apart."""
    arrays = [each.codes for each in rules if not isinstance(each, Gang)]
    arrays += [each.is_met for each in rules if isinstance(each, Near)]
    distinct = {each.tobytes(): each for each in arrays if each is not None}
    table = np.array([np.zeros(size, np.int64), *distinct.values()])
    return list(map(int, np.unique(table, axis=1, return_inverse=True)[1].ravel()))


def _undominated(bins: Sequence[Bin], domains: Sequence[int]) -> list[Bin]:
    """Dearest first, and without those that another matches in every way at no higher price."""
    kept: list[Bin] = []
    for each in sorted(bins, key=lambda each: (each.weight, -int(each.slots.sum()))):
        if not any(
            other.templates[0].maximum is None
            and domains[other.row] == domains[each.row]
            and (other.room >= each.room).all()
            and (other.slots >= each.slots).all()
            for other in kept
        ):
            kept.append(each)
    return sorted(kept, key=lambda each: -each.weight)
