"""What the budgets of moves must remember across leaders. Later releases must still read it."""

from typing import Literal

import msgspec

from lambdag.model.moves.plan import Goal


class FreedNode(msgspec.Struct, frozen=True, rename="camel"):
    """A node that a plan has emptied, or made spare."""

    goal: Goal
    at: int
    times: int = 1  # How often the node has been freed for this goal.


class MoveHistory(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The recent past of moves, as the leader stores it in JSON. Times are Unix seconds.

    The planner keeps it well below the size of a ConfigMap.
    """

    version: Literal[1]
    # When each automatic move of the last hour was made.
    moved_at: tuple[int, ...] = ()
    # By a digest of the workload's name: when any plan last moved it.
    workloads: dict[str, int] = {}
    nodes: dict[str, FreedNode] = {}
    # The automatic plans that have failed in a row, and the goals that the config then listed.
    failed_plans: int = 0
    failed_with: tuple[Goal, ...] = ()


NO_HISTORY = MoveHistory(version=1)
