"""The devices' attributes as codes, in the form that `kernels/dra/value_sets.py` reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lambdag.kernels.dra.value_sets import LACKING
from lambdag.kernels.jit import Codes
from lambdag.model.dra.devices import Attribute, Device


class ValueSets(NamedTuple):
    """Some attributes of every device. Within an attribute, equal sets share a code."""

    codes: Codes  # [attribute, device]
    lists: Codes  # Empty if no device has several values.


class Encoder:
    """Gives codes to the values of one attribute."""

    def __init__(self, name: str, takes_first: bool) -> None:
        self._name = name
        self._count = 1 if takes_first else None
        self._known: dict[Attribute | None, int] = {None: LACKING}
        self._values: dict[tuple[str, object], int] = {}
        self._sets: dict[frozenset[int], int] = {frozenset(): LACKING}
        self.lists: list[int] = []

    def encode(self, devices: Sequence[Device]) -> list[int]:
        found = [each.attributes.get(self._name) for each in devices]
        for attribute in dict.fromkeys(found):
            if attribute is not None and attribute not in self._known:
                self._known[attribute] = self._code(attribute)
        return [self._known[each] for each in found]

    def _code(self, attribute: Attribute) -> int:
        values = self._values
        items = ((attribute.type, each) for each in attribute.items[: self._count])
        codes = frozenset(values.setdefault(each, len(values) + 1) for each in items)
        if len(codes) == 1:
            return min(codes)
        if codes not in self._sets:
            self.lists = self.lists or [0]  # No negative code can point at the first place.
            self._sets[codes] = -len(self.lists)
            self.lists += [len(codes), *codes]
        return self._sets[codes]


def stacked(columns: Sequence[tuple[Codes, list[int]]], size: int) -> ValueSets:
    """Puts attributes together, each given as its codes and its encoder's lists."""
    codes, lists = np.empty((len(columns), size), np.int32), list[int]()
    for line, (column, own) in zip(codes, columns, strict=True):
        line[:] = np.where(column < 0, column - len(lists), column) if own else column
        lists += own
    return ValueSets(codes, np.array(lists, np.int32))
