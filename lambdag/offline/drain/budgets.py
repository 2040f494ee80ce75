"""The PodDisruptionBudgets at which a drain would get stuck.

`kubectl drain` retries a refused eviction, and each replacement that becomes Ready gives its
disruption back. So a budget of one will do, unless pods that do not come back use it up.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from lambdag.cluster.state import Cluster
from lambdag.model.pods.groups import Budget
from lambdag.model.pods.pod import Pod
from lambdag.model.values.text import counted


class Eviction(NamedTuple):
    """A pod that a drain evicts, with the budgets that cover it, by key."""

    pod: Pod
    budgets: dict[str, Budget]


def evictions_of(cluster: Cluster, pods: Iterable[Pod]) -> list[Eviction]:
    return [Eviction(pod, cluster.groups.budgets.of(pod)) for pod in pods]


def blocking(evictions: Sequence[Eviction], coming_back: Container[str]) -> dict[str, str]:
    """Why each budget blocks, by key. `coming_back` has the pods whose replacements get a node."""
    found: dict[str, str] = {}
    charged = defaultdict[tuple[str, int], list[str]](list)
    for pod, budgets in evictions:
        for key, budget in budgets.items():
            if others := sorted(budgets.keys() - {key}):
                why = "the Eviction API refuses a pod that has two budgets"
                found.setdefault(key, f"it covers {pod.key}, as does {others[0]}, and {why}")
            elif pod.ready or not budget.lets_unready_go:
                charged[key, budget.allowed].append(pod.key)
    for (key, allowed), pods in charged.items():
        missing = [each for each in pods if each not in coming_back]
        if allowed < 1:
            covered = counted(len(pods), "pod")
            found.setdefault(key, f"it allows no disruption now, and covers {covered} to evict")
        elif len(missing) > allowed:
            allows = counted(allowed, "disruption")
            found.setdefault(
                key, f"it allows {allows}, and {len(missing):,} pods would not come back"
            )
    return dict(sorted(found.items()))
