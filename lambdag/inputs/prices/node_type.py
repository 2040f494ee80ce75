"""A type of node that can be bought, and the checks that both forms of its file share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.node import HOSTNAME
from lambdag.model.values import quantity, selectors, units

GPU = "gpu"  # Stands for whichever resource the cluster has for its GPUs.
NVIDIA_GPU = "nvidia.com/gpu"
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_TAINT = re.compile(r"([^=:]+)(?:=([^=:]*))?:([^=:]+)")
# Below this, a number of bytes was meant in some other unit.
_FEWEST_BYTES = 2**24
_MOST_CORES = 2048  # More than any machine has, so millicores were meant.


@dataclass(frozen=True)
class NodeType:
    """One entry of a node-type file. With no resources, it names one of the cluster's own."""

    place: str  # In the file, for errors.
    name: str
    allocatable: Mapping[str, int] = field(default_factory=dict)
    price: float | None = None  # For a month.
    zones: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[wire.Taint, ...] = ()
    maximum: int | None = None


@dataclass(frozen=True)
class NodeTypes:
    """The content of a node-type file."""

    types: Sequence[NodeType]
    currency: str = ""
    unused_columns: Sequence[str] = ()


def is_resource(name: str) -> bool:
    """Whether a node could offer a resource of this name."""
    is_extended = "." in name.rpartition("/")[0] and selectors.is_label_key(name)
    return is_extended or units.is_bytes(name) or name in (quantity.CPU, quantity.PODS, GPU)


def allocatable(quantities: Mapping[str, object]) -> dict[str, int]:
    """The amounts of a node with these quantities, which are checked for a forgotten unit."""
    amounts = {name: quantity.parse_quantity(each, name) for name, each in quantities.items()}
    for name, amount in amounts.items():
        if not is_resource(name):
            raise BadInput(f"{name[:80]!r} is not a resource's full name, such as nvidia.com/gpu")
        if units.is_bytes(name) and 0 < amount < _FEWEST_BYTES * 1000:
            raise BadInput(
                f"{name}: {quantities[name]} is only {amount / 1000:,.0f} bytes;"
                " write the unit, as in 64Gi"
            )
        if name == quantity.CPU and amount > _MOST_CORES * 1000:
            raise BadInput(f"cpu: {quantities[name]} is no number of cores; write 4, or 3920m")
        if name != quantity.CPU and not units.is_bytes(name) and amount % 1000:
            raise BadInput(f"{name}: expected a whole number, not {quantities[name]}")
    found = dict(quantity.round_up(amounts))
    for name in (quantity.CPU, quantity.MEMORY) if amounts else ():
        if name not in found:
            raise BadInput(f"{name}: missing; a type with resources needs both cpu and memory")
    if quantity.PODS in amounts and quantity.PODS not in found:
        raise BadInput("pods: 0 leaves room for no pod")
    return found


def taint_from_text(text: str) -> wire.Taint:
    if (match := _TAINT.fullmatch(text)) is None:
        raise BadInput(f"taints: expected key=value:Effect, not {text[:80]!r}")
    return wire.Taint(match[1], match[3], match[2] or "")


def check(found: NodeType) -> NodeType:
    """Refuses what the API server would not take in a Node."""
    if not found.name:
        raise BadInput("the type has no name")
    _check_labels("name", [("name", found.name)])
    _check_labels("zones", (("zone", each) for each in found.zones))
    _check_labels("labels", found.labels.items())
    _check_labels("taints", ((each.key, each.value) for each in found.taints))
    if HOSTNAME in found.labels:
        raise BadInput(f"labels: leave out {HOSTNAME}, of which each node gets its own")
    for each in found.taints:
        if each.effect not in _EFFECTS:
            raise BadInput(f"taints: {each.effect[:40]!r} is not one of {', '.join(_EFFECTS)}")
    return found


def _check_labels(subject: str, pairs: Iterable[tuple[str, str]]) -> None:
    for key, value in pairs:
        if problem := selectors.requirement_problem(selectors.Requirement(key, "In", (value,))):
            raise BadInput(f"{subject}: it {problem}")
