"""Puts together why one pod is where it is."""

import time
from collections.abc import Iterator

from lambdag.config.config import Config
from lambdag.filters import diagnosis
from lambdag.inputs.blind_spots import blind_spots
from lambdag.inputs.snapshot import Snapshot
from lambdag.model import catalog
from lambdag.model.errors import BadInput
from lambdag.model.gangs.layout import Stage
from lambdag.model.pods.pod import Pod
from lambdag.model.values.text import counted, did_you_mean
from lambdag.offline.api_server.server import why_gated
from lambdag.offline.explain import report, scores
from lambdag.offline.explain.attempt import Attempt
from lambdag.offline.explain.moves import moves_for
from lambdag.offline.explain.remedies import gang_remedies, remedies
from lambdag.offline.explain.unmet import UnmetConstraints
from lambdag.offline.gangs import with_gangs
from lambdag.planner import actions, queries

_NEAREST_MISSES = 3


def explain(snapshot: Snapshot, config: Config, name: str, asked: str | None) -> report.Explanation:
    """Explains the pod `name`. With `asked`, it also says why the pod is not on that node."""
    snapshot = with_gangs(snapshot, config)
    pod, node_names = _find(snapshot, name), [node.name for node in snapshot.nodes]
    if asked is not None and asked not in node_names:
        raise BadInput(f"--node: there is no node {asked}{did_you_mean(asked, node_names)}")
    if pod.node_name and not (pod.evictable or pod.unsupported):
        return _static(pod, snapshot, asked)
    attempt = Attempt(snapshot, config, pod)
    found = report.Explanation(
        pod=pod.key,
        bound=bool(pod.node_name),
        recorded=(pod.reason if pod.node_name else pod.failure and pod.failure.message) or None,
        node_count=len(node_names),
        notes=list(_notes(attempt, config)),
        unseen=blind_spots(snapshot.unseen),
        skipped=snapshot.skipped,
    )
    found.notes += [each.message() for each in snapshot.waits if pod.key in each.later]
    own_lacks = _apply_filters(found, attempt, pod.node_name, asked)
    may_lack_room = not (found.bound or pod.gates) and (pod.gang or not found.fitting_nodes)
    moves = moves_for(attempt, time.time()) if may_lack_room else None
    attempt.run()
    _add_choice(found, attempt, pod, own_lacks)
    if moves is not None and found.node is None:
        _add_moves(found, moves)
    found.devices = list(_devices(snapshot, attempt, pod))
    found.gang = _gang(attempt, is_bound=found.bound)
    if found.asked is not None:
        found.asked.message = _why_not(found, found.asked, attempt)
    return found


def _static(pod: Pod, snapshot: Snapshot, asked: str | None) -> report.Explanation:
    why = "It is a static pod: its node's kubelet runs it, and no scheduler places it."
    answer = None if asked is None else report.Asked(asked, asked == pod.node_name, [], why)
    return report.Explanation(
        pod=pod.key,
        node=pod.node_name,
        message=why,
        bound=True,
        recorded=None,
        node_count=len(snapshot.nodes),
        asked=answer,
        skipped=snapshot.skipped,
    )


def _find(snapshot: Snapshot, name: str) -> Pod:
    found = [pod for pod in snapshot.pods if name in (pod.key, pod.name)]
    if not found:
        known = [pod.key if "/" in name else pod.name for pod in snapshot.pods]
        hint = did_you_mean(name, known)
        for each in snapshot.skipped:
            if f"/{name.rpartition('/')[2]}".startswith(f"/{each.name.rpartition('/')[2]}"):
                hint = f"; lambdag skipped the {each}"
        raise BadInput(f"there is no pod {name}, or it has finished{hint}")
    if len(found) > 1:
        raise BadInput(f"name the namespace, as in {found[0].key} or {found[1].key}")
    if not (found[0].node_name or found[0].needs_node):
        raise BadInput(f"the pod {found[0].key} is being deleted, and gets no node")
    return found[0]


