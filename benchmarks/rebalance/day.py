"""The autoscaled day of the quality benchmark, with nodes emptied by lambdag's moves."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.quality import day
from benchmarks.quality.autoscaler import Autoscaler
from benchmarks.rebalance.cluster import MovingCluster
from benchmarks.rebalance.part import Run, means, print_table
from benchmarks.target import Target
from lambdag.config.profiles import KUBE_PACKING
from lambdag.config.rebalance_settings import RebalanceSettings
from lambdag.planner.moves.search.request import MoveRequest

DEFAULTS = RebalanceSettings()
UNDER_HALF = "Nodes under 50%, as in cluster-autoscaler"
ANY_NODE = "Any node, as in Karpenter's deletions"
MOVES = "lambdag's `empty-nodes`, with the operator's default budgets"
ROWS = [
    *itertools.product([UNDER_HALF, ANY_NODE], [KUBE_PACKING, "default"]),
    *itertools.product([MOVES], ["default", "pack"]),
]


class Outcome(NamedTuple):
    """Means of the measured hours, but for the seconds of all searches."""

    cost: float  # The nodes' price over that of the requests.
    evictions: float  # A day.
    freed: float  # Nodes a day.
    gathered: float  # Percent of sets with all their pods on one node.
    seconds: float


def run(options: Run) -> Iterator[Target]:
    seeds = options.seeds(3)
    jobs = {row: [options.pool.submit(play, *row, seed) for seed in seeds] for row in ROWS}
    outcomes = {row: means([job.result() for job in each]) for row, each in jobs.items()}
    headers = ["Cost", "Evictions a day", "Nodes freed a day", "Sets on one node, %"]
    print_table(
        f"An autoscaled day, means of {len(seeds)} draws. The other rules are reimplementations.",
        ["Rule", "Profile", *headers, "Seconds of search"],
        (
            [rule, f"`{profile}`", f"{each.cost:.3f}", *(f"{x:.1f}" for x in each[1:])]
            for (rule, profile), each in outcomes.items()
        ),
    )
    rival = outcomes[ANY_NODE, KUBE_PACKING]
    for profile in ("default", "pack"):
        ours, title = outcomes[MOVES, profile], f"Day, `{profile}`"
        yield Target(f"{title}: cheaper, %", 100 - 100 * ours.cost / rival.cost, 8)
        yield Target(f"{title}: evictions a day", ours.evictions, rival.evictions, True)


def play(
    rule: str, profile: str, seed: int, sets: int = day.SETS, hours: int = day.HOURS
) -> Outcome:
    cluster = MovingCluster([], profile)
    rules: dict[str, day.Rule] = {
        UNDER_HALF: day.under_half,
        ANY_NODE: day.any_node,
        MOVES: functools.partial(_empty_nodes, cluster),
    }
    figures = day.play(cluster, rules[rule], seed, sets, hours)
    names = ("cost", "evictions", "freed", "one node")
    return Outcome(*(figures[name] for name in names), cluster.search_seconds)


def _empty_nodes(cluster: MovingCluster, autoscaler: Autoscaler) -> tuple[int, int]:
    freed = autoscaler.remove_empty_nodes()
    request = MoveRequest(
        goal="empty-nodes", max_moves=DEFAULTS.max_moves_per_hour, min_saving=DEFAULTS.min_saving
    )
    plan = cluster.find_moves(request).plan
    cluster.carry_out(plan)
    return freed + autoscaler.remove_empty_nodes(), len(plan.moves)
