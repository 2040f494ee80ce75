"""Builds the tree from node labels, or from HyperNodes."""

from collections import defaultdict
from collections.abc import Mapping

from lambdag.cluster.nodes.selection import Selection
from lambdag.cluster.nodes.table import NodeTable
from lambdag.cluster.topology.tree import Domain, Tree
from lambdag.model.hypernode import HyperNode
from lambdag.model.values import name_patterns
from lambdag.model.values.selectors import NodeTerm

MAX_DEPTH = 32
_Problems = defaultdict[str, list[str]]


def from_labels(table: NodeTable, label_by_tier: Mapping[int, str]) -> Tree:
    """The tree of node labels. Wider labels count too, so two spines can each have a rack 1."""
    widest_first = sorted(label_by_tier.items(), reverse=True)
    above_all = Domain("", 0)
    known: dict[tuple[Domain, str, str], Domain] = {}
    for row, node in enumerate(table.nodes):
        domain = above_all
        for tier, key in widest_first if node else ():
            if node and (value := node.labels.get(key)):
                if (child := known.get((domain, key, value))) is None:
                    child = known[domain, key, value] = Domain(value, tier, key)
                    domain.children.append(child)
                domain = child
        domain.rows.append(row)
    return Tree(above_all.children, table, {})


def from_hypernodes(
    table: NodeTable, selection: Selection, hypernodes: Mapping[str, HyperNode]
) -> Tree:
    """The tree of HyperNodes. A link in doubt is cut, which can never loosen a hard limit."""
    problems: _Problems = defaultdict(list)
    for name, each in hypernodes.items():
        if each.problems:
            problems[name] += each.problems
    valid = {name: each for name, each in sorted(hypernodes.items()) if each.tier >= 0}
    domains = {name: Domain(name, each.tier, each.tier_name) for name, each in valid.items()}
    parent_of = _parents(valid, problems)
    for child, parent in parent_of.items():
        domains[parent].children.append(domains[child])

    names = name_patterns.Names(table.names if valid else ())
    claimants: defaultdict[int, list[str]] = defaultdict(list)
    for name, each in valid.items():
        rows = {table.rows[node] for node in each.node_names if node in table.rows}
        rows.update(row for pattern in each.node_patterns for row in names.matching(pattern))
        for selector in each.node_selectors:
            rows.update(selection.reach((NodeTerm(selector),)).tolist())
        for row in rows:
            if table.nodes[row] is not None:
                claimants[row].append(name)
    disputed: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for row, claims in claimants.items():
        lowest = min(claims, key=lambda name: valid[name].tier)
        if len(claims) == 1 or set(claims) <= set(_lineage(lowest, parent_of)):
            domains[lowest].rows.append(row)
        else:
            disputed[tuple(claims)].append(table.names[row])
    for others, nodes in disputed.items():
        some = f"the node {min(nodes)}" + (f" and {len(nodes) - 1} more" if nodes[1:] else "")
        for name in others:
            problems[name].append(f"{_listed(others)} each claim {some}, so none gets them")
    tops = [domain for name, domain in domains.items() if name not in parent_of]
    return Tree(tops, table, dict(problems))


def _parents(hypernodes: Mapping[str, HyperNode], problems: _Problems) -> dict[str, str]:
    claimed: defaultdict[str, list[str]] = defaultdict(list)
    for name, each in hypernodes.items():
        for child in (child for child in each.children if child in hypernodes):
            if hypernodes[child].tier < each.tier:
                claimed[child].append(name)
            elif _reaches(child, name, hypernodes):
                problems[name].append(f"its member {child} makes a cycle, and is ignored")
            else:
                problems[name].append(f"its member {child} is not of a lower tier, and is ignored")
    parent_of: dict[str, str] = {}
    for child in sorted(claimed, key=lambda name: -hypernodes[name].tier):
        parents = claimed[child]
        if len(parents) > 1:
            for name in (child, *parents):
                problems[name].append(
                    f"{child} has more than one parent, {_listed(parents)}, so it is in none"
                )
        elif len(_lineage(parents[0], parent_of)) >= MAX_DEPTH:
            problems[parents[0]].append(f"its member {child} is over {MAX_DEPTH} levels deep")
        else:
            parent_of[child] = parents[0]
    return parent_of


def _reaches(start: str, goal: str, hypernodes: Mapping[str, HyperNode]) -> bool:
    seen, unvisited = {start}, [start]
    while unvisited and goal not in seen:
        children = {each for each in hypernodes[unvisited.pop()].children if each in hypernodes}
        unvisited += children - seen
        seen |= children
    return goal in seen


def _lineage(name: str, parent_of: Mapping[str, str]) -> list[str]:
    names = [name]
    while names[-1] in parent_of:
        names.append(parent_of[names[-1]])
    return names


def _listed(names: tuple[str, ...] | list[str]) -> str:
    return " and ".join(names) if len(names) == 2 else f"{names[0]} and {len(names) - 1} others"
