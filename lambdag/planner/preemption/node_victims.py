"""The least harmful victims on one node, for one pod. It is a dry run, and changes nothing."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from lambdag.cluster.nodes.tensors import MAX_CAPACITY
from lambdag.cluster.pods.reservations import Purpose
from lambdag.cluster.state import Cluster
from lambdag.filters.filter import Filter, NodeDryRun
from lambdag.filters.plugins.resources import Fit
from lambdag.filters.pod_filters import PodFilters
from lambdag.filters.signatures import FOOTPRINT
from lambdag.model.api import wire
from lambdag.model.pods.pod import Pod
from lambdag.planner.preemption.gang_victims import Grouping
from lambdag.planner.preemption.harm import Group, Order, VictimSet, beyond_spare
from lambdag.planner.preemption.reprieve import Check, Reprieve
from lambdag.planner.steps import Steps, finish


class NodeVictims:
    """One node's search. It is valid until the cluster changes."""

    def __init__(
        self,
        groups: list[Group],
        leaving: list[Pod],
        room: "_NodeRoom",
        allowed: Callable[[str], int],
        check: Check | None,
    ) -> None:
        self._check = check
        groups = sorted(groups, key=importance)
        self.protected = protected_groups(groups, allowed)
        self.groups = sorted(groups, key=self.protected.__contains__, reverse=True)
        self.leaving = leaving  # Preempted earlier and not yet gone; the pod may need their room.
        self.work = len(groups)
        self._room = room
        self._allowed = allowed

    def best(self, order: Order, limit: int) -> VictimSet | None:
        """kube-scheduler's victims, unless `limit` steps of backtracking find less harmful ones."""
        groups, protected, room = self.groups, self.protected, self._room
        found = finish(Reprieve(groups, room, self._allowed).best(order, 0, check=self._check))
        self.work += len(groups)
        if limit and len(groups) > 1 and (found is None or found.groups()):
            # With the small pods put back first, the first answers have few victims.
            by_size = sorted(
                groups, key=lambda g: (g not in protected, importance(g)[:2], room.size(g))
            )
            by_size.sort(key=beyond_spare(by_size).__contains__, reverse=True)
            search = Reprieve(by_size, room, self._allowed)
            found = (
                finish(search.best(order, limit, found.harm if found else None, self._check))
                or found
            )
            self.work += 2 * len(groups) + search.steps
        return found


def prepare(
    pod_filters: PodFilters,
    row: int,
    grouping: Grouping,
    is_leaving: Callable[[Pod], bool],
    allowed: Callable[[str], int],
) -> NodeVictims | None:
    """The search, if the pod fits on this node once all its possible victims have gone."""
    cluster, pod = pod_filters.cluster, pod_filters.pod
    reservations = cluster.reservations.against(pod, row)
    if reservations and would_evict_for_another(cluster, pod, row):
        return None
    reserved = [each.pod for each in reservations]
    # A DaemonSet's pod may never come, so nobody is evicted just for it.
    nominees = [each.pod for each in reservations if each.purpose is not Purpose.DAEMON_SET]
    if len(nominees) < len(reserved) and NodeDryRun(pod_filters.filters, row, nominees).passes():
        return None
    moving = [filter_ for filter_ in pod_filters.filters if filter_.feels_evictions(row)]
    unmoved = [filter_ for filter_ in pod_filters.filters if not filter_.feels_evictions(row)]
    if unmoved and not NodeDryRun(unmoved, row, reserved).passes():
        return None
    lower = [each for each in cluster.placed.on(row) if each.is_preemptible_by(pod.priority)]
    leaving = [each for each in lower if is_leaving(each)]
    groups = finish(grouping.groups([each for each in lower if not is_leaving(each)]))
    is_draining = pod_filters.devices and row in cluster.allocations.draining_rows()
    if not (groups or leaving or is_draining):
        return None
    room = _NodeRoom(pod_filters, moving, row, reserved, leaving)
    for group in groups:
        room.shift(group, -1)

    def holds_without(victims: VictimSet) -> Steps[bool]:
        """The dry run misses what goes from other nodes: a gang's rest, or earlier victims."""
        gone = {each.uid for each in victims.pods()}
        yield len(gone)
        return pod_filters.will_fit(row, lambda each: each.uid in gone or is_leaving(each))

    check = holds_without if pod.inter_pod.counted else None
    return NodeVictims(groups, leaving, room, allowed, check) if finish(room.fits()) else None


