"""Finds a figure on a page, and compares a text's figures with those that they come from."""

import re
from typing import NamedTuple

NUMBER = r"\d+(?:[,.]\d+)*"
UNIT = r"(?: ?(?P<unit>%|[mµn]?s|min|h|[KMG]i?B)(?!\w))?"
FIGURE = re.compile(rf"(?P<number>{NUMBER}){UNIT}")
# "One" is left out, since it is mostly no figure.
IN_WORDS = (
    r"\b(?:two|three|four|five|six|seven|eight|nine|ten|dozen|hundred|thousand|million"
    r"|twice|half|third|quarter|fifth|tenth)s?\b"
)


class Cell(NamedTuple):
    """The first figure in a cell of one of a section's tables. `row` has its first cells."""

    page: str
    heading: str
    row: tuple[str, ...]
    column: str

    def find(self, text):
        start, end = _section(text, self.heading)
        for table in re.compile(r"(?:^\|.*\n)+", re.M).finditer(text, start, end):
            header, _, *rows = _rows(text, table)
            if self.column not in (columns := list(map(_content, header))):
                continue
            first = ""
            for cells in rows:
                first = _content(cells[0]) or first  # An empty one continues the row above.
                if (first, *map(_content, cells[1:]))[: len(self.row)] == self.row:
                    return FIGURE.search(text, *cells[columns.index(self.column)].span())
        return None


class After(NamedTuple):
    """The figure that follows these words, in a section or else anywhere."""

    page: str
    words: str
    heading: str = ""

    def find(self, text):
        pattern = re.compile(_spaced(self.words) + FIGURE.pattern)
        return pattern.search(text, *_section(text, self.heading))


class Says(NamedTuple):
    """The source of a figure in words: the page must have these."""

    page: str
    words: str

    def find(self, text):
        return re.search(_spaced(self.words), text)


def wrong_figures(text, sources, read):
    """One line for each figure that differs from its source, is missing, or has no source.

    `sources` has passages of the text, with {} for each figure. `read` gives a page's text.
    """
    text, wrong = " ".join(text.split()), []
    for passage, places in sources.items():
        pattern = f"({NUMBER})".join(map(re.escape, passage.split("{}")))
        if (found := re.search(pattern, text)) is None:
            wrong.append(f"the text lacks: {passage}")
            continue
        shown = (FIGURE.match(text, found.start(at + 1)) for at in range(len(found.groups())))
        for place in places:
            figure = None if isinstance(place, Says) else next(shown)
            if (source := place.find(read(place.page))) is None:
                wrong.append(f"not found: {place}")
            elif figure and figure[0] != (right := _written_like(figure, source)):
                wrong.append(f"{figure[0]} should be {right}, by {place}")
        assert next(shown, None) is None, f"too few sources for: {passage}"
        text = text.replace(found[0], "", 1)
    rest = re.findall(f"{NUMBER}|{IN_WORDS}", text, re.I)
    return wrong + [f"{each} has no source" for each in rest]


def _written_like(shown, source):
    """The source's figure, rounded as the one that is shown. A table may have its unit on top."""
    decimals = len(shown["number"].partition(".")[2])
    number = f"{float(source['number'].replace(',', '')):,.{decimals}f}"
    unit = source if source["unit"] else shown
    return number + unit.string[unit.end("number") : unit.end()]


def _section(text, heading):
    if not heading:
        return 0, len(text)
    found = re.search(rf"^##+ {re.escape(heading)}\n.*?(?=^## |\Z)", text, re.M | re.S)
    return found.span() if found else (0, 0)


def _rows(text, table):
    for line in re.compile(r".+").finditer(text, *table.span()):
        yield list(re.compile(r"(?<=\|)[^|]+").finditer(text, *line.span()))


def _content(cell):
    return cell[0].replace("**", "").strip()


def _spaced(words):
    return r"\s+".join(map(re.escape, words.split(" ")))
