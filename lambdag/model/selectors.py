"""Label selectors and node selector terms."""

import re
from collections.abc import Mapping

import msgspec

from lambdag.model import wire

SET_OPERATORS = ("In", "NotIn")
PRESENCE_OPERATORS = ("Exists", "DoesNotExist")
NUMBER_OPERATORS = ("Gt", "Lt")
_INTEGER = re.compile(r"[+-]?[0-9]{1,64}")


class Requirement(msgspec.Struct, frozen=True, order=True, gc=False):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """`value` is None where the label is missing."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                number, bound = _int64(value), _int64(self.values[0])
                if number is None or bound is None:
                    return False
                return number > bound if self.operator == "Gt" else number < bound
        return False


# Every requirement must hold.
Selector = tuple[Requirement, ...]


class NodeTerm(msgspec.Struct, frozen=True, gc=False):
    labels: Selector
    name: Selector


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


def from_labels(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def from_label_selector(selector: wire.LabelSelector) -> Selector:
    return from_labels(selector.match_labels) + _from_expressions(selector.match_expressions)


def from_node_affinity(affinity: wire.NodeAffinity | None) -> tuple[NodeTerm, ...] | None:
    """The terms of which one must hold, or None if nothing is required."""
    if affinity is None or affinity.required is None:
        return None
    return tuple(
        NodeTerm(_from_expressions(term.match_expressions), _from_expressions(term.match_fields))
        for term in affinity.required.node_selector_terms
        # An empty term matches no node.
        if term.match_expressions or term.match_fields
    )


def _from_expressions(expressions: list[wire.Expression]) -> Selector:
    return tuple(Requirement(each.key, each.operator, tuple(each.values)) for each in expressions)


def _int64(text: str) -> int | None:
    if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return None
