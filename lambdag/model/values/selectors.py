"""Label selectors, and what they select: pods or nodes."""

import functools
import re
from collections.abc import Iterator, Mapping

import msgspec

from lambdag.model.api import wire

SET_OPERATORS = ("In", "NotIn")
PRESENCE_OPERATORS = ("Exists", "DoesNotExist")
NUMBER_OPERATORS = ("Gt", "Lt")
_INTEGER = re.compile(r"[+-]?[0-9]{1,64}")
_LABEL_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_LABEL_KEY = re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_LABEL_NAME.pattern}")


class Requirement(msgspec.Struct, frozen=True, order=True, gc=False):
    """One expression of a selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label's value meets it. None stands for a missing label."""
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


NOTHING: Selector = (Requirement("", "In"),)


class NodeTerm(msgspec.Struct, frozen=True, gc=False):
    """One term of a node selector: requirements on labels, and on the node's name."""

    labels: Selector
    name: Selector = ()

    def accepts(self, name: str, labels: Mapping[str, str]) -> bool:
        return matches(self.labels, labels) and all(each.accepts(name) for each in self.name)


# One term must hold. None selects every node.
NodeTerms = tuple[NodeTerm, ...] | None


class PodMatch(msgspec.Struct, frozen=True, cache_hash=True):
    """Pods with these labels, in a namespace that is either named or selected."""

    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


def from_labels(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def from_label_selector(selector: wire.LabelSelector | None) -> Selector:
    """The requirements of a selector. One that is missing or invalid selects nothing."""
    if selector is None or next(_label_selector_problems(selector), None):
        return NOTHING
    return from_labels(selector.match_labels) + _from_expressions(selector.match_expressions)


def from_node_selector(selector: wire.NodeSelector | None) -> NodeTerms:
    if selector is None:
        return None
    return tuple(map(from_node_term, selector.node_selector_terms))


def from_node_term(term: wire.NodeSelectorTerm) -> NodeTerm:
    if not (term.match_expressions or term.match_fields):
        return NodeTerm(NOTHING)
    return NodeTerm(_from_expressions(term.match_expressions), _from_expressions(term.match_fields))


def named_nodes(terms: NodeTerms) -> frozenset[str] | None:
    """The only names that can match, if every term names its node."""
    per_term = [
        [set(each.values) for each in term.name if each.operator == "In"] for term in terms or ()
    ]
    if not (per_term and all(per_term)):
        return None
    return frozenset(name for names in per_term for name in set.intersection(*names))


def label_selector_problem(field: str, selector: wire.LabelSelector | None) -> str | None:
    problems = _label_selector_problems(selector) if selector else ()
    return next((f"{field}.{problem}" for problem in problems), None)


def requirement_problem(requirement: Requirement) -> str | None:
    """What is wrong with a requirement on nodes."""
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if problem := _operator_problem(wire.Expression(key, operator, list(values))):
        return problem
    if operator in NUMBER_OPERATORS and _int64(values[0]) is None:
        return f"needs an integer for {operator}"
    return _syntax_problem(key, () if operator in NUMBER_OPERATORS else values)


def needs_a_number(terms: NodeTerms) -> Requirement | None:
    """A Gt or Lt with no number. The API server lets it through, and it matches no node."""
    numeric = (r for term in terms or () for r in term.labels if r.operator in NUMBER_OPERATORS)
    return next((r for r in numeric if any(_int64(value) is None for value in r.values)), None)


def _label_selector_problems(selector: wire.LabelSelector) -> Iterator[str]:
    for key, value in selector.match_labels.items():
        if problem := _syntax_problem(key, (value,)):
            yield f"matchLabels {problem}"
    for position, each in enumerate(selector.match_expressions):
        if each.operator in NUMBER_OPERATORS:
            yield f"matchExpressions[{position}] cannot use {each.operator} on pods"
        elif problem := _operator_problem(each) or _syntax_problem(each.key, tuple(each.values)):
            yield f"matchExpressions[{position}] {problem}"


def node_term_problems(term: wire.NodeSelectorTerm) -> Iterator[str]:
    for position, each in enumerate(term.match_expressions):
        if problem := _operator_problem(each):
            yield f"matchExpressions[{position}] {problem}"
    for position, each in enumerate(term.match_fields):
        if (
            each.key != "metadata.name"
            or each.operator not in SET_OPERATORS
            or len(each.values) != 1
        ):
            yield f"matchFields[{position}] must be metadata.name In or NotIn one value"


def _operator_problem(expression: wire.Expression) -> str | None:
    operator, count = expression.operator, len(expression.values)
    if not expression.key:
        return "has no key"
    if operator in SET_OPERATORS:
        return None if count else f"needs values for {operator}"
    if operator in PRESENCE_OPERATORS:
        return f"must have no values for {operator}" if count else None
    if operator in NUMBER_OPERATORS:
        return None if count == 1 else f"needs exactly one value for {operator}"
    return f"has the unknown operator {operator!r}"


@functools.lru_cache(maxsize=4096)
def is_label_key(key: str) -> bool:
    return _LABEL_KEY.fullmatch(key) is not None


def _syntax_problem(key: str, values: tuple[str, ...]) -> str | None:
    if not is_label_key(key):
        return f"has the invalid label key {key[:80]!r}"
    for value in values:
        if value and not _LABEL_NAME.fullmatch(value):
            return f"has the invalid label value {value[:80]!r}"
    return None


def _from_expressions(expressions: list[wire.Expression]) -> Selector:
    return tuple(Requirement(each.key, each.operator, tuple(each.values)) for each in expressions)


def _int64(text: str) -> int | None:
    if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return None
