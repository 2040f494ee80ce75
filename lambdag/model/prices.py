"""What a unit of each resource costs on each node, per month."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from lambdag.model.node import Node
from lambdag.model.values import quantity
from lambdag.model.values.quantity import DEVICES

HOURS_PER_MONTH = 730
_INSTANCE_TYPE = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
# Slices and shares of a card have no default, since their names say nothing of their size.
_WHOLE_CARDS = (
    *("nvidia.com/gpu", "amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe"),
    *("habana.ai/gaudi", "aws.amazon.com/neuron", "google.com/tpu", DEVICES),
)
_DEFAULTS = {quantity.CPU: 34.50, quantity.MEMORY: 4.31}
_DEFAULTS |= dict.fromkeys(_WHOLE_CARDS, 2.0 * HOURS_PER_MONTH)


def instance_type(node: Node) -> str | None:
    return next((node.labels[key] for key in _INSTANCE_TYPE if key in node.labels), None)


@dataclass(frozen=True)
class Prices:
    """Monthly prices by resource and by instance type. Names are in lower case."""

    source: str
    currency: str
    resources: Mapping[str, float]
    instance_types: Mapping[str, float] = field(default_factory=dict)

    def of(self, resource: str) -> float | None:
        return self.resources.get(quantity.plain_name(resource).lower())

    def of_type(self, node: Node) -> float | None:
        return self.instance_types.get((instance_type(node) or "").lower())

    def on(
        self, node: Node, capacity: Mapping[str, float], accelerators: Set[str]
    ) -> dict[str, float]:
        """Unit prices on one node. An instance's price is shared out in the ratio of these."""
        own = self._of_all(capacity)
        if (total := self.of_type(node)) is None:
            return own
        usual = DEFAULT_PRICES._of_all(capacity)
        weights = own if own.keys() >= usual.keys() and any(own.values()) else usual
        if not accelerators <= weights.keys():  # They are most of the price.
            return own
        worth = sum(capacity[name] * weight for name, weight in weights.items())
        return {name: total * weight / worth for name, weight in weights.items()} if worth else {}

    def _of_all(self, capacity: Mapping[str, float]) -> dict[str, float]:
        return {name: price for name in capacity if (price := self.of(name)) is not None}


DEFAULT_PRICES = Prices("default", "$", {name.lower(): each for name, each in _DEFAULTS.items()})
