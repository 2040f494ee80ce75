"""Plans the nodes to add to a snapshot."""

import dataclasses
import itertools
from dataclasses import dataclass

from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.inputs.prices.node_type import NodeTypes
from lambdag.inputs.prices.price_table import one_currency
from lambdag.inputs.progress import Progress, silent
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.errors import errors_at
from lambdag.model.prices import DEFAULT_PRICES, Prices
from lambdag.offline.capacity import manifests, proposals, reasons, summary
from lambdag.offline.capacity.gpu_name import with_gpus_named
from lambdag.offline.capacity.manifests import NewNode
from lambdag.offline.capacity.report import Capacity
from lambdag.offline.capacity.search import Search, Trial
from lambdag.offline.capacity.survey import Survey
from lambdag.offline.gangs import with_gangs
from lambdag.offline.simulate import simulate

# The simulations share this much work. Loading a node or a pod counts as one.
_WORK, _WORK_PER_WAITING_POD = 800_000, 20
_FEWEST_TRIALS, _MOST_TRIALS = 6, 60


@dataclass(frozen=True)
class Market:
    """What can be bought, and at which prices."""

    types: NodeTypes | None  # None for the cluster's own.
    prices: Prices
    domain_size: int  # A new network domain can have this many nodes, even if none has today.


def market_of(
    types: NodeTypes | None, prices: Prices = DEFAULT_PRICES, domain_size: int = 1
) -> Market:
    if types is not None and any(each.price is not None for each in types.types):
        # The defaults are guesses in dollars, and do not mix with real prices.
        prices = Prices("file", "", {}) if prices.source == "default" else prices
        with errors_at("--node-types with --prices"):
            currency = one_currency([types.currency, prices.currency])
        prices = dataclasses.replace(prices, currency=currency)
    return Market(types, prices, domain_size)


def plan(
    snapshot: Snapshot, config: Config, market: Market, progress: Progress = silent
) -> tuple[Capacity, list[NewNode]]:
    snapshot = with_gangs(snapshot, config)
    found, best = _plan_once(snapshot, config, market, progress)
    waiting, left_out = found.waiting_pods, found.unschedulable
    # Other pods may have gone into the victims' room, so plan again without the preemptors.
    while best.simulation.preemptions:
        pods = [pod for pod in snapshot.pods if pod.key not in left_out]
        found, best = _plan_once(dataclasses.replace(snapshot, pods=pods), config, market, progress)
        left_out |= found.unschedulable
    found.waiting_pods, found.unschedulable = waiting, left_out
    return found, best.nodes


def _plan_once(
    snapshot: Snapshot, config: Config, market: Market, progress: Progress
) -> tuple[Capacity, Trial]:
    numbers, waiting = itertools.count(1), sum(pod.needs_node for pod in snapshot.pods)
    work = len(snapshot.nodes) + len(snapshot.pods) + _WORK_PER_WAITING_POD * waiting
    trials = min(max(_WORK // max(work, 1), _FEWEST_TRIALS), _MOST_TRIALS)

    def attempt(nodes: list[NewNode]) -> Trial:
        stage = f"Simulation {next(numbers)}, with {len(nodes):,} new nodes"
        grown = manifests.with_nodes(snapshot, nodes)
        return Trial(
            nodes, simulate(grown, config, DEFAULT_BATCH, lambda _, *n: progress(stage, *n))
        )

    progress("Measuring the node types", 0, None)
    types = None if market.types is None else with_gpus_named(market.types.types, snapshot)
    survey = Survey(snapshot, config, types, market.prices, market.domain_size)
    best = as_it_is = attempt([])
    problem, bound = survey.problem() if best.left_out else None, None
    if problem and problem.for_sale and (tightest := proposals.tightest(problem)):
        best = Search(problem, survey.network, attempt, as_it_is, trials).run(tightest)
        bound = summary.lower_bound(problem, tightest, survey.costs)
    cost = summary.monthly_cost(best.nodes, survey.costs)
    found = Capacity(
        add=summary.by_type(best.nodes),
        monthly_cost=cost,
        unschedulable=reasons.why_left_out(best, survey, problem),
        lower_bound=None if bound is None or cost is None else min(bound, cost),
        currency=market.prices.currency,
        prices=market.prices.source,
        unpriced=sorted({name for e in best.nodes for name in survey.costs[e.template].unpriced}),
        zones=summary.by_zone(best.nodes),
        nodes=summary.additions(best, survey.costs),
        new_domains=summary.new_domains(best.nodes),
        waiting_pods=waiting,
        fit_without_new_nodes=len(as_it_is.simulation.placements.keys() - as_it_is.left_out),
        placements=best.simulation.placements,
        unseen=snapshot.unseen,
        skipped=snapshot.skipped,
    )
    return found, best
