"""Reads prices from a table."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lambdag.inputs.prices import table
from lambdag.inputs.prices.table import Number, Row, Table
from lambdag.model.errors import BadInput

_RESOURCE = ("resource", "resources")
INSTANCE = ("instancetype", "instancetypes", "instance")
_MONTHLY = ("monthlyprice", "pricepermonth", "pricemonth", "monthly")
_HOURLY = ("hourlyprice", "priceperhour", "pricehour", "hourly")
PRICE = ("price", *_MONTHLY, *_HOURLY)
_OTHER_PERIOD = re.compile(r"hour|\bhrs?\b|/\s*[hdy]\b|\bday|daily|week|year|annu", re.IGNORECASE)
_SIGN = r"[$€£¥₹]|[A-Z]{3}"
_CURRENCIES = {"USD": "$", "EUR": "€", "GBP": "£"}
_AMOUNT = re.compile(rf"({_SIGN})?\s*({table.DIGITS})\s*({_SIGN})?")


class Entry(NamedTuple):
    """One price as it was written, with its place in the file for errors."""

    place: str
    name: str
    is_instance: bool
    price: float
    is_hourly: bool


class PriceCell(NamedTuple):
    """The price in a row."""

    number: Number
    is_hourly: bool
    currency: str


def read(data: bytes) -> tuple[str, list[Entry]]:
    """The currency, if the table names one, and the prices."""
    columns = (
        "a column named resource or instance type, and one named monthly price or hourly price"
    )
    found = table.read(data, _is_header, columns)
    priced = [(row, cell) for row in found.rows if (cell := price_in(found, row))]
    mark = table.decimal_mark([cell.number for _, cell in priced], found.delimiter)
    return currency_of(found, (cell for _, cell in priced)), [
        Entry(row.place, *_subject(found, row), cell.number.value(mark), cell.is_hourly)
        for row, cell in priced
    ]


def title(cell: str) -> str:
    """Without a currency, as in "Price (EUR)"."""
    return table.letters(re.sub(rf"\(({_SIGN})\)", "", cell))


def price_in(found: Table, row: Row) -> PriceCell | None:
    if not (prices := _filled(found, row, PRICE)):
        return None
    period, written = min(prices, key=lambda each: each[0] in _HOURLY)
    if period == "price" and any(map(_OTHER_PERIOD.search, found.above + row.cells)):
        raise BadInput(f"{row.place}: name the column hourly price or monthly price, to say which")
    if (match := _AMOUNT.fullmatch(written)) is None:
        raise BadInput(f"{row.place}: expected a price such as 34.50, not {written[:40]!r}")
    return PriceCell(Number(row.place, match[2]), period in _HOURLY, match[1] or match[3] or "")


def currency_of(found: Table, cells: Iterable[PriceCell]) -> str:
    of_prices = " ".join(each for each in found.header if title(each) in PRICE)
    return one_currency(
        [*re.findall(rf"\(({_SIGN})\)", of_prices), *(cell.currency for cell in cells)]
    )


def one_currency(named: Iterable[str]) -> str:
    """The sign that all of these mean. Empty if they name none."""
    if len(signs := sorted({_CURRENCIES.get(each, each) for each in named if each})) > 1:
        raise BadInput(f"it mixes the currencies {' and '.join(signs)}")
    return "".join(signs)


def _is_header(cells: list[str]) -> bool:
    titles = set(map(title, cells))
    return not titles.isdisjoint(_RESOURCE + INSTANCE) and not titles.isdisjoint(PRICE)


def _filled(found: Table, row: Row, titles: tuple[str, ...]) -> list[tuple[str, str]]:
    """The title and text of each cell that the row has in these columns."""
    cells = zip(map(title, found.header), row.cells, strict=True)
    return [(column, text) for column, text in cells if text and column in titles]


def _subject(found: Table, row: Row) -> tuple[str, bool]:
    """What the row prices, and whether that is an instance type."""
    if len(names := _filled(found, row, _RESOURCE + INSTANCE)) != 1:
        raise BadInput(f"{row.place}: a price needs either a resource or an instance type")
    return names[0][1], names[0][0] in INSTANCE
