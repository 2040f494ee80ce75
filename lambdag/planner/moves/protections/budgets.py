"""PodDisruptionBudgets, as the Eviction API applies them.

A workload's next move waits until the last replacement is Ready, which gives the budget back. So
a budget must allow only what is evicted at one time, and nothing adds up over a plan.
"""

from collections import Counter
from collections.abc import Sequence

from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.pods.groups import Budget
from lambdag.model.pods.pod import Pod

_TITLE = "is covered by the PodDisruptionBudget"


class Budgets:
    """The budgets, less the victims of preemption that their status cannot have counted yet."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._are_unseen = catalog.BUDGETS.title in cluster.origin.unseen
        self._spent = Counter[str]()
        for pod, _ in filter(None, map(cluster.placements.get, cluster.pending_victims)):
            self._spent.update(() if pod.terminating else self.covering(pod).keys())

    def covering(self, pod: Pod) -> dict[str, Budget]:
        return self._cluster.groups.budgets.of(pod)

    def why_refused(self, covering: dict[str, Budget]) -> str | None:
        """Why a pod with these budgets cannot be evicted now."""
        if self._are_unseen:
            return "may have a PodDisruptionBudget, and those could not be listed"
        if len(covering) > 1:
            names = " and ".join(sorted(covering)[:2])
            return f"is covered by two PodDisruptionBudgets, {names}, so it cannot be evicted"
        for key, budget in covering.items():
            if not budget.is_current:
                return f"{_TITLE} {key}, whose status is out of date"
            if budget.allowed - self._spent[key] < 1:
                return f"{_TITLE} {key}, which allows no disruption now"
        return None

    def why_refused_together(self, pods: Sequence[Pod]) -> str | None:
        """Why these pods cannot all be evicted at once, in words that follow "That"."""
        covering = [item for pod in pods for item in self.covering(pod).items()]
        budgets = dict(covering)
        for key, count in Counter(key for key, _ in covering).items():
            if (allowed := budgets[key].allowed - self._spent[key]) < count:
                return f"is {count} evictions, and the PodDisruptionBudget {key} allows {allowed}"
        return None
