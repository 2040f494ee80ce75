"""The functions that Kubernetes adds to CEL: quantities, versions, regular expressions and lists.

The engine has no custom types, so a quantity or a version is tagged bytes. Equal values have equal
bytes, and their order as bytes is their order as values. Numbers are spelled in hex, since the
engine cuts bytes short at a zero.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import re2
from cel_expr_python import cel

from lambdag.model.dra.cel import syntax
from lambdag.model.values import quantity

_QUANTITY, _VERSION = b"q", b"v"
_NANOS = 10**9
_OFFSET = 1 << 191
_NUMBER = "(0|[1-9][0-9]{0,17})"
_LABELS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_LABELS}))?(?:\+{_LABELS})?")
_RELEASE = b"~"  # It sorts after every pre-release.


def quantity_value(nanos: int) -> bytes:
    return b"%s%048x" % (_QUANTITY, max(-_OFFSET, min(nanos, _OFFSET - 1)) + _OFFSET)


def version_value(text: str, normalize: bool = False) -> bytes:
    if (match := _SEMVER.fullmatch(_normalized(text) if normalize else text)) is None:
        raise ValueError(f"{text[:40]!r} is not a version such as 1.2.3")
    numbers = b"".join(b"%016x" % int(each) for each in match.groups()[:3])
    if match[4] is None:
        return _VERSION + numbers + _RELEASE
    labels = (f"\1{e:0>64}" if e.isdigit() else f"\2{e}" for e in match[4].split("."))
    return _VERSION + numbers + "".join(labels).encode()


def _normalized(text: str) -> str:
    head, mark, tail = [*re.split("([-+])", text.removeprefix("v"), maxsplit=1), "", ""][:3]
    parts = [re.sub("^0+(?=[0-9])", "", each) for each in head.split(".")]
    return ".".join(parts + ["0"] * (0 if mark else 3 - len(parts))) + mark + tail


def _quantity(text: str) -> bytes:
    return quantity_value(quantity.parse_scaled(text, digits=9))


def _nanos(value: bytes | int) -> int:
    if isinstance(value, int):
        return value * _NANOS
    if value[:1] != _QUANTITY:
        raise ValueError("expected a quantity")
    return int(value[1:], 16) - _OFFSET


def _is_integer(value: bytes) -> bool:
    whole, rest = divmod(_nanos(value), _NANOS)
    return not rest and -(2**63) <= whole < 2**63


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not a 64-bit integer")
    return _nanos(value) // _NANOS


def _compare(first: bytes, second: bytes) -> int:
    if first[:1] != second[:1]:
        raise ValueError("a quantity and a version cannot be compared")
    return (first > second) - (first < second)


def _part(position: int, value: bytes) -> int:
    if value[:1] != _VERSION:
        raise ValueError("expected a version")
    return int(value[1 + 16 * position :][:16], 16)


def _succeeds(parse: Callable[..., bytes], *arguments: Any) -> bool:
    try:
        return bool(parse(*arguments))
    except ValueError:
        return False


def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    options = re2.Options()
    options.log_errors = False
    found = [each.group() for each in re2.finditer(pattern, text, options)]
    return found if limit < 0 else found[:limit]


def _includes(target: object, wanted: object) -> bool:
    """A scalar is a list of one. Python alone would find `1` and `true` equal."""
    items = target if isinstance(target, list) else [target]
    return any(each == wanted and type(each) is type(wanted) for each in items)


def _limited_length(length: int) -> int:
    if length > syntax.MAX_ITERATIONS:
        raise ValueError(f"it is too costly: a range of more than {syntax.MAX_ITERATIONS:,} items")
    return length


def declarations() -> list[cel.FunctionDecl]:
    types = cel.Type
    tagged, text, whole, truth = types.BYTES, types.STRING, types.INT, types.BOOL
    anything, texts = types.List(types.DYN), types.List(text)
    overloads: defaultdict[str, list[cel.Overload]] = defaultdict(list)

    def declare(
        name: str, takes: Sequence[cel.Type], gives: cel.Type, body: Callable[..., Any]
    ) -> None:
        """A name that starts with a dot is a method."""
        own = overloads[name.removeprefix(".")]
        own.append(cel.Overload(f"{name}{len(own)}", gives, takes, name.startswith("."), body))

    declare("quantity", [text], tagged, _quantity)
    declare("isQuantity", [text], truth, functools.partial(_succeeds, _quantity))
    declare(".isInteger", [tagged], truth, _is_integer)
    declare(".asInteger", [tagged], whole, _as_integer)
    declare(".asApproximateFloat", [tagged], types.DOUBLE, lambda q: _nanos(q) / _NANOS)
    for name in ("sign", ".sign"):
        declare(name, [tagged], whole, lambda q: _compare(q, quantity_value(0)))
    for other in (tagged, whole):
        declare(".add", [tagged, other], tagged, lambda a, b: quantity_value(_nanos(a) + _nanos(b)))
        declare(".sub", [tagged, other], tagged, lambda a, b: quantity_value(_nanos(a) - _nanos(b)))
    for takes in ([text], [text, truth]):
        declare("semver", takes, tagged, version_value)
        declare("isSemver", takes, truth, functools.partial(_succeeds, version_value))
    for position, name in enumerate((".major", ".minor", ".patch")):
        declare(name, [tagged], whole, functools.partial(_part, position))
    declare(".compareTo", [tagged, tagged], whole, _compare)
    declare(".isGreaterThan", [tagged, tagged], truth, lambda a, b: _compare(a, b) > 0)
    declare(".isLessThan", [tagged, tagged], truth, lambda a, b: _compare(a, b) < 0)
    declare(".find", [text, text], text, lambda a, b: "".join(_find_all(a, b, 1)))
    for takes in ([text, text], [text, text, whole]):
        declare(".findAll", takes, texts, _find_all)
    declare(syntax.RANGE_GUARD, [whole], whole, _limited_length)
    declare(".sum", [anything], types.DYN, sum)
    declare(".min", [anything], types.DYN, min)
    declare(".max", [anything], types.DYN, max)
    declare(".isSorted", [anything], truth, lambda items: items == sorted(items))
    scalars = (whole, truth, text, tagged)
    for takes_both in itertools.product((anything, *scalars), scalars):
        declare(".includes", takes_both, truth, _includes)
    return [cel.FunctionDecl(name, each) for name, each in overloads.items()]
