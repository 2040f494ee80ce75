"""The least cost for a small case, by integer programming. It shares nothing with the product.

Every node that might be bought has variables of its own, and no scheduler has to find the packing.
"""

import itertools

import highspy

from benchmarks.capacity.cases import DAEMON, ZONES, Case, Size, less
from benchmarks.rebalance.solver import new_model

_MOST_STEPS = 20_000


def least_cost(case: Case, enough: float) -> tuple[float, bool]:
    """It and True, or a lower bound and False. `enough` is the cost of any solution."""
    model, pods = new_model(), sum(each.count for each in case.workloads)
    model.setOptionValue("mip_max_nodes", _MOST_STEPS)
    nodes: list[tuple[str, Size, object]] = [
        (each.zone, less(each.size, each.used), 1) for each in case.nodes
    ]
    for kind in case.types:
        for zone in case.zones:
            most = min(pods, int(enough / kind.price + 1e-6))
            bought = [model.addBinary(obj=kind.price) for _ in range(most)]
            for first, second in itertools.pairwise(bought):
                model.addConstr(first >= second)
            nodes += [(zone, less(kind.size, DAEMON), each) for each in bought]
    placed = [
        [
            model.addIntegral(ub=0 if w.rule in ZONES and w.rule != zone else w.count)
            for zone, _, _ in nodes
        ]
        for w in case.workloads
    ]
    for workload, counts in zip(case.workloads, placed, strict=True):
        model.addConstr(model.qsum(counts) == workload.count)
        for count, (_, _, exists) in zip(counts, nodes, strict=True):
            model.addConstr(count <= (1 if workload.rule == "apart" else workload.count) * exists)
        if workload.rule == "spread":
            signs = (1 if zone == ZONES[0] else -1 for zone, _, _ in nodes)
            model.addConstr(
                -1 <= model.qsum(s * n for s, n in zip(signs, counts, strict=True)) <= 1
            )
    for at, (_, room, exists) in enumerate(nodes):
        for resource, free in enumerate(room):
            pairs = zip(case.workloads, placed, strict=True)
            load = model.qsum(each.size[resource] * counts[at] for each, counts in pairs)
            model.addConstr(load <= free * exists)
    model.minimize()
    status = model.getModelStatus()
    assert status != highspy.HighsModelStatus.kInfeasible, f"no solution costs {enough} or less"
    return model.getInfo().mip_dual_bound, status == highspy.HighsModelStatus.kOptimal