def _notes(attempt: Attempt, config: Config) -> Iterator[str]:
    if (name := attempt.pod.scheduler_name) not in config.scheduler_names:
        yield f"The pod names the scheduler {name}. This is what lambdag would do with it."
    if problem := queries.profile_problem(attempt.scheduler, attempt.pod):
        yield problem
    if attempt.others_waiting:
        others = counted(attempt.others_waiting, "other pod")
        yield f"Also waiting, and able to take room first: {others}."


def _apply_filters(
    found: report.Explanation, attempt: Attempt, own: str, asked: str | None
) -> list[str]:
    """Filters for the pod alone, on the state before the attempt. Returns what `own` lacks."""
    scheduler, table = attempt.scheduler, attempt.scheduler.cluster.table
    pod_filters = queries.filters_for(scheduler, attempt.pod)
    cause, unmet = pod_filters.cause or pod_filters.fault(), UnmetConstraints(pod_filters)

    def lacks_of(name: str) -> list[str]:
        if scheduler.cluster.node(name) is None:
            return ["is not in the cluster"]
        return [cause] if cause else unmet.of(table.rows[name])

    found.fitting_nodes = int(pod_filters.feasible().sum())
    counts = {cause: table.node_count} if cause else diagnosis.reasons(pod_filters)
    found.filters = [
        report.Filter(reason.removeprefix("node(s) "), n) for reason, n in counts.items()
    ]
    if not (found.fitting_nodes or cause):
        nearest = unmet.nearest(_NEAREST_MISSES)
        found.nearest_misses = [report.Miss(table.names[row], unmet.of(row)) for row in nearest]
        found.would_help = [] if own else remedies(scheduler, pod_filters, unmet)
    if not cause and (reserved := unmet.reserved_in_the_way()):
        first = f"Room on {table.names[reserved[0].row]} is held for {reserved[0]}"
        others = f", and some is held on {counted(len(reserved) - 1, 'other node')} too"
        found.notes.append(f"Reserved room counts as used. {first}{others * (len(reserved) > 1)}.")
    if asked is not None:
        missing = lacks_of(asked)
        found.asked = report.Asked(asked, not missing, missing, "")
    return lacks_of(own) if own else []


def _add_choice(
    found: report.Explanation, attempt: Attempt, pod: Pod, own_lacks: list[str]
) -> None:
    table, row, result = attempt.scheduler.cluster.table, attempt.row, attempt.result
    if row is None:
        found.message = why_gated(pod) if attempt.failure is None else attempt.failure.message
        if pod.gates:
            found.would_help.insert(0, f"Have its gates lifted: {', '.join(pod.gates)}.")
        elif not pod.node_name:
            found.preemption = _preemption(attempt)
            if not (found.preemption and found.preemption.node):
                found.would_help[:0] = gang_remedies(attempt.scheduler, pod)
    else:
        # Ties go by the order in which the operator met the nodes, which no snapshot shows.
        own = table.rows.get(pod.node_name, row)
        if result and not (own_lacks or pod.gang) and scores.is_among_the_best(result, own):
            row = own
        found.choice_today, found.message = table.names[row], attempt.reason
        if result is not None:
            profile = queries.profile_name(attempt.scheduler, pod)
            found.ranking = scores.ranking(result, row, table.names, profile)
    found.node = pod.node_name or found.choice_today
    if pod.node_name and found.choice_today != pod.node_name:
        today = f"it would go to {found.choice_today}" if found.choice_today else "it would wait"
        why = _why_not(found, report.Asked(pod.node_name, not own_lacks, own_lacks, ""), attempt)
        found.message = f"Placed anew, {today}: {found.message.rstrip('.')}. {why}"


def _add_moves(found: report.Explanation, moves: report.Moves) -> None:
    if moves.moves:
        found.would_help.insert(0, moves.message)
    # A missing claim or member is the search's reason too, and has been said.
    if moves.moves or found.message.rstrip(".") not in moves.message:
        found.rebalance = moves


