"""Replays the same pods under each profile: on every node, and on as few as it can."""

import math
from collections.abc import Iterable, Sequence, Set

from lambdag.inputs.progress import Progress
from lambdag.inputs.snapshot import Snapshot
from lambdag.offline.audit import report
from lambdag.offline.audit.comparison.conclusion import Replayed
from lambdag.offline.audit.comparison.costs import NodeCosts
from lambdag.offline.audit.replay.plan import ReplayPlan, plan_replay
from lambdag.offline.audit.replay.replay import Replay
from lambdag.offline.audit.samples import nodes_in_use, sample_pods, usable_room
from lambdag.offline.audit.today import Today

_ROUNDS, _FEW = 3, 10


def replay_all(
    snapshot: Snapshot,
    today: Today,
    moving: Set[str],
    profiles: Sequence[str],
    costs: NodeCosts,
    progress: Progress,
) -> tuple[ReplayPlan, dict[str, Replayed]]:
    """A running pod that a replay shuts out did fit in its day. It stays, and all start again."""
    running, last_count = {pod.uid for pod in snapshot.pods if pod.node_name}, math.inf

    def run(profile: str, where: str, in_use: Set[str], hopeless: Set[str]) -> Replay:
        replay = Replay(plan, today.config.with_default_profile(profile), in_use, hopeless)
        return replay.run(plan.arrivals, 1, f"Replaying under {profile}, on {where}", progress)

    def on_every_node(profile: str) -> tuple[set[str], report.Amounts]:
        replay = run(profile, "every node", set(plan.nodes), set())
        unplaced, samples = replay.unplaced, sample_pods(replay.scheduler, plan.arrivals)
        return unplaced, usable_room(replay.scheduler, samples, today.usage.resources)

    def on_few_nodes(profile: str, unplaced: set[str], room: report.Amounts) -> Replayed:
        replay = run(profile, "as few as it can", plan.first_nodes, unplaced)
        most_unplaced = max(len(unplaced), len(replay.unplaced))
        cost = costs.of(nodes_in_use(replay.scheduler), most_unplaced, room)
        return Replayed(cost, unplaced | replay.unplaced)

    def to_keep(unplaced: Iterable[set[str]], rounds_left: int) -> set[str]:
        shut_out = running & set[str]().union(*unplaced)
        # Among many, keeping some in place only shuts out about as many others.
        is_futile = len(shut_out) > max(_FEW, last_count / 2)
        return set() if is_futile or not rounds_left else shut_out

    for rounds_left in reversed(range(_ROUNDS)):
        plan = plan_replay(snapshot, today, moving)
        first = {name: on_every_node(name) for name in profiles}
        if not (kept := to_keep((unplaced for unplaced, _ in first.values()), rounds_left)):
            replayed = {name: on_few_nodes(name, *first[name]) for name in profiles}
            if not (kept := to_keep((each.unplaced for each in replayed.values()), rounds_left)):
                break
        moving, last_count = moving - kept, len(kept)
    return plan, replayed
