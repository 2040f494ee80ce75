"""What a search for moves is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from lambdag.model.gangs.spec import MAX_SIZE
from lambdag.model.moves.plan import Goal, MovePlan
from lambdag.model.pods.pod import Pod
from lambdag.model.prices import DEFAULT_PRICES, Prices


@dataclass(frozen=True, kw_only=True)
class MoveRequest:
    """A goal, and the limits within which to meet it."""

    goal: Goal
    # Pods that need a node. Those that fit are placed first, whatever the goal.
    waiting: Sequence[Pod] = ()
    count: int = 1  # Of whole GPU nodes to have spare.
    max_moves: int = MAX_SIZE
    # A node is emptied only if it saves this many times the mean price per pod for each move.
    min_saving: float = 0
    prices: Prices = DEFAULT_PRICES
    stuck: frozenset[str] = frozenset()  # The uids of terminating pods that seem never to end.
    # False if the caller has left out the gangs that must wait for room for their followers.
    counts_followers: bool = True
    # Whether events are handled between its steps. Its trial is then undone for each pause.
    is_suspendable: bool = False


@dataclass(frozen=True, kw_only=True)
class FoundMoves:
    """The best plan that the search came to. It leaves the cluster as it was."""

    plan: MovePlan  # A waiting pod that fits as things are has a clearing with no moves.
    blocked: dict[str, str]  # By namespace/name or node: the pod or rule that is in the way.
    needs_opt_in: list[str]  # Namespaces.
    lower_bound: int  # No plan gains as much with fewer moves.
    is_cut_short: bool  # Whether it ran out of work, so that more may be possible.
