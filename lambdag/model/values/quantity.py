"""Kubernetes quantities as exact integers."""

import functools
import re
from collections.abc import Mapping

from lambdag.model.errors import BadInput
from lambdag.model.values.selectors import is_label_key

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
EPHEMERAL_STORAGE = "ephemeral-storage"
HUGEPAGES_PREFIX = "hugepages-"
MIG_PREFIX = "nvidia.com/mig-"  # Slices of a GPU, with a resource for each size.
# The resource under which scorers and reports count accelerators. No real one has such a name.
DEVICES = "DRA devices"
DECLARED_SUFFIX = " (declared)"  # No real resource can have such a name.
_MAX_TEXT, _MAX_LABEL_KEY = 64, 317

# Positive amounts by resource name, sorted: millicores for cpu, whole units for the rest.
Resources = tuple[tuple[str, int], ...]
# Exact amounts in thousandths, the API server's precision.
Thousandths = dict[str, int]

_BINARY_SHIFTS = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_DECIMAL_EXPONENTS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(
    r"(?P<sign>[+-]?)(?=\.?[0-9])(?P<whole>[0-9]*)(?:\.(?P<fraction>[0-9]*))?"
    r"(?:(?P<binary>[KMGTPE]i)|[eE](?P<exponent>[+-]?[0-9]+)|(?P<decimal>[numkMGTPE]))?"
)
_NESTED = (dict, list)
_MAX_LENGTH = 256
# Past this a value is beyond every node, or below 0.001, so the power need not be computed.
_MAX_EXPONENT = 2 * _MAX_LENGTH


@functools.lru_cache(maxsize=1024)
def parse_thousandths(text: str) -> int:
    return parse_scaled(text, digits=3)


def parse_scaled(text: str, digits: int) -> int:
    """The value times 10 ** digits, rounded away from zero as the API server does."""
    match = _QUANTITY.fullmatch(text.strip()) if len(text) <= _MAX_LENGTH else None
    if match is None:
        raise ValueError(f"{text[:40]!r} is not a quantity such as 250m, 1.5 or 4Gi")
    fraction = match["fraction"] or ""
    number = int(match["whole"] + fraction) << _BINARY_SHIFTS.get(match["binary"], 0)
    exponent = int(match["exponent"] or _DECIMAL_EXPONENTS.get(match["decimal"], 0))
    exponent = max(-_MAX_EXPONENT, min(exponent, _MAX_EXPONENT)) + digits - len(fraction)
    size: int = number * 10**exponent if exponent >= 0 else _ceil_div(number, 10**-exponent)
    return -size if match["sign"] == "-" else size


def spelled(thousandths: int) -> str:
    whole, rest = divmod(thousandths, 1000)
    if rest:
        return f"{thousandths}m"
    units = (unit for unit, shift in reversed(_BINARY_SHIFTS.items()) if not whole % (1 << shift))
    unit = next(units, "") if whole else ""
    return f"{whole >> _BINARY_SHIFTS.get(unit, 0)}{unit}"


def parse_quantity(quantity: object, *field: str) -> int:
    """A quantity in thousandths; null is 0. An error names the `field`, whose parts it joins."""
    try:
        if isinstance(quantity, _NESTED):
            raise ValueError("expected a quantity, found nested values")
        if (amount := 0 if quantity is None else parse_thousandths(str(quantity))) < 0:
            raise ValueError(f"{quantity} is negative")
    except ValueError as error:
        raise BadInput(f"{'.'.join(map(str, field))}: {error}") from None
    return amount


def parse_resource_list(quantities: Mapping[str, object], field: str) -> Thousandths:
    return {name: parse_quantity(each, field, name) for name, each in quantities.items()}


def round_up(amounts: Thousandths) -> Resources:
    return tuple(
        (name, amount if name == CPU else _ceil_div(amount, 1000))
        for name, amount in sorted(amounts.items())
        if amount > 0
    )


def is_declared(resource: str) -> bool:
    return resource.endswith(DECLARED_SUFFIX)


def plain_name(resource: str) -> str:
    return resource.removesuffix(DECLARED_SUFFIX)


def brief(annotations: Mapping[str, str], but: str = "") -> dict[str, str]:
    """The annotations, with long values cut short. Only a label's key can be that long."""
    return {
        key: value if len(value) <= _MAX_TEXT or _is_long_key(value) else value[:_MAX_TEXT] + "..."
        for key, value in annotations.items()
        if key != but
    }


def _is_long_key(text: str) -> bool:
    return len(text) <= _MAX_LABEL_KEY and "/" in text and is_label_key(text)


def _ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
