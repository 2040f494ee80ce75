"""Chooses just enough of a gang's waiting pods to meet its spec."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from lambdag.model.gangs.spec import Census, GangSpec, SubGroup
from lambdag.model.pods.pod import Pod


class Fewest:
    """Takes pods in order, the hopeless last, and with each one what its subgroups need."""

    def __init__(
        self,
        spec: GangSpec,
        settled: list[Pod],
        waiting: list[Pod],
        is_hopeless: Callable[[Pod], bool],
    ) -> None:
        """`settled` have a node or have succeeded. With `waiting` they must be enough."""
        hopeless = {pod.uid for pod in waiting if is_hopeless(pod)}
        self._spec = spec
        self._settled = settled
        self._pods = sorted(waiting, key=lambda pod: pod.uid in hopeless)
        self._subgroups = spec.subgroups(self._pods)
        census = Census(spec, settled)
        self._counts, self._complete = census.pods, census.complete
        hopeful = Census(spec, settled + self._pods[: len(waiting) - len(hopeless)]).complete
        self._parts: defaultdict[SubGroup | None, list[SubGroup]] = defaultdict(list)
        for key in sorted(
            dict.fromkeys([*self._subgroups, *self._complete]),
            key=lambda key: (key not in self._complete, key not in hopeful),
        ):
            self._parts[key.parent].append(key)
        self._chosen: dict[str, Pod] = {}

    def uids(self) -> set[str]:
        self._take_parts(None)
        by_role = Counter(pod.role for pod in self._settled)
        for role, count in self._spec.roles.items():
            have = by_role[role] + sum(pod.role == role for pod in self._chosen.values())
            self._take((pod for pod in self._pods if pod.role == role), count - have, role)
        needed = max(self._spec.minimum - len(self._settled), 1)
        self._take(self._pods, needed - len(self._chosen))
        return set(self._chosen)

    def _take(self, pods: Iterable[Pod], count: int, role: str | None = None) -> list[Pod]:
        """Take at least `count` more, or that many of a role. Returns all that it took."""
        taken: list[Pod] = []
        for pod in pods:
            if count <= 0:
                break
            if pod.uid not in self._chosen:
                self._chosen[pod.uid], path = pod, self._spec.path(pod)
                self._counts.update(path)
                more = [pod, *(each for key in reversed(path) for each in self._fill(key))]
                count -= sum(role in (None, each.role) for each in more)
                taken += more
        return taken

    def _fill(self, key: SubGroup) -> list[Pod]:
        """Complete a subgroup."""
        if key in self._complete:
            return []
        self._complete.add(key)
        taken = self._take_parts(key)
        return taken + self._take(self._subgroups[key], key.policy.size - self._counts[key])

    def _take_parts(self, key: SubGroup | None) -> list[Pod]:
        (policies, min_parts), parts = self._spec.parts_of(key), self._parts[key]
        taken: list[Pod] = []
        for policy in (each for each in policies if each.minimum):
            taken += self._fill_some([p for p in parts if p.policy == policy], policy.minimum)
        return taken + self._fill_some([each for each in parts if each.policy.size], min_parts)

    def _fill_some(self, keys: list[SubGroup], count: int) -> list[Pod]:
        begun_first = sorted(keys, key=lambda key: key not in self._complete)
        return [pod for key in begun_first[:count] for pod in self._fill(key)]
