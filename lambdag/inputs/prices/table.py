"""Reads a table and its numbers, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lambdag.model.errors import BadInput

DIGITS = r"[-+]?[0-9.,][0-9.,\s'\u2019]*?(?:[eE][-+]?[0-9]+)?"
_DELIMITERS = ",;\t"
_EITHER = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,500 or 1.500
_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[-+]?([0-9]*|[1-9][0-9]{{0,2}}([{group}][0-9]{{2,3}})*[{group}][0-9]{{3}})"
        rf"([{mark}][0-9]*)?([eE][-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}


class Row(NamedTuple):
    """The cells of one line, with its place in the file for errors."""

    place: str
    cells: list[str]


class Table(NamedTuple):
    """A header and the rows below it, without blank rows and comments."""

    header: list[str]
    rows: list[Row]
    above: list[str]  # The cells of the title rows and of the header.
    delimiter: str


class Number(NamedTuple):
    """A number as it was written. Its decimal mark is not settled yet."""

    place: str
    written: str

    @property
    def digits(self) -> str:
        return re.sub(r"[\s'\u2019]", "", self.written)

    def value(self, mark: str) -> float:
        digits = self.digits
        if not (_BY_DECIMAL_MARK[mark].fullmatch(digits) and re.match(r"[-+.,]*\d", digits)):
            raise BadInput(
                f"{self.place}: {digits[:40]!r} is not a number with {mark!r} as its"
                " decimal mark, which the table uses"
            )
        return float(digits.replace("," if mark == "." else ".", "").replace(mark, "."))


def read(data: bytes, is_header: Callable[[list[str]], bool], columns: str) -> Table:
    """`columns` says what a header needs, for the error if there is none."""
    try:
        text = data.decode()
    except UnicodeError:
        raise BadInput('it is not UTF-8 text; save it as "CSV UTF-8"') from None
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter)
        above: list[str] = []
        for _, header in rows:
            above += header
            if is_header(header):
                return Table(header, list(_body(header, rows, is_header)), above, delimiter)
    raise BadInput(f"found no header row. It needs {columns}")


def letters(cell: str) -> str:
    """A heading, whatever its case, spaces and punctuation."""
    return re.sub(r"[^a-z]", "", cell.lower())


def decimal_mark(numbers: Sequence[Number], delimiter: str) -> str:
    """The first number that can be read only one way settles it for the table."""
    for each in numbers:
        marks = [mark for mark, form in _BY_DECIMAL_MARK.items() if form.fullmatch(each.digits)]
        if len(marks) == 1:
            return marks[0]
    for each in numbers:
        if _EITHER.fullmatch(each.digits) and (delimiter != "," or "," in each.digits):
            whole, fraction = re.split("[.,]", each.digits)
            raise BadInput(
                f"{each.place}: {each.digits} can be read two ways;"
                f" write {whole}{fraction} or {whole}.{fraction}0"
            )
    return "."


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield Row(f"line {reader.line_num}", [cell.strip() for cell in row])
    except csv.Error as error:
        raise BadInput(f"line {reader.line_num}: {error}") from None


def _body(
    header: list[str], rows: Iterator[Row], is_header: Callable[[list[str]], bool]
) -> Iterator[Row]:
    for place, cells in rows:
        if is_header(cells):
            if list(map(letters, cells)) != list(map(letters, header)):
                raise BadInput(f"{place}: a second header; put all rows in one table")
        elif any(cells) and not cells[0].startswith("#"):
            if any(cells[len(header) :]):
                raise BadInput(f"{place}: more cells than the header has; quote a decimal comma")
            yield Row(place, (cells + [""] * len(header))[: len(header)])
