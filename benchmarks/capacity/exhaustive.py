"""Tries every set of nodes in a range of costs with `simulate`, to tell whose fault a gap is."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from benchmarks.capacity import cases
from benchmarks.capacity.cases import Case, Type, Workload
from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.api import wire
from lambdag.model.node import ZONE, node_from_wire
from lambdag.offline.simulate import simulate
from lambdag.sandbox import manifests

_MOST_SETS, _MOST_SIMULATIONS = 30_000, 300
Offer = tuple[Type, str]  # With its zone.


def some_set_works(case: Case, snapshot: Snapshot, least: float, most: float) -> bool | None:
    """Whether the planner places every pod with any new nodes that cost from `least` to `most`.

    None if there are too many sets to try.
    """
    offers = [(each, zone) for each in case.types for zone in case.zones]
    sets = list(itertools.islice(_sets(offers, least - 0.01, most), _MOST_SETS))
    hopeful = [each for each in sets if _has_room(case, each)]
    for bought in hopeful[:_MOST_SIMULATIONS]:
        nodes = [
            manifests.node(f"new-{index}", cases.resources(kind.size), {ZONE: zone})
            for index, (kind, zone) in enumerate(bought)
        ]
        new = [node_from_wire(wire.decode(each, wire.Node)) for each in nodes]
        grown = dataclasses.replace(snapshot, nodes=snapshot.nodes + new)
        if not simulate(grown, Config(), DEFAULT_BATCH).unschedulable:
            return True
    return None if len(sets) == _MOST_SETS or len(hopeful) > _MOST_SIMULATIONS else False


def _has_room(case: Case, bought: Sequence[Offer]) -> bool:
    """Whether each workload by itself, and the sums of each zone and of all, would fit."""
    rooms = [(each.zone, cases.less(each.size, each.used)) for each in case.nodes]
    rooms += [(zone, cases.less(kind.size, cases.DAEMON)) for kind, zone in bought]
    for zones in (cases.ZONES, *((each,) for each in cases.ZONES)):
        free = [room for zone, room in rooms if zone in zones]
        counts = [(each, _fewest_in(zones, each)) for each in case.workloads]
        for n in range(3):
            if sum(each.size[n] * count for each, count in counts) > sum(room[n] for room in free):
                return False
        for each, count in counts:
            slots = (
                min(a // b for a, b in zip(room, each.size, strict=True) if b) for room in free
            )
            if sum(min(n, 1) if each.rule == "apart" else n for n in slots) < count:
                return False
    return True


def _fewest_in(zones: Sequence[str], workload: Workload) -> int:
    if len(zones) > 1 or workload.rule in zones:
        return workload.count
    return workload.count // 2 if workload.rule == "spread" else 0


def _sets(offers: Sequence[Offer], least: float, most: float) -> Iterator[list[Offer]]:
    if least <= 0:
        yield []
    for index, offer in enumerate(offers):
        if (price := offer[0].price) <= most:
            for rest in _sets(offers[index:], least - price, most - price):
                yield [offer, *rest]
