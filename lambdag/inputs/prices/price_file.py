"""Reads a user's prices, from YAML or CSV."""

import math
import re
from pathlib import Path
from typing import Any, Literal

import msgspec

from lambdag.inputs.files import documents
from lambdag.inputs.prices import price_table
from lambdag.inputs.prices.price_table import Entry
from lambdag.model.api import wire
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.prices import DEFAULT_PRICES, HOURS_PER_MONTH, Prices

_MOST = 1e12
_YAML_START = re.compile(rb"\A\s*[{\[]|^\s*(resources|instanceTypes)\s*:", re.MULTILINE)


class _Document(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    currency: str = ""
    per: Literal["month", "hour"] = "month"
    resources: dict[str, Any] | None = None
    instance_types: dict[str, Any] | None = None


def load_prices(path: Path | None) -> Prices:
    if path is None:
        return DEFAULT_PRICES
    with errors_at(documents.source_name(path)):
        data, suffix = documents.read_utf8(path), path.suffix.lower()
        if suffix in (".yaml", ".yml", ".json") or (suffix != ".csv" and _YAML_START.search(data)):
            currency, entries = _from_yaml(data)
        else:
            currency, entries = price_table.read(data)
        if not entries:
            raise BadInput("it has no prices")
        return Prices("file", currency, _monthly(entries, False), _monthly(entries, True))


def _from_yaml(data: bytes) -> tuple[str, list[Entry]]:
    found = list(documents.parse(data))
    if len(found) != 1 or not isinstance(found[0], dict):
        raise BadInput("expected one document, with the key resources or instanceTypes")
    try:
        document = wire.decode(found[0], _Document)
    except BadInput as error:
        raise BadInput(f"{error}; the keys are currency, per, resources, instanceTypes") from None
    entries = []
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
                    Entry(place, name, key != "resources", _number(place, price), is_hourly)
                )
    return document.currency[:8], entries


def _number(place: str, written: object) -> float:
    try:
        return float(str(written))
    except ValueError:
        raise BadInput(f"{place}: expected a number such as 34.50, not {written!r:.40}") from None


def _monthly(entries: list[Entry], of_instances: bool) -> dict[str, float]:
    prices: dict[str, float] = {}
    for each in (each for each in entries if each.is_instance == of_instances):
        if not (math.isfinite(each.price) and 0 <= each.price <= _MOST):
            raise BadInput(
                f"{each.place}: a price must be from 0 to {_MOST:,.0f}, not {each.price}"
            )
        price = each.price * (HOURS_PER_MONTH if each.is_hourly else 1)
        if prices.setdefault(each.name.strip().lower(), price) != price:
            raise BadInput(f"{each.place}: {each.name} already has another price")
    return prices
