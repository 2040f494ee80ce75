"""How many more evictions each PodDisruptionBudget allows."""

from collections.abc import Iterable, Sized

from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.gangs.spec import MAX_SIZE
from lambdag.model.pods.groups import Budget
from lambdag.model.pods.pod import Pod


class PdbTracker:
    """The budgets, less our own victims, until their lagging status can have counted those."""

    def __init__(self, cluster: Cluster) -> None:
        # Each goes up with the changes that outdate what a search has learned.
        self.generation = 0  # A budget covers other pods.
        self.reliefs = 0  # An eviction may violate fewer budgets.
        self._cluster = cluster
        self._budgets = cluster.objects.of(catalog.BUDGETS)
        self._charged: dict[str, set[str]] = {}  # Uids, by budget.
        cluster.objects.follow(catalog.BUDGETS, self._settle)

    def covering(self, pod: Pod) -> list[str]:
        """The keys of the budgets that the pod's eviction would spend."""
        # kube-scheduler takes no budget to cover a pod that has no labels, or by an empty selector.
        if not (self._budgets and pod.labels):
            return []
        budgets = self._cluster.groups.budgets.of(pod)
        return [
            key
            for key, each in budgets.items()
            if each.pods.selector and pod.name not in each.disrupted
        ]

    def allowed(self, key: str) -> int:
        return _left(self._budgets.get(key), self._charged.get(key, ()))

    def charge(self, victims: Iterable[Pod]) -> None:
        for victim in victims if self._budgets else ():
            for key in self.covering(victim):
                self._charged.setdefault(key, set()).add(victim.uid)

    def refund(self, uids: frozenset[str]) -> None:
        self.reliefs += 1
        for charged in self._charged.values():
            charged -= uids

    def _settle(self, key: str, before: Budget | None, budget: Budget | None) -> None:
        placements, charged = self._cluster.placements, self._charged.pop(key, ())
        unseen = {u for u in charged if u in placements and not placements[u].pod.terminating}
        if unseen and budget is not None:
            self._charged[key] = unseen
        covers_others = _covered(before) != _covered(budget)
        self.generation += covers_others
        self.reliefs += covers_others or self.allowed(key) > _left(before, charged)


def _left(budget: Budget | None, charged: Sized) -> int:
    return MAX_SIZE if budget is None else max(budget.allowed - len(charged), 0)


def _covered(budget: Budget | None) -> object:
    return budget and (budget.pods, budget.disrupted)