def _why_not(found: report.Explanation, asked: report.Asked, attempt: Attempt) -> str:
    name = asked.node
    if asked.lacks:
        return f"{name} does not take the pod: {'; '.join(asked.lacks)}."
    row = attempt.scheduler.cluster.table.rows[name]
    if name == found.choice_today:
        return f"{name} is the node that lambdag chooses."
    if attempt.result is not None and (loss := scores.why_it_lost(attempt.result, row)):
        return f"{name} fits, but {loss}."
    if attempt.pod.gates:
        return f"{name} fits, but the pod is gated."
    if attempt.pod.gang is not None:
        why = "is kept together elsewhere" if found.choice_today else "must be placed whole"
        return f"{name} fits this pod alone, but its gang {why}."
    if attempt.result is None:
        return f"{name} fits, but room is held for the pod on {found.choice_today}."
    return f"{name} fits, and is as good as {found.choice_today}. Ties go to the first."


def _preemption(attempt: Attempt) -> report.Preemption | None:
    if attempt.failure is None or attempt.failure.reason != actions.UNSCHEDULABLE:
        return None
    victims = [key for keys in attempt.server.victims.values() for key in keys]
    if node := attempt.failure.nominated_node:
        evicts = f"It evicts {', '.join(victims)}" if victims else "It waits for pods to leave"
        return report.Preemption(node, victims, f"{evicts}, and then goes to {node}.")
    if not attempt.pod.may_preempt:
        why = "its preemptionPolicy is Never"
    elif not queries.has_possible_victims(attempt.scheduler, attempt.pod):
        why = f"no running pod has a priority below its own, {attempt.pod.priority}"
    else:
        why = "evicting pods of lower priority would not make room"
    return report.Preemption(None, [], f"It evicts nobody: {why}.")


def _devices(snapshot: Snapshot, attempt: Attempt, pod: Pod) -> Iterator[report.Device]:
    """The devices that the pod has, or else would get."""
    choices = attempt.server.device_choices.get(pod.key, ())
    allocations = {each.claim.key: each.allocation for each in choices}
    if pod.node_name:
        claims = map(snapshot.objects[catalog.RESOURCE_CLAIMS].get, pod.claim_keys)
        allocations = {claim.key: claim.allocation for claim in claims if claim}
    for key, allocation in allocations.items():
        for each in allocation.results if allocation else ():
            yield report.Device(key, each.request, *each.pool, each.device)


def _gang(attempt: Attempt, *, is_bound: bool) -> report.Gang | None:
    """Where the gang's members are, or else would go."""
    if (member := attempt.pod.member) is None:
        return None
    cluster = attempt.scheduler.cluster
    table, tree = cluster.table, cluster.topology.tree
    node_of = {pod.key: pod.node_name for pod in attempt.members if pod.node_name}
    bound = len(node_of)
    if not is_bound:
        placements = cluster.gangs[member.gang].placements()
        node_of = {pod.key: table.names[row] for pod, row in placements}
    rows = [table.rows[name] for name in node_of.values() if name in table.rows]
    domain = tree.lowest_common(rows)
    labels = queries.gang_labels(attempt.scheduler, [attempt.pod, *attempt.members], rows)
    name, tier = (tree.domains[domain].name, int(tree.tiers[domain])) if domain else (None, None)
    stage, stages = _stage_number(member.stage)
    return report.Gang(
        str(member.gang),
        len(attempt.members),
        bound,
        name,
        tier,
        node_of,
        labels,
        source=member.gang.source,
        owner=attempt.pod.job.title if attempt.pod.job else None,
        role=member.role or None,
        stage=stage,
        stages=stages,
    )


def _stage_number(stage: Stage | None) -> tuple[int, int]:
    """From 1, and how many there are. Stages that are made at the same time count as one."""
    pod_sets = [each for each in stage.layout.pod_sets if each.count] if stage else []
    orders = sorted({each.order for each in pod_sets})
    own = (orders.index(each.order) for each in pod_sets if stage and each.stage == stage.name)
    return next(own, 0) + 1, len(orders) or 1
