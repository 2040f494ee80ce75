"""How many more evictions each PodDisruptionBudget allows."""

from collections import Counter
from collections.abc import Iterable

from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.pods.groups import Budget
from lambdag.model.pods.pod import Pod


class PdbTracker:
    """The budgets, less our own victims, until their lagging status can have counted those."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._charged: dict[str, set[str]] = {}  # Uids, by budget.
        cluster.objects.follow(catalog.BUDGETS, self._settle)

    def violators(self, pods: Iterable[Pod]) -> set[str]:
        """The uids of the pods that find a budget spent, if all are evicted in this order."""
        spent: Counter[str] = Counter()
        found = set()
        for pod in pods:
            for key, budget in self._covering(pod).items():
                spent[key] += 1
                if spent[key] + len(self._charged.get(key, ())) > budget.allowed:
                    found.add(pod.uid)
        return found

    def charge(self, victim: Pod) -> None:
        for key in self._covering(victim):
            self._charged.setdefault(key, set()).add(victim.uid)

    def refund(self, uids: Iterable[str]) -> None:
        for charged in self._charged.values():
            charged.difference_update(uids)

    def _covering(self, pod: Pod) -> dict[str, Budget]:
        # kube-scheduler takes no budget to cover a pod that has no labels.
        budgets = self._cluster.groups.budgets.of(pod) if pod.labels else {}
        return {key: each for key, each in budgets.items() if pod.name not in each.disrupted}

    def _settle(self, key: str, _: Budget | None, budget: Budget | None) -> None:
        placements, charged = self._cluster.placements, self._charged.pop(key, ())
        unseen = {u for u in charged if u in placements and not placements[u].pod.terminating}
        if unseen and budget is not None:
            self._charged[key] = unseen
