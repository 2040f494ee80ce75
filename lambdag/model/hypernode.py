"""Volcano's HyperNode: one domain of the network."""

import msgspec

from lambdag.model.api import wire
from lambdag.model.values import name_patterns, selectors


class _RegexMatch(wire.Fields):
    pattern: str = ""


class _MemberSelector(wire.Fields):
    exact_match: wire.Named | None = None
    regex_match: _RegexMatch | None = None
    label_match: wire.LabelSelector | None = None


class _Member(wire.Fields):
    type: str = ""
    selector: _MemberSelector = msgspec.field(default_factory=_MemberSelector)


class _Spec(wire.Fields):
    tier: wire.Int32 = -1
    tier_name: str = ""
    members: list[_Member] = []


class WireHyperNode(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


class HyperNode(msgspec.Struct, frozen=True):
    """A domain's members. One with a problem is left out, which only makes the domain smaller."""

    uid: str
    tier: int  # Negative if it has none.
    tier_name: str
    node_names: tuple[str, ...]
    node_patterns: tuple[str, ...]
    node_selectors: tuple[selectors.Selector, ...]
    children: tuple[str, ...]
    problems: tuple[str, ...]


def hypernode_from_wire(found: WireHyperNode) -> HyperNode:
    spec = found.spec
    problems = [] if spec.tier >= 0 else ["spec.tier must be 0 or more, so it is ignored"]
    nodes, children = list[_MemberSelector](), list[str]()
    for position, member in enumerate(spec.members):
        if problem := _member_problem(member):
            problems.append(f"spec.members[{position}] is ignored: {problem}")
        elif member.type == "Node":
            nodes.append(member.selector)
        elif member.selector.exact_match is not None:
            children.append(member.selector.exact_match.name)
    labelled = (
        selectors.from_label_selector(each.label_match) for each in nodes if each.label_match
    )
    return HyperNode(
        uid=found.metadata.uid,
        tier=spec.tier,
        tier_name=spec.tier_name,
        node_names=tuple(each.exact_match.name for each in nodes if each.exact_match),
        node_patterns=tuple(each.regex_match.pattern for each in nodes if each.regex_match),
        node_selectors=tuple(filter(None, labelled)),  # An empty one matches nothing.
        children=tuple(dict.fromkeys(children)),
        problems=tuple(problems),
    )


def _member_problem(member: _Member) -> str | None:
    exact, regex, labels = msgspec.structs.astuple(member.selector)
    if member.type not in ("Node", "HyperNode"):
        return f"its type must be Node or HyperNode, not {member.type[:40]!r}"
    if sum(each is not None for each in (exact, regex, labels)) != 1:
        return "its selector needs exactly one of exactMatch, regexMatch and labelMatch"
    if member.type == "HyperNode" and exact is None:
        return "a HyperNode can only be named by exactMatch"
    if regex is not None:
        problem = name_patterns.problem(regex.pattern) if regex.pattern else "is empty"
        return problem and f"the pattern {regex.pattern[:80]!r} {problem[:200]}"
    return selectors.label_selector_problem("labelMatch", labels)
