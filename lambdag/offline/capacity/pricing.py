"""What a new node costs, and what it counts as when nodes are chosen."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lambdag.config.config import Config
from lambdag.model.prices import DEFAULT_PRICES, Prices
from lambdag.model.values import quantity, units
from lambdag.model.values.quantity import DEVICES
from lambdag.offline.capacity import slices
from lambdag.offline.capacity.templates import Template

_MARKUP = 10  # For a type with no price at all, so that it is bought only if little else will do.
_LEAST = 1e-4  # Of the dearest type. Even a node that is free is not added for nothing.


class Cost(NamedTuple):
    """The cost of one node."""

    monthly: float | None  # Of what has a price. None if nothing has.
    unpriced: tuple[str, ...]  # Its resources with no price, or its type if none has one.
    weight: float  # With an estimate for those, as a share of the dearest type's.


def costs(templates: Sequence[Template], prices: Prices, config: Config) -> dict[Template, Cost]:
    """What has no price is weighed at the default prices, scaled up to the dearest known type."""
    amounts = {each: _amounts(each, config) for each in templates}
    known = {each: _known(each, amounts[each], prices, config) for each in templates}
    usual = {each: _usual(amounts[each], config) for each in templates}
    ratios = [
        price / worth
        for each, (price, lacking) in known.items()
        if price and (worth := sum(n for name, n in usual[each].items() if name not in lacking))
    ]
    scale, weights = max(ratios, default=1.0), {}
    for each, (price, lacking) in known.items():
        estimate = scale * sum(usual[each][name] for name in lacking)
        weights[each] = _MARKUP * estimate if price is None else price + estimate
    dearest = max(weights.values(), default=0) or 1
    return {
        each: Cost(
            price, (each.type_name,) if price is None else lacking, weights[each] / dearest + _LEAST
        )
        for each, (price, lacking) in known.items()
    }


def _amounts(template: Template, config: Config) -> dict[str, float]:
    amounts = units.all_in_units(dict(template.node.allocatable))
    # A device plugin and a DRA driver on one node offer the same cards.
    if not any(map(config.is_accelerator, amounts)) and (
        n := slices.cards(template.slices, config)
    ):
        amounts[DEVICES] = n
    return amounts


def _known(
    template: Template, amounts: Mapping[str, float], prices: Prices, config: Config
) -> tuple[float | None, tuple[str, ...]]:
    """Its price, and the resources that this leaves out. Nobody pays for pod slots or NICs."""
    for whole in (template.price, prices.instance_types.get(template.type_name.lower())):
        if whole is not None:
            return whole, ()
    each = {name: prices.of(name) for name in amounts}
    parts = [price * amounts[name] for name, price in each.items() if price is not None]
    return sum(parts) if parts else None, tuple(
        name
        for name, price in each.items()
        if price is None
        and (name in (quantity.CPU, quantity.MEMORY) or config.is_accelerator(name))
    )


def _usual(amounts: Mapping[str, float], config: Config) -> dict[str, float]:
    """At the default prices. A slice of a card, which has none, counts as a whole one."""
    card = DEFAULT_PRICES.of(DEVICES) or 0
    return {
        name: amount * (DEFAULT_PRICES.of(name) or card * config.is_accelerator(name))
        for name, amount in amounts.items()
    }
