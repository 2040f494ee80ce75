"""What the goals ask of a node: its GPUs, its price, and the pods that keep it in use."""

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Floats
from lambdag.model.dra.devices import accelerator_name
from lambdag.model.moves.plan import Goal
from lambdag.model.pods.pod import Pod
from lambdag.model.prices import Prices
from lambdag.model.values import units
from lambdag.model.values.quantity import DEVICES, MIG_PREFIX


def in_the_way(cluster: Cluster, goal: Goal, row: int) -> list[Pod]:
    """The pods that must move for the node to be empty, or to have all its GPUs free."""
    pods = (pod for pod in cluster.placed.on(row) if not pod.terminating)
    if goal == "empty-nodes":
        return [pod for pod in pods if not pod.belongs_to_node]
    return [pod for pod in pods if gpus_of(cluster, pod)]


def gpus_of(cluster: Cluster, pod: Pod) -> float:
    """The accelerators that it requests, and its share of those that its claims have been given."""
    is_accelerator = cluster.config.is_accelerator
    count = float(sum(min(amount, 2**31) for name, amount in pod.requests if is_accelerator(name)))
    for claim in resource_claims.held(cluster, pod) if pod.holds_devices else ():
        choice = cluster.allocations.choice_for(claim)
        results = choice.allocation.results if choice and choice.allocation else ()
        drivers = (each.pool.driver for each in results if not each.is_admin)
        devices = sum(is_accelerator(accelerator_name(each)) for each in drivers)
        share = devices / max(len(claim.consumers), 1)
        # The devices behind an extended resource may be among its requests.
        count = max(count, share) if claim.key == pod.extended_claim else count + share
    return count


def gpus(cluster: Cluster) -> tuple[Floats, Floats]:
    """By node: its accelerators, and those of them that are allocated."""
    tensors, size = cluster.tensors, len(cluster.table)
    total, slices, used = np.zeros((3, size))
    capacity, has_cards = cluster.extended.reported_capacity(), cluster.cards.are_claimed
    for name, column in tensors.columns.items():
        if cluster.config.is_accelerator(name) and (name != DEVICES or has_cards):
            unit = units.in_units(name, 1)
            if name.startswith(MIG_PREFIX):
                slices += capacity[column, :size]
            else:  # A node can offer the same cards under two names.
                total = np.maximum(total, capacity[column, :size] * unit)
            is_counted = capacity[column, :size] == tensors.allocatable[column, :size]
            used += tensors.used[column, :size] * unit * is_counted
    return total + slices, used


def monthly_prices(cluster: Cluster, prices: Prices) -> Floats:
    """By node: the price of its type, or else of those of its resources that have one."""
    tensors, size = cluster.tensors, len(cluster.table)
    total, cards = np.zeros(size), np.zeros(size)
    capacity = cluster.extended.reported_capacity()
    for name, column in tensors.columns.items():
        if (price := prices.of(name)) is not None:
            worth = capacity[column, :size] * (units.in_units(name, 1) * price)
            if cluster.config.is_accelerator(name):
                cards = np.maximum(cards, worth)
            else:
                total += worth
    total += cards
    for row, node in enumerate(cluster.table.nodes) if prices.instance_types else ():
        if node is not None and (price := prices.of_type(node)) is not None:
            total[row] = price
    return total
