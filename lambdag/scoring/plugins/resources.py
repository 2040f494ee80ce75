"""Scorers of how a pod's requests sit on a node. Each is a term that a shared kernel runs."""

from collections.abc import Callable

import numpy as np

from lambdag.cluster.pods.demand import is_packed
from lambdag.config import scorers
from lambdag.kernels.jit import Function
from lambdag.kernels.scores import formulas, objective, room
from lambdag.model.values import quantity
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.demand import WEIGHTINGS
from lambdag.scoring.packing import Packing, PackingTerm
from lambdag.scoring.plugin import LOAD, scorer


def _prepare_term(settings: scorers.Scorer, context: ScoreContext) -> PackingTerm | None:
    term = context.packing.term(settings)
    if term is not None and term.is_penalty and not any(map(context.load.get, term.resources)):
        return None  # The pod can add nothing to it.
    return term


def term_scorer(
    settings: type[scorers.Scorer], reads_of_others: tuple[str, ...] = LOAD
) -> Callable[[Function], Function]:
    """Registers a scorer by its `TermBuilder`."""

    def register(term: Function) -> Function:
        fields = {"reads": LOAD, "reads_of_others": reads_of_others, "term": term}
        scorer(settings, **fields)(_prepare_term)
        return term

    return register


@term_scorer(scorers.Balance)
def balance(settings: scorers.Balance, packing: Packing) -> PackingTerm | None:
    every = sorted(filter(is_packed, packing.cluster.tensors.columns))
    counted = every if settings.count_unrequested else packing.resources
    return packing.new_term(formulas.BALANCE, counted, settings.form == "variance")


@term_scorer(scorers.Stranding)
def stranding(settings: scorers.Stranding, packing: Packing) -> PackingTerm | None:
    return packing.new_term(formulas.STRANDING, packing.resources, settings.full, settings.idle)


@term_scorer(scorers.UsableRoom, reads_of_others=(*LOAD, "controller", "evictable"))
def usable_room(settings: scorers.UsableRoom, packing: Packing) -> PackingTerm | None:
    headroom = settings.headroom * packing.share_of_replicas
    given = settings.whole, headroom, False, *_scales(packing, packing.resources)
    return packing.new_term(room.USABLE_ROOM, packing.resources, *given)


@term_scorer(scorers.Bottlenecks)
def bottlenecks(settings: scorers.Bottlenecks, packing: Packing) -> PackingTerm | None:
    if not packing.bottlenecks:
        return None
    given = settings.full, settings.idle, False, *_scales(packing, packing.bottlenecks)
    return packing.new_term(room.BOTTLENECKS, packing.resources, *given)


@term_scorer(scorers.MostAllocated)
def most_allocated(settings: scorers.MostAllocated, packing: Packing) -> PackingTerm | None:
    counted = _accelerators(packing) if settings.accelerators_only else packing.resources
    return packing.new_term(formulas.MOST_ALLOCATED, counted)


@term_scorer(scorers.MostPods)
def most_pods(_: object, packing: Packing) -> PackingTerm | None:
    return packing.new_term(formulas.MOST_ALLOCATED, [quantity.PODS])


@term_scorer(scorers.DominantShare)
def dominant_share(_: object, packing: Packing) -> PackingTerm | None:
    return packing.new_term(formulas.DOMINANT_SHARE, packing.resources)


@term_scorer(scorers.Fragmentation, reads_of_others=(*LOAD, "constraints"))
def fragmentation(settings: scorers.Fragmentation, packing: Packing) -> PackingTerm | None:
    counted = packing.resources if _accelerators(packing) else []
    return packing.new_term(objective.FRAGMENTS, counted, WEIGHTINGS.index(settings.weighting))


@term_scorer(scorers.DeclaredRoom)
def declared_room(_: object, packing: Packing) -> PackingTerm | None:
    declared = list(filter(quantity.is_declared, packing.resources))
    capacities = packing.cluster.tensors.allocatable[packing.columns(declared)]
    return packing.new_term(objective.OVERFLOW, declared, *capacities.max(axis=1, initial=1))


@term_scorer(scorers.Alignment)
def alignment(_: object, packing: Packing) -> PackingTerm:
    """It is never skipped: with no resource to pack, every node scores 0."""
    resources = packing.resources
    return PackingTerm(formulas.ALIGNMENT, resources, packing.columns(resources), np.zeros(2))


def _accelerators(packing: Packing) -> list[str]:
    """Those that some pod requests and some node offers."""
    offered = (name for name in packing.resources if name in packing.cluster.tensors.columns)
    return list(filter(packing.cluster.config.is_accelerator, offered))


def _scales(packing: Packing, counted: list[str]) -> list[float]:
    """What a unit of each packed resource adds to a node's size. The largest machine's is 1."""
    capacities = packing.machine_capacities(packing.resources)
    is_counted = np.array([name in counted for name in packing.resources], np.bool_)
    scales = is_counted / capacities.max(axis=1, initial=1)
    largest = (scales[:, np.newaxis] * capacities).sum(axis=0).max(initial=1)
    return list((scales / largest).tolist())
