"""Reads prices from a table, as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from lambdag.model.errors import BadInput

_DELIMITERS = ",;\t"
_RESOURCE = ("resource", "resources")
_INSTANCE = ("instancetype", "instancetypes", "instance")
_MONTHLY = ("monthlyprice", "pricepermonth", "pricemonth", "monthly")
_HOURLY = ("hourlyprice", "priceperhour", "pricehour", "hourly")
_PRICE = ("price", *_MONTHLY, *_HOURLY)
_OTHER_PERIOD = re.compile(r"hour|\bhrs?\b|/\s*[hdy]\b|\bday|daily|week|year|annu", re.IGNORECASE)
_SIGN = r"[$€£¥₹]|[A-Z]{3}"
_CURRENCIES = {"USD": "$", "EUR": "€", "GBP": "£"}
_AMOUNT = re.compile(
    rf"({_SIGN})?\s*([-+]?[0-9.,][0-9.,\s'\u2019]*?([eE][-+]?[0-9]+)?)\s*({_SIGN})?"
)
_EITHER = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,500 or 1.500
_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[-+]?([0-9]*|[1-9][0-9]{{0,2}}([{group}][0-9]{{2,3}})*[{group}][0-9]{{3}})"
        rf"([{mark}][0-9]*)?([eE][-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}


class Entry(NamedTuple):
    """One price as it was written, with its place in the file for errors."""

    place: str
    name: str
    is_instance: bool
    price: float
    is_hourly: bool


class _Cell(NamedTuple):
    """A price whose decimal mark is not settled yet."""

    entry: Entry
    digits: str
    currency: str


def read(data: bytes) -> tuple[str, list[Entry]]:
    """The currency, if the table names one, and the prices."""
    try:
        text = data.decode()
    except UnicodeError:
        raise BadInput('it is not UTF-8 text; save it as "CSV UTF-8"') from None
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter)
        above: list[str] = []
        for _, header in rows:
            above += header
            if not _is_header(header):
                continue
            cells = [cell for line, row in rows if (cell := _cell(header, above, line, row))]
            mark = _decimal_mark(cells, delimiter)
            return _currency(header, cells), [_settled(cell, mark) for cell in cells]
    raise BadInput(
        "found no header row. It needs a column named resource or instance type,"
        " and one named monthly price or hourly price"
    )


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise BadInput(f"line {reader.line_num}: {error}") from None


def _title(cell: str) -> str:
    """Without a currency, as in "Price (EUR)"."""
    return re.sub(r"[^a-z]", "", re.sub(rf"\(({_SIGN})\)", "", cell).lower())


def _is_header(cells: list[str]) -> bool:
    titles = set(map(_title, cells))
    return not titles.isdisjoint(_RESOURCE + _INSTANCE) and not titles.isdisjoint(_PRICE)


def _cell(header: list[str], above: list[str], line: int, row: list[str]) -> _Cell | None:
    place, titles = f"line {line}", list(map(_title, header))
    if _is_header(row):
        if list(map(_title, row)) != titles:
            raise BadInput(f"{place}: a second header; put all prices in one table")
        return None
    if not any(row) or row[0].startswith("#"):
        return None
    if any(row[len(header) :]):
        raise BadInput(f"{place}: more cells than the header has; quote a decimal comma")
    filled = [(title, text) for title, text in zip(titles, row, strict=False) if text]
    names = [each for each in filled if each[0] in _RESOURCE + _INSTANCE]
    if not (prices := [each for each in filled if each[0] in _PRICE]):
        return None
    if len(names) != 1:
        raise BadInput(f"{place}: a price needs either a resource or an instance type")
    (kind, name), (period, written) = names[0], min(prices, key=lambda each: each[0] in _HOURLY)
    if period == "price" and any(map(_OTHER_PERIOD.search, above + row)):
        raise BadInput(f"{place}: name the column hourly price or monthly price, to say which")
    if (match := _AMOUNT.fullmatch(written)) is None:
        raise BadInput(f"{place}: expected a price such as 34.50, not {written[:40]!r}")
    entry = Entry(place, name, kind in _INSTANCE, 0, period in _HOURLY)
    return _Cell(entry, re.sub(r"[\s'\u2019]", "", match[2]), match[1] or match[4] or "")


def _decimal_mark(cells: list[_Cell], delimiter: str) -> str:
    """The first price that can be read only one way settles it for the table."""
    for cell in cells:
        marks = [mark for mark, form in _BY_DECIMAL_MARK.items() if form.fullmatch(cell.digits)]
        if len(marks) == 1:
            return marks[0]
    for cell in cells:
        if _EITHER.fullmatch(cell.digits) and (delimiter != "," or "," in cell.digits):
            whole, fraction = re.split("[.,]", cell.digits)
            raise BadInput(
                f"{cell.entry.place}: {cell.digits} can be read two ways;"
                f" write {whole}{fraction} or {whole}.{fraction}0"
            )
    return "."


def _settled(cell: _Cell, mark: str) -> Entry:
    if not (_BY_DECIMAL_MARK[mark].fullmatch(cell.digits) and re.match(r"[-+.,]*\d", cell.digits)):
        raise BadInput(
            f"{cell.entry.place}: {cell.digits[:40]!r} is not a number with {mark!r} as its"
            " decimal mark, which the table uses"
        )
    digits = cell.digits.replace("," if mark == "." else ".", "").replace(mark, ".")
    return cell.entry._replace(price=float(digits))


def _currency(header: list[str], cells: list[_Cell]) -> str:
    of_prices = " ".join(each for each in header if _title(each) in _PRICE)
    named = [*re.findall(rf"\(({_SIGN})\)", of_prices), *(cell.currency for cell in cells)]
    if len(signs := sorted({_CURRENCIES.get(each, each) for each in named if each})) > 1:
        raise BadInput(f"it mixes the currencies {' and '.join(signs)}")
    return "".join(signs)
