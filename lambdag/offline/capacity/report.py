"""The result of `lambdag capacity`. Its JSON is these structs."""

from collections.abc import Sequence

import msgspec

from lambdag.config.choice import ConfigSource
from lambdag.inputs.skipped import Skipped


class Addition(msgspec.Struct, frozen=True, rename="camel"):
    """The nodes to add of one type, node pool and zone."""

    type: str
    zone: str | None
    like: str | None  # The existing node that they are modelled on.
    count: int
    monthly_price: float | None  # Of one.
    pods: int  # The waiting pods that go on them.
    names: list[str]


class NewDomains(msgspec.Struct, frozen=True, rename="camel"):
    """The network domains that the new nodes form at one level."""

    level: str
    count: int
    most_nodes: int


class Capacity(msgspec.Struct, rename="camel"):
    """The nodes to add, what they cost, and the pods that they do not help."""

    add: dict[str, int]
    monthly_cost: float | None
    unschedulable: dict[str, str]
    lower_bound: float | None  # The cost if the pods could be packed perfectly.
    currency: str
    prices: str
    unpriced: list[str]
    zones: dict[str, dict[str, int]]
    nodes: list[Addition]
    new_domains: list[NewDomains]
    waiting_pods: int
    fit_without_new_nodes: int
    placements: dict[str, str]
    unseen: Sequence[str]
    skipped: list[Skipped]
    config: ConfigSource | None = None  # The command sets it.
