"""Reads node types from a table."""

import re
import unicodedata
from typing import NamedTuple

from lambdag.inputs.prices import node_type, price_table, table
from lambdag.inputs.prices.node_type import NodeType, NodeTypes
from lambdag.inputs.prices.price_file import per_month
from lambdag.inputs.prices.table import Number, Row
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.values import quantity, units

_TITLES = {
    "name": (
        "name",
        "type",
        "nodetype",
        "machinetype",
        "nodekubernetesioinstancetype",
        *price_table.INSTANCE,
    ),
    "zones": ("zones", "zone", "availabilityzones", "availabilityzone", "topologykubernetesiozone"),
    "labels": ("labels", "label"),
    "taints": ("taints", "taint"),
    "max": ("max", "maximum", "maxnodes", "maxcount"),
    "price": price_table.PRICE,
    quantity.CPU: ("cpu", "cpus", "vcpu", "vcpus", "cores", "cpucores"),
    quantity.MEMORY: ("memory", "mem", "ram"),
    node_type.GPU: ("gpu", "gpus", "gpucount"),
    node_type.NVIDIA_GPU: ("nvidiagpu", "nvidiagpus"),
    quantity.PODS: ("pods", "maxpods"),
    quantity.EPHEMERAL_STORAGE: ("ephemeralstorage",),
}
_FIELD_OF = {title: field for field, titles in _TITLES.items() for title in titles}
_ACCELERATORS = ("accelerator", "accelerators", "tpu", "tpus")
_SUMS = ("total", "totals", "subtotal", "grandtotal", "sum")
_NOTHING = ("", "-", "\u2013", "\u2014", "n/a", "none")  # A zero, as accounts and vendors write it.
_HEADING = re.compile(r"(.*?)(?:\s*[(\[]\s*(.*?)\s*[)\]]|[\s_]+([KMGT]i?B|[KMGT]i))?", re.I | re.S)
_AMOUNT = re.compile(rf"({table.DIGITS})\s*([A-Za-z]*)")
_SIZES = {f"{p}{i}b".lower(): f"{p}{i}" for p in "MGT" for i in ("", "i")} | {"kib": "Ki"}
_SIZES |= {suffix.lower(): suffix for suffix in ("Ki", "Mi", "Gi", "Ti")} | {"bytes": ""}
_COUNTS = {"cores": "", "vcpu": "", "vcpus": "", "count": "", "millicores": "m"}


class _Column(NamedTuple):
    """What a column holds: a key of `_TITLES`, a resource's name, or nothing that is read."""

    field: str
    unit: str = ""  # That of its bare numbers.


def read(data: bytes) -> NodeTypes:
    needed = "a column named type, and columns such as cpu, memory and monthly price"
    found = _with_costs_as_prices(table.read(data, _is_header, needed))
    columns = list(map(_column, found.header))
    unused = [
        cell for cell, each in zip(found.header, columns, strict=True) if cell and not each.field
    ]
    _check_header(columns, unused)
    rows = [row for row in found.rows if not _is_no_type(row)]
    prices = [price_table.price_in(found, row) for row in rows]
    amounts = [_amounts(columns, row) for row in rows]
    numbers = [each.number for each in prices if each]
    numbers += [number for of_row in amounts for number, _ in of_row.values()]
    mark, types = table.decimal_mark(numbers, found.delimiter), []
    for row, price, of_row in zip(rows, prices, amounts, strict=True):
        texts = {each.field: text for each, text in zip(columns, row.cells, strict=True)}
        texts = {name: text for name, text in texts.items() if not _is_number(name)}
        texts |= {name: f"{each.value(mark):.15g}{unit}" for name, (each, unit) in of_row.items()}
        monthly = price and per_month(row.place, price.number.value(mark), price.is_hourly)
        with errors_at(row.place):
            types.append(_node_type(row.place, texts, monthly))
    return NodeTypes(types, price_table.currency_of(found, filter(None, prices)), unused)


def _with_costs_as_prices(found: table.Table) -> table.Table:
    """Beside a price, a cost may be that of all the nodes. With no period, it may be anything."""
    if any(price_table.title(each) in price_table.PRICE for each in found.header):
        return found

    def renamed(heading: str) -> str:
        price = re.sub("cost", "price", heading, flags=re.I)
        return price if price_table.title(price) in set(price_table.PRICE) - {"price"} else heading

    return found._replace(header=list(map(renamed, found.header)))


def _column(heading: str) -> _Column:
    if price_table.title(heading) in price_table.PRICE:
        return _Column("price")
    match = _HEADING.fullmatch(unicodedata.normalize("NFKC", heading))
    assert match is not None
    name, unit = match[1], (match[2] or match[3] or "").replace(" ", "")
    resource = name if name.startswith(quantity.HUGEPAGES_PREFIX) else name.lower()
    field = _FIELD_OF.get(table.letters(name), resource if node_type.is_resource(resource) else "")
    return _Column(field, unit)


def _is_header(cells: list[str]) -> bool:
    fields = {_column(cell).field for cell in cells} - {""}
    return "name" in fields and len(fields) > 1


def _check_header(columns: list[_Column], unused: list[str]) -> None:
    fields = [each.field for each in columns if each.field not in ("", "price")]
    if twice := next((each for each in fields if fields.count(each) > 1), None):
        raise BadInput(f"two columns give the {twice}")
    if not any("/" in each or each == node_type.GPU for each in fields):
        for heading in (each for each in unused if table.letters(each) in _ACCELERATORS):
            raise BadInput(f"name the column {heading!r} after its resource, as in nvidia.com/gpu")
    if any(each.field == "price" and each.unit for each in columns):
        raise BadInput("name the column hourly price or monthly price, with a currency as in (EUR)")


def _is_no_type(row: Row) -> bool:
    """A row of sums, or a line of words below the table. No type's name has a space."""
    first, *others = row.cells
    return table.letters(first) in _SUMS or (" " in first and not any(others))


def _is_number(field: str) -> bool:
    return field == "max" or node_type.is_resource(field)


def _amounts(columns: list[_Column], row: Row) -> dict[str, tuple[Number, str]]:
    """The row's numbers but its price, each with the suffix that makes it a quantity."""
    found = {}
    for (name, of_column), text in zip(columns, row.cells, strict=True):
        if text.lower() not in _NOTHING and _is_number(name):
            if (match := _AMOUNT.fullmatch(text)) is None:
                raise BadInput(f"{row.place}: {name}: expected a number, not {text[:40]!r}")
            unit, suffixes = match[2] or of_column, _COUNTS
            if units.is_bytes(name):
                suffixes = _SIZES
            found[name] = Number(row.place, match[1]), suffixes.get(unit.lower(), unit)
    return found


def _node_type(place: str, texts: dict[str, str], price: float | None) -> NodeType:
    def items(field: str) -> list[str]:
        return re.findall(r"[^\s,;|]+", texts.get(field, ""))

    if bare := next((each for each in items("labels") if "=" not in each), None):
        raise BadInput(f"labels: expected key=value, not {bare[:80]!r}")
    if (most := texts.get("max")) and not most.isdigit():
        raise BadInput(f"max: expected a whole number, not {most}")
    resources = {name: text for name, text in texts.items() if text and node_type.is_resource(name)}
    found = NodeType(
        place,
        texts["name"],
        node_type.allocatable(resources),
        price,
        tuple(items("zones")),
        dict(each.partition("=")[::2] for each in items("labels")),
        tuple(map(node_type.taint_from_text, items("taints"))),
        int(most) if most else None,
    )
    return node_type.check(found)
