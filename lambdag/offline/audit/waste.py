"""What is stranded: free room that is in pieces, and that another layout would put together.

It is counted in whole nodes and in waiting pods, against a repack that does not depend on today's
layout. Those two are what moves gain, so a plan lowers it. A sum of each node's odd remainders
would not do: a plan that fills nodes can leave more of those.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.model.values import quantity
from lambdag.offline.audit.layouts import Layout, Layouts
from lambdag.offline.audit.today import Today


class Stranded(NamedTuple):
    """One resource, by node."""

    amounts: Floats
    unusable: Floats  # Of those amounts: what some kind of pod cannot use where it is.
    kinds: Ints  # That kind.


class _Pool(NamedTuple):
    """Kinds of pod and the nodes that they may use. No pod can go from one pool to another."""

    kinds: list[int]
    nodes: Mask


class WasteMeter:
    """Compares today's layout with the others."""

    def __init__(self, today: Today, layouts: Layouts) -> None:
        self._cluster = cluster = today.scheduler.cluster
        self._layouts, self._kinds = layouts, layouts.kinds
        self._loads = [each.sample.load for each in layouts.kinds]
        capacity = cluster.extended.reported_capacity()[:, : len(cluster.table)]
        self._capacity = {n: capacity[cluster.tensors.columns[n]] for n in today.usage.resources}
        is_accelerator = cluster.config.is_accelerator
        self._accelerators = list(filter(is_accelerator, self._capacity))
        self._basic = [name for name in (quantity.CPU, quantity.MEMORY) if name in self._capacity]
        self._plain = [
            k for k, load in enumerate(self._loads) if not any(map(is_accelerator, load))
        ]

    def stranded(self) -> Iterator[tuple[str, Stranded]]:
        """On a node with accelerators only those count: its CPU and memory are there for them."""
        has_cards = np.zeros(len(self._cluster.table), np.bool_)
        for name in self._accelerators:
            has_cards |= (has_it := self._capacity[name] > 0)
            kinds = [kind for kind, load in enumerate(self._loads) if load.get(name)]
            yield name, self._of_one(name, kinds, has_it)
        for name in self._basic:
            yield name, self._of_one(name, self._plain, ~has_cards)

    def _of_one(self, resource: str, kinds: list[int], is_counted: Mask) -> Stranded:
        layouts, size = self._layouts, len(is_counted)
        found = Stranded(np.zeros(size), np.zeros(size), np.zeros(size, np.int64))
        free, in_use = self._free(resource, layouts.unmoved), layouts.unmoved.in_use
        for pool in self._pools(kinds):
            own = pool.nodes & is_counted
            waiting = [
                k for k in pool.kinds if resource in self._loads[k] and self._may_run(k, pool)
            ]
            total = self._gain(resource, pool, waiting, own)
            if not waiting:
                total = min(total, self._most_blocked(resource, pool, own))
            by_kind = self._unusable(resource, pool, layouts.unmoved)
            for kind in waiting:  # Room that smaller pods could take is of no use to this one.
                by_kind[pool.kinds.index(kind)] = free * (layouts.emptied.slots[kind] > 0)
            unusable = by_kind.max(axis=0) * own
            order = np.lexsort((-free, -unusable, ~in_use))
            candidates = free * own * (in_use | (unusable > 0))
            amounts = _up_to(total, candidates, order)
            # Among equals the last, which is a waiting pod if there is one.
            worst = np.array(pool.kinds[::-1])[by_kind[::-1].argmax(axis=0)]
            found.amounts[own], found.kinds[own] = amounts[own], worst[own]
            found.unusable[own] = np.minimum(amounts, unusable)[own]
        return found

    def _pools(self, kinds: list[int]) -> list[_Pool]:
        pools: list[_Pool] = []
        for kind in kinds:
            own, apart = _Pool([kind], self._kinds[kind].eligible), []
            for other in pools:
                if (other.nodes & own.nodes).any():
                    own = _Pool(sorted(other.kinds + own.kinds), other.nodes | own.nodes)
                else:
                    apart.append(other)
            pools = [*apart, own]
        return pools

    def _free(self, resource: str, layout: Layout) -> Floats:
        free: Floats = np.maximum(self._capacity[resource] - layout.used[resource], 0.0)
        return free

    def _free_in(self, pool: _Pool, resource: str) -> float:
        return float(self._free(resource, self._layouts.unmoved)[pool.nodes].sum())

    def _unusable(self, resource: str, pool: _Pool, layout: Layout) -> Floats:
        """[kind, node]: the room that the node's pods keep from the kind, less what they take."""
        emptied = self._layouts.emptied
        loads = np.array([[float(self._loads[kind].get(resource, 0))] for kind in pool.kinds])
        kept_from = (emptied.slots[pool.kinds] - layout.slots[pool.kinds]) * loads
        taken = np.maximum(layout.used[resource] - emptied.used[resource], 0)
        unusable: Floats = np.clip(kept_from - taken, 0, self._free(resource, layout))
        return unusable

    def _most_blocked(self, resource: str, pool: _Pool, nodes: Mask) -> float:
        """The most that these pods could keep from each other, in any layout. The rest is headroom.

        That is what pods block by filling another resource, and the last pod's room on each node.
        """
        own = [] if self._are_alike(resource, pool, nodes) else pool.kinds
        rivals = self._plain if resource in self._accelerators else []
        most, largest = 0.0, np.zeros(len(nodes))
        for kind in (*own, *rivals):
            room = self._room_of(kind, resource) * nodes
            blocked = max(room.max() - self._loads[kind].get(resource, 0), 0)
            most += blocked * self._kinds[kind].sample.alike
            largest = np.maximum(largest, room * (kind in own))
        unmoved = self._layouts.unmoved
        most += np.minimum(largest, self._free(resource, unmoved))[unmoved.in_use].sum()
        smallest = min(filter(None, (self._loads[k].get(resource) for k in pool.kinds)), default=1)
        return float(round(most / smallest, 6) // 1 * smallest)

    def _room_of(self, kind: int, resource: str) -> Floats:
        """By node: the largest share of any resource that such a pod takes, in this resource."""
        emptied, load = self._layouts.emptied, self._loads[kind]
        shares = np.zeros(len(emptied.in_use))
        for name in load.keys() & self._capacity:
            shares = np.maximum(shares, load[name] / np.maximum(self._free(name, emptied), 1))
        room: Floats = shares * self._free(resource, emptied) * (emptied.slots[kind] > 0)
        return room

    def _are_alike(self, resource: str, pool: _Pool, nodes: Mask) -> bool:
        """Whether each kind of pod can use all the free room, both today and once repacked."""
        layouts = self._layouts
        if resource in self._basic:  # Only the one that runs out first can keep a pod out.
            totals = {name: max(self._capacity[name][nodes].sum(), 1) for name in self._basic}
            loads = [self._loads[kind] for kind in pool.kinds if totals.keys() & self._loads[kind]]
            scarce = {max(totals, key=lambda n: load.get(n, 0) / totals[n]) for load in loads}
            if len(scarce) != 1:
                return not scarce
            (resource,) = scarce
        both = layouts.unmoved, layouts.repacked
        return not any(self._unusable(resource, pool, each)[:, nodes].any() for each in both)

    def _may_run(self, kind: int, pool: _Pool) -> bool:
        """Whether another layout starts a waiting pod of this kind."""
        load, waiting = self._loads[kind], self._kinds[kind].waiting
        if waiting - self._layouts.planned.unplaced:
            return True
        # A repack can make room by leaving out running pods, so the free room must add up too.
        return bool(waiting - self._layouts.repacked.unplaced) and all(
            self._free_in(pool, name) >= load[name] for name in load.keys() & self._capacity
        )

    def _gain(self, resource: str, pool: _Pool, waiting: list[int], nodes: Mask) -> float:
        """The most that a layout frees as whole nodes, and gives to waiting pods."""
        layouts, placements = self._layouts, self._cluster.placements
        whole = self._free(resource, layouts.emptied) * nodes
        # With the nodes that the plan for waiting pods needs, or carrying it out would add them.
        in_use = whole[layouts.unmoved.in_use | layouts.planned.in_use].sum()
        free, most = self._free_in(pool, resource), self._most_for(resource, pool, waiting)
        gains = []
        for each in (layouts.planned, layouts.repacked):
            # A running pod that a repack leaves out might need a whole node.
            left_out = sum(pool.nodes[placements[u].row] for u in each.unplaced & placements.keys())
            freed = in_use - whole[each.in_use].sum() - left_out * whole.max()
            taken = free - self._free(resource, each)[pool.nodes].sum()
            gains.append(float(max(freed, 0) + np.clip(taken, 0, most)))
        return max(gains)

    def _most_for(self, resource: str, pool: _Pool, waiting: list[int]) -> float:
        """What the waiting pods could take of the pool's free room, if it were in one piece."""
        loads = [self._loads[kind] for kind in waiting]
        most = sum(float(self._loads[k][resource]) * len(self._kinds[k].waiting) for k in waiting)
        for name in self._capacity if waiting else ():
            if all(load.get(name) for load in loads):
                rate = max(load[resource] / load[name] for load in loads)
                most = min(most, rate * self._free_in(pool, name))
        return most


def _up_to(total: float, amounts: Floats, order: Ints) -> Floats:
    """The first of the amounts that add up to `total`, the last of them in part."""
    kept, before = np.zeros(len(amounts)), amounts[order].cumsum() - amounts[order]
    kept[order] = np.clip(total - before, 0, amounts[order])
    return kept
