"""Writes a rebalance plan as YAML that a person can read and trim, and reads one back."""

import datetime
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import msgspec
import yaml

from lambdag.inputs.files import documents
from lambdag.inputs.files.yaml_stream import read_yaml
from lambdag.model.api import wire
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.moves.plan import (
    API_VERSION,
    KIND,
    Clearing,
    Goal,
    Move,
    MovePlan,
    PlannedPlacement,
)
from lambdag.model.values.text import counted, printable

_HEADER = """\
# A plan from `lambdag rebalance`, for `lambdag apply`. No pod but those under `moves` is evicted.
# To do less, delete whole clearings: each is a paragraph below, with a comment at its top.
# A clearing can need room that an earlier one frees, so delete from the end if in doubt.
"""
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_NEWER_VERSION = re.compile(r"lambdag\.io/v([2-9]|[1-9]\d)\w*")
_NOT_A_PLAN = "not a plan from `lambdag rebalance --save`"
_WHOLE_CLEARINGS = "delete whole clearings only"


def dump_plan(plan: MovePlan) -> str:
    document = msgspec.to_builtins(plan)
    if not plan.clearings:
        return _HEADER + _yaml(document)
    written = zip(plan.clearings, document.pop("clearings"), strict=True)
    paragraphs = (f"\n# {_summary(plan, each)}\n{_yaml([fields])}" for each, fields in written)
    return f"{_HEADER}{_yaml(document)}clearings:\n{''.join(paragraphs)}"


def load_plan(path: Path) -> MovePlan:
    with errors_at(documents.source_name(path)):
        return parse_plan(documents.read_utf8(path))


def parse_plan(data: bytes) -> MovePlan:
    """The plan in YAML or JSON, if it makes sense by itself. It may have no clearings."""
    # A repeated key is what is left when the first line of a clearing is deleted.
    read = read_yaml(documents.as_utf8(data), unique_keys=True)
    found = [_with_known_header(each) for each in read if each is not None]
    if not found:
        raise BadInput(f"it is empty, and so {_NOT_A_PLAN}")
    if len(found) > 1:
        raise BadInput(f"it has {len(found)} plans; apply one at a time")
    if found[0].get("clearings", ()) is None:  # All were deleted.
        found[0]["clearings"] = []
    if (goal := found[0].get("goal", "pending")) not in get_args(Goal):
        raise BadInput(f"goal: expected one of {', '.join(get_args(Goal))}, not {goal!r:.40}")
    plan = wire.decode(found[0], MovePlan)
    created_at(plan)
    seen: set[tuple[str, str]] = set()
    for position, clearing in enumerate(plan.clearings):
        _check_clearing(plan, clearing, f"clearings[{position}]", seen)
    return plan


def created_at(plan: MovePlan) -> float | None:
    """When the plan was made, in Unix time. None if it does not say."""
    if not plan.created_at:
        return None
    try:
        time = datetime.datetime.fromisoformat(plan.created_at)
    except ValueError:
        time = None
    if time is None or time.tzinfo is None:
        raise BadInput(
            f"createdAt: expected a time such as 2026-01-31T09:30:00Z, not {plan.created_at!r:.40}"
        )
    return time.timestamp()


def _yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=10_000)


def _summary(plan: MovePlan, clearing: Clearing) -> str:
    if clearing.placements:
        rest = len(clearing.placements) - 1
        aim = f"Room for {clearing.placements[0].pod}" + f" and {rest:,} more" * bool(rest)
    else:
        aim = f"{'Empty' if plan.goal == 'empty-nodes' else 'Free the GPUs of'} {clearing.frees}"
    return printable(f"{aim}: {counted(len(clearing.moves), 'move')}")


def _with_known_header(document: Any) -> dict[str, Any]:
    """The document, before a look at its other keys, which a newer format may have changed."""
    fields = document if isinstance(document, dict) else {}
    if (kind := fields.get("kind")) != KIND:
        raise BadInput(f"{_NOT_A_PLAN}: expected kind: {KIND}, found {kind or 'no kind'!s:.60}")
    if (version := fields.get("apiVersion")) != API_VERSION:
        found = f"{version or 'nothing'!s:.60}"
        if _NEWER_VERSION.fullmatch(found):
            raise BadInput(f"apiVersion: {found} is newer than {API_VERSION}; upgrade lambdag")
        raise BadInput(f"apiVersion: expected {API_VERSION}, found {found}")
    return fields


def _check_clearing(
    plan: MovePlan, clearing: Clearing, place: str, seen: set[tuple[str, str]]
) -> None:
    """`seen` has the names and uids that came before."""
    with errors_at(place):
        if bool(clearing.placements) == bool(clearing.frees):
            has = "both `placements` and" if clearing.frees else "neither `placements` nor"
            raise BadInput(f"it has {has} `frees`; {_WHOLE_CLEARINGS}")
        if clearing.frees and plan.goal == "pending":
            raise BadInput("it frees a node, but the goal is pending")
        if clearing.frees and ("node", clearing.frees) in seen:
            raise BadInput(f"node {clearing.frees} is freed twice")
        seen.add(("node", clearing.frees))
    for field, entry in _entries(clearing):
        with errors_at(f"{place}.{field}"):
            _check_entry(entry)
            if seen & (names := {("pod", entry.pod), ("uid", entry.uid)}):
                verb = "moves" if isinstance(entry, Move) else "is placed"
                raise BadInput(f"pod {entry.pod} {verb} twice, or shares its uid with another")
            seen |= names


def _entries(clearing: Clearing) -> Iterator[tuple[str, Move | PlannedPlacement]]:
    yield from ((f"placements[{at}]", each) for at, each in enumerate(clearing.placements))
    yield from ((f"moves[{at}]", each) for at, each in enumerate(clearing.moves))


def _check_entry(entry: Move | PlannedPlacement) -> None:
    for field in msgspec.structs.fields(entry):
        if field.required and getattr(entry, field.name) == "":
            raise BadInput(f"`{field.encode_name}` is empty")
    if not re.fullmatch(r"[^/]+/[^/]+", entry.pod):
        raise BadInput(f"pod: expected NAMESPACE/NAME, not {entry.pod!r:.80}")
    if isinstance(entry, Move):
        if not (math.isfinite(entry.cost) and entry.cost >= 0):
            raise BadInput(f"cost: expected a number of 0 or more, not {entry.cost}")
        # A gang is evicted whole, so a member can come back to its node.
        if entry.source == entry.destination and not entry.gang:
            raise BadInput(f"pod {entry.pod} is to move to the node that it is on")
