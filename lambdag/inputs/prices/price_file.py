"""Reads a user's prices, from YAML or CSV."""

import math
import re
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from lambdag.inputs.files import documents
from lambdag.inputs.prices import price_table
from lambdag.inputs.prices.price_table import Entry
from lambdag.model.api import wire
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.prices import DEFAULT_PRICES, HOURS_PER_MONTH, Prices

_Shape = TypeVar("_Shape", bound=msgspec.Struct)
_MOST = 1e12
_YAML_START = re.compile(rb"\A\s*[{\[]|^[\s-]*(resources|instanceTypes|name)\s*:", re.MULTILINE)


class _Document(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    currency: str = ""
    per: Literal["month", "hour"] = "month"
    resources: dict[str, Any] | None = None
    instance_types: dict[str, Any] | None = None


def load_prices(path: Path | None) -> Prices:
    if path is None:
        return DEFAULT_PRICES
    with errors_at(documents.source_name(path)):
        data = documents.read_utf8(path)
        currency, entries = (_from_yaml if is_yaml(path, data) else price_table.read)(data)
        if not entries:
            raise BadInput("it has no prices")
        return Prices("file", currency, _monthly(entries, False), _monthly(entries, True))


def is_yaml(path: Path, data: bytes) -> bool:
    """Whether a file of prices or node types is YAML or JSON, and not a table."""
    if (suffix := path.suffix.lower()) in (".yaml", ".yml", ".json"):
        return True
    return suffix != ".csv" and _YAML_START.search(data) is not None


def decode(written: wire.Json, shape: type[_Shape]) -> _Shape:
    """An error lists the keys that there are."""
    try:
        return wire.decode(written, shape)
    except BadInput as error:
        keys = ", ".join(shape.__struct_encode_fields__)
        raise BadInput(f"{error}; the keys are {keys}") from None


def per_month(place: str, price: float, is_hourly: bool) -> float:
    if not (math.isfinite(price) and 0 <= price <= _MOST):
        raise BadInput(f"{place}: a price must be from 0 to {_MOST:,.0f}, not {price}")
    return price * (HOURS_PER_MONTH if is_hourly else 1)


def _from_yaml(data: bytes) -> tuple[str, list[Entry]]:
    found = list(documents.parse(data))
    if len(found) != 1 or not isinstance(found[0], dict):
        raise BadInput("expected one document, with the key resources or instanceTypes")
    document, entries = decode(found[0], _Document), []
    for key, prices in (
        ("resources", document.resources),
        ("instanceTypes", document.instance_types),
    ):
        for name, price in (prices or {}).items():
            place, is_hourly = f"{key}.{name}", document.per == "hour"
            if price is None and re.fullmatch(r"[0-9.]+", str(name)):
                raise BadInput(f"{key}: {name} stands alone; write prices without commas")
            if price is not None:
                entries.append(
                    Entry(place, name, key != "resources", number(place, price), is_hourly)
                )
    return document.currency[:8], entries


def number(place: str, written: object) -> float:
    try:
        return float(str(written))
    except ValueError:
        raise BadInput(f"{place}: expected a number such as 34.50, not {written!r:.40}") from None


def _monthly(entries: list[Entry], of_instances: bool) -> dict[str, float]:
    prices: dict[str, float] = {}
    for each in (each for each in entries if each.is_instance == of_instances):
        price = per_month(each.place, each.price, each.is_hourly)
        if prices.setdefault(each.name.strip().lower(), price) != price:
            raise BadInput(f"{each.place}: {each.name} already has another price")
    return prices
