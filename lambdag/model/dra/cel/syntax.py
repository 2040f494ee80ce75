"""What can be told from a selector's text: the fields that it reads, and how much work it is."""

import re
from typing import NamedTuple

_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")
    | [bB]?(?:'''(?:\\.|.)*?'''|\"\"\"(?:\\.|.)*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")
    | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)
_PLAIN_TEXT = r"""(?:'[^'\\]*'|"[^"\\]*")"""
_STEP = rf"(?:\. (?:\? )?(\w+)|\[ (?:\? )?({_PLAIN_TEXT}) \])"
_FIELD = re.compile(rf"device \. (?:attributes|capacity) {_STEP} {_STEP}(?! \()")
_MAPS = ("attributes", "capacity")
_LOOPS = (
    *("all", "exists", "exists_one", "existsOne", "map", "filter", "sortBy"),
    *("transformList", "transformMap", "transformMapEntry"),
)
MAX_ITERATIONS = 10_000  # The engine's own limit.
RANGE_GUARD = "limitedLength"
_USUAL_LENGTH = 16


class Reading(NamedTuple):
    """What the text of a selector tells before it is compiled."""

    text: str  # Rewritten: an unknown domain reads as an empty map, and a range has a limit.
    fields: tuple[str, ...] | None  # The domain/name pairs that it reads. None if it may read any.
    steps: int  # An estimate, for one device.


def read(expression: str) -> Reading:
    found = [each for each in _TOKEN.finditer(expression) if not each[0].startswith("//")]
    tokens = [each[0] for each in found]
    return Reading(_rewritten(expression, found), _fields(tokens), _steps(tokens))


def _rewritten(expression: str, found: list[re.Match[str]]) -> str:
    tokens, inserts = [each[0] for each in found], []
    for at in range(len(tokens) - 4):
        if tokens[at : at + 4] == ["lists", ".", "range", "("]:
            end = _closing(tokens, at + 3)
            inserts += [(found[at + 3].end(), f"{RANGE_GUARD}("), (found[end].end(), ")")]
        is_map = tokens[at : at + 2] == ["device", "."] and tokens[at + 2] in _MAPS
        if not is_map or tokens[at + 4] == "?":
            continue
        if tokens[at + 3] == "[":
            end = _closing(tokens, at + 3)
        # Neither a method of the map, nor `has(device.attributes.domain)`.
        elif tokens[at + 3] == "." and tokens[at + 5 : at + 6] in (["."], ["["]):
            end = at + 4
        else:
            continue
        inserts += [(found[at + 3].end(), "?"), (found[end].end(), ".orValue(dyn({}))")]
    for position, text in sorted(inserts, reverse=True):
        expression = expression[:position] + text + expression[position:]
    return expression


def _closing(tokens: list[str], opening: int) -> int:
    depth = 0
    for at in range(opening, len(tokens)):
        depth += (tokens[at] in ("(", "[", "{")) - (tokens[at] in (")", "]", "}"))
        if not depth:
            return at
    return len(tokens) - 1


def _fields(tokens: list[str]) -> tuple[str, ...] | None:
    fields = set()
    for at in (at for at, token in enumerate(tokens) if token == "device"):
        if tokens[at + 1 : at + 3] in ([".", "driver"], [".", "allowMultipleAllocations"]):
            continue
        # An optional domain shows whether the device has any field in it.
        match = _FIELD.match(" ".join(tokens[at : at + 12]) + " ")
        if match is None or tokens[at + 4] == "?" or match.string[match.end()] != " ":
            return None
        domain, name = (part.strip("'\"") for part in match.groups() if part is not None)
        fields.add(f"{domain}/{name}")
    return tuple(sorted(fields))


def _steps(tokens: list[str]) -> int:
    """Loops multiply the work, and so does each step that can make a text or a list longer."""
    calls = [at + 1 for at, token in enumerate(tokens[:-2]) if token == "range"]
    ranges = ["".join(tokens[at + 1 : _closing(tokens, at)]) for at in calls]
    longest = max(
        [_USUAL_LENGTH, *(int(n[:9]) if n.isdecimal() else MAX_ITERATIONS for n in ranges)]
    )
    repeats, growth = [1] * len(tokens), 1
    for at, token in enumerate(tokens[:-2]):
        if token == "[":
            longest = max(longest, tokens[at : _closing(tokens, at)].count(",") + 1)
        if tokens[at + 1] != "(":
            continue
        end = _closing(tokens, at + 1)
        if token == "range":
            repeats[at] *= longest
        elif token == "replace":
            growth *= max(len(tokens[end - 1]) - 2, 1) if end == at + 5 else _USUAL_LENGTH
        if token in _LOOPS or token == "bind":
            name, inside = tokens[at + 2], range(at + 3, end)
            growth *= max(
                sum(tokens[i] == name and "+" in tokens[i - 1 : i + 2] for i in inside), 1
            )
            for position in inside if token in _LOOPS else ():
                repeats[position] = min(repeats[position] * longest, MAX_ITERATIONS)
    return sum(repeats) * growth
