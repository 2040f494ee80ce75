"""What the budgets of moves must remember across leaders. Later releases must still read it."""

from typing import Annotated, Literal

import msgspec

from lambdag.model.moves.plan import Goal

# These bounds keep a value that was edited into nonsense from overflowing a float.
UnixTime = Annotated[int, msgspec.Meta(ge=0, le=2**40)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class EmptiedNode(msgspec.Struct, frozen=True):
    """When a plan last emptied a node, and how many plans have."""

    at: UnixTime
    times: Count = 1


class MoveHistory(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The recent past of moves, as the leader stores it in JSON, beside the journal."""

    version: Literal[1]
    last_plan: str = ""  # Its id. A successor hears of it again, and must not count it twice.
    moved_at: tuple[UnixTime, ...] = ()  # The automatic moves of the last hour.
    # By a digest of the workload's name, which bounds the size: when any plan last moved it.
    workloads: dict[str, UnixTime] = {}
    # By node.
    emptied: dict[str, EmptiedNode] = {}
    made_spare: dict[str, UnixTime] = {}
    # The automatic plans that have failed in a row, and the goals that the config then listed.
    failed_plans: Count = 0
    failed_with: tuple[Goal, ...] = ()


NO_HISTORY = MoveHistory(version=1)
