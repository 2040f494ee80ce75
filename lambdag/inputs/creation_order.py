"""Which new pods a controller creates only once others of their job are placed."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from lambdag.model.pods.pod import Pod

POD_NAME = "metadata.name"  # It selects a pod by name, and is used like a label.

Labels = Mapping[str, str]


class After(NamedTuple):
    """A controller's rule: its new pods with the labels `later` follow those with `earlier`."""

    later: Labels
    earlier: Sequence[Labels]
    spare: int = 0  # How many of the earlier pods it can do without.


class Wait(NamedTuple):
    """Such a rule, for the pods of an input that need a node. They are named by their keys."""

    job: str
    later: tuple[str, ...]
    earlier: tuple[str, ...]
    spare: int

    def is_over(self, placed: Container[str]) -> bool:
        return sum(key not in placed for key in self.earlier) <= self.spare

    def message(self, placed: Container[str] = ()) -> str:
        first, *others = [key for key in self.earlier if key not in placed] or self.earlier
        awaited = f"{first} and {len(others)} more of its job are" if others else f"{first} is"
        return f"Its controller creates this pod only once {awaited} placed."


def waits_among(
    pods: Sequence[Pod], new: Container[str], rules: Iterable[tuple[str, str, After]]
) -> list[Wait]:
    """Each rule comes with its job and namespace. `new` has the keys of the pods that we made."""
    indexes: dict[tuple[str, ...], dict[tuple[str | None, ...], list[str]]] = {}

    def matching(namespace: str, labels: Labels) -> list[str]:
        if (keys := tuple(labels)) not in indexes:
            index = indexes[keys] = defaultdict(list)
            for pod in (each for each in pods if each.needs_node):
                values = (pod.name if key == POD_NAME else pod.labels.get(key) for key in keys)
                index[pod.namespace, *values].append(pod.key)
        return indexes[keys].get((namespace, *labels.values()), [])

    waits = []
    for job, namespace, rule in rules:
        earlier = dict.fromkeys(key for each in rule.earlier for key in matching(namespace, each))
        later = [k for k in matching(namespace, rule.later) if k in new and k not in earlier]
        if later and len(earlier) > rule.spare:
            waits.append(Wait(job, tuple(later), tuple(earlier), rule.spare))
    return waits


def jobs_out_of_order(waits: Iterable[Wait], placed: Container[str]) -> set[str]:
    """Those with a placed pod that could not exist yet."""
    return {
        each.job
        for each in waits
        if any(key in placed for key in each.later) and not each.is_over(placed)
    }
