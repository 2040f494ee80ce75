"""What would let a pod or a gang in."""

from collections.abc import Iterator

from msgspec.structs import replace

from lambdag.filters.pod_filters import PodFilters
from lambdag.filters.static import StaticFilterResult
from lambdag.model.api import wire
from lambdag.model.pods import exclusive
from lambdag.model.pods.pod import Pod
from lambdag.model.values import quantity, taints, units
from lambdag.model.values.taints import CORDON
from lambdag.model.values.text import counted
from lambdag.offline.explain.unmet import UnmetConstraints, spelled
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler

_MOST_TAINT_SETS = 20
_UNCORDON = wire.Toleration(CORDON.key, "Exists")


def remedies(scheduler: Scheduler, pod_filters: PodFilters, unmet: UnmetConstraints) -> list[str]:
    """Advice for a pod that fits nowhere. Each change to the pod is tried on the real filters."""
    if pod_filters.cause is not None or pod_filters.fault() is not None:
        return []
    found = list(_about_room(scheduler, pod_filters.pod, unmet))
    for advice, changed in _looser(scheduler, pod_filters.pod):
        if count := int(queries.filters_for(scheduler, changed).feasible().sum()):
            found.append(f"{advice}: {counted(count, 'node')} would then fit.")
    needs = units.all_spelled(units.all_in_units(dict(pod_filters.pod.requests)))
    devices = ", and devices for its claims" if pod_filters.pod.resource_claims else ""
    if not pod_filters.with_static_result(StaticFilterResult.NOT_NAMED).any():
        found.append(f"Add a node that meets the pod's rules, with room for {needs}{devices}.")
    return found


def gang_remedies(scheduler: Scheduler, member: Pod) -> Iterator[str]:
    """Advice for a gang that lacks room, from how many members each domain could take."""
    if member.gang is None or (room := queries.gang_room(scheduler, member.gang)) is None:
        return
    tree, (needed, limit, best, most) = scheduler.cluster.topology.tree, room
    if best is not None and best[1] < needed:
        now = f"{best[0]} has room for {counted(best[1], 'member')}"
        yield f"Make room for {counted(needed - best[1], 'more pod')} like {member.name}: {now}."
    if limit.is_hard and (best is None or best[1] < needed):
        wider = [each for each in range(1, len(tree)) if most[each] >= needed]
        if limit.tier is not None and (wider := [d for d in wider if tree.tiers[d] > limit.tier]):
            domain = min(wider, key=lambda each: tree.tiers[each])
            yield f"Allow tier {tree.tiers[domain]}: {tree.domains[domain].name} has the room."
        elif most[0] >= needed:
            yield "Make its topology soft: the cluster as a whole has the room."


def _about_room(scheduler: Scheduler, pod: Pod, unmet: UnmetConstraints) -> Iterator[str]:
    nearest = unmet.nearest(len(scheduler.cluster.table))
    if (row := next(filter(unmet.lacks_only_room, nearest), None)) is None:
        return
    node, short, requests = (
        scheduler.cluster.table.nodes[row],
        unmet.short_of(row),
        dict(pod.requests),
    )
    assert node is not None
    if all(requests[name] <= scheduler.cluster.allocatable(row).get(name, 0) for name in short):
        amounts = {name: units.in_units(name, amount) for name, amount in short.items()}
        yield f"Free {units.all_spelled(amounts)} on {node.name}."
    lower = {name: requests[name] - amount for name, amount in short.items()}
    if quantity.PODS not in lower and min(lower.values()) > 0:
        exact = (
            quantity.spelled(n if name == quantity.CPU else 1000 * n) for name, n in lower.items()
        )
        changes = ", ".join(f"{name}: {text}" for name, text in zip(lower, exact, strict=True))
        yield f"Lower the pod's requests to {changes}, and it fits on {node.name}."


def _looser(scheduler: Scheduler, pod: Pod) -> Iterator[tuple[str, Pod]]:
    """Copies of the pod with one constraint loosened, each with its advice."""
    constraints, inter_pod = pod.constraints, pod.inter_pod

    def tolerating(*more: wire.Toleration) -> Pod:
        tolerations = (*constraints.tolerations, *more)
        return replace(pod, constraints=replace(constraints, tolerations=tolerations))

    yield "Uncordon the nodes that are cordoned", tolerating(_UNCORDON)
    in_the_way = dict.fromkeys(
        tuple(each for each in node.taints if taints.blocks(each, constraints.tolerations))
        for node in scheduler.cluster.table.nodes
        if node and not node.cordoned
    )
    for together in list(filter(None, in_the_way))[:_MOST_TAINT_SETS]:
        tolerations = (wire.Toleration(t.key, "Equal", t.value, t.effect) for t in together)
        yield f"Tolerate {' and '.join(map(spelled, together))}", tolerating(*tolerations)
    if constraints.features:
        advice = f"Have the kubelets declare {' and '.join(sorted(constraints.features))}"
        yield advice, replace(pod, constraints=replace(constraints, features=frozenset()))
    for what, changed in {
        "nodeSelector": replace(pod, constraints=replace(constraints, selector=())),
        "required node affinity": replace(pod, constraints=replace(constraints, affinity=None)),
        "required pod affinity": replace(pod, inter_pod=replace(inter_pod, affinity=())),
        "required pod anti-affinity": replace(pod, inter_pod=replace(inter_pod, anti_affinity=())),
        "DoNotSchedule spread constraints": replace(
            pod, inter_pod=replace(inter_pod, hard_spread=())
        ),
        "host ports": replace(pod, ports=exclusive.NO_USE),
    }.items():
        if changed != pod:
            yield f"Drop or loosen the pod's {what}", changed