def importance(group: Group) -> tuple[float, int, bool, str]:
    """Less is more important: the priority, then what falls with it, and then the earlier start."""
    stops = 0 if group.is_spare else len(group.loss.pods)
    return -group.loss.top_priority, -stops, group.gang is None, min(map(start_of, group.pods))


def start_of(pod: Pod) -> str:
    return pod.started or wire.NOT_YET


def protected_groups(groups: Sequence[Group], allowed: Callable[[str], int]) -> set[Group]:
    """The groups that find a budget spent, if all are evicted in this order."""
    spent, found = Counter[str](), set()
    for group in (each for each in groups if each.loss.budgets):
        spent.update(group.loss.budgets)
        if any(spent[key] > allowed(key) for key in group.loss.budgets):
            found.add(group)
    return found


class _NodeRoom:
    def __init__(
        self,
        pod_filters: PodFilters,
        filters: list[Filter],
        row: int,
        reserved: list[Pod],
        leaving: list[Pod],
    ) -> None:
        self._dry_run = NodeDryRun(filters, row, reserved)
        self._only_fit = all(type(each) is Fit for each in filters)
        for pod in leaving:
            self._dry_run.shift(pod, -1)
        free = free_on(pod_filters.cluster, row, reserved, leaving)
        lacking = {name: amount - free[name] for name, amount in pod_filters.pod.requests}
        self._lacking = [name for name, amount in lacking.items() if amount > 0]
        self.shortfall: Sequence[int] = [lacking[name] for name in self._lacking]

    def shift(self, group: Group, sign: int) -> None:
        for pod in group.pods:
            self._dry_run.shift(pod, sign)

    def fits(self) -> Steps[bool]:
        yield 1
        return self._dry_run.passes()

    def frees(self, pod: Pod) -> tuple[int, ...]:
        requests = dict(pod.requests)
        return tuple(requests.get(name, 0) for name in self._lacking)

    def footprint(self, pod: Pod) -> Hashable:
        return self.frees(pod) if self._only_fit else FOOTPRINT(pod)

    def size(self, group: Group) -> float:
        """How much of the shortfall the group covers, with each resource counting as one."""
        shares = (zip(self.frees(pod), self.shortfall, strict=True) for pod in group.pods)
        return sum(min(freed / lacking, 1) for each in shares for freed, lacking in each)


def would_evict_for_another(cluster: Cluster, pod: Pod, row: int) -> bool:
    """Whether a lone pod that waits for this node's jobs to end lacks what this pod requests.

    Victims would have to make room for both.
    """
    reservations = cluster.reservations.against(pod, row)
    if not any(each.purpose is Purpose.POD for each in reservations):
        return False
    free = free_on(cluster, row, [each.pod for each in reservations], ())
    return any(free[name] < 0 for name, _ in pod.requests)


def free_on(
    cluster: Cluster, row: int, reserved: Sequence[Pod], leaving: Sequence[Pod]
) -> Counter[str]:
    """What the node has free, once the reserved pods have come and the leaving ones have gone."""
    free = Counter({name: min(n, MAX_CAPACITY) for name, n in cluster.allocatable(row).items()})
    for name, amount in cluster.tensors.usage(row).items():
        free[name] -= amount
    for pods, sign in ((reserved, -1), (leaving, +1)):
        for name, amount in (each for pod in pods for each in pod.requests):
            free[name] += sign * amount
    return free
