"""Amounts as people count them: cores, GiB and devices."""

from collections.abc import Mapping

from lambdag.model.values import quantity
from lambdag.model.values.quantity import DEVICES


def in_units(resource: str, amount: float) -> float:
    if is_bytes(resource):
        return min(amount, 2**80) / 2**30
    is_thousandths = resource in (quantity.CPU, DEVICES) or quantity.is_declared(resource)
    return min(amount, 2**80) / (1000 if is_thousandths else 1)


def all_in_units(amounts: Mapping[str, float]) -> dict[str, float]:
    return {name: in_units(name, each) for name, each in amounts.items() if name != quantity.PODS}


def spelled(resource: str, units: float, *, more: bool = False) -> str:
    """An amount in words, as in "2 cores", or with `more`, "2 more cores"."""
    word = " more" if more else ""
    if is_bytes(resource):
        size, unit = (units * 1024, "MiB") if 0 < units < 1 else (units, "GiB")
        return f"{number(size)} {unit}{word or ' of'} {resource}"
    noun = {quantity.CPU: "core", quantity.PODS: "pod slot"}.get(resource)
    return f"{number(units)}{word} {noun + 's' * (units != 1) if noun else resource}"


def title(resource: str) -> str:
    """The heading for a column of bare numbers."""
    if is_bytes(resource):
        return f"{resource} (GiB)"
    return "cpu (cores)" if resource == quantity.CPU else resource


def all_spelled(units: Mapping[str, float]) -> str:
    return ", ".join(spelled(*each) for each in units.items()) or "nothing"


def rounded(value: float) -> float:
    return value if value < 1 else round(value, 1 if value < 100 else 0)


def number(value: float) -> str:
    if 0 < abs(value) < 1:
        return f"{value:.3g}"
    return f"{value:,.{1 if abs(value) >= 100 else 3}f}".rstrip("0").rstrip(".")


def money(amount: float, currency: str) -> str:
    decimals = 0 if amount >= 100 or amount == int(amount) else 2
    return with_currency(f"{amount:,.{decimals}f}", currency)


def with_currency(figure: str, currency: str) -> str:
    return f"{figure} {currency}" if currency.isalpha() else currency + figure


def is_bytes(resource: str) -> bool:
    is_huge = resource.startswith(quantity.HUGEPAGES_PREFIX)
    return is_huge or resource in (quantity.MEMORY, quantity.EPHEMERAL_STORAGE)
