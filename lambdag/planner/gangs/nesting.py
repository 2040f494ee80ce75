"""Arranges sets of a gang's pods as a tree, by which of them holds which."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from lambdag.model.gangs.spec import SubGroup, TopologyConstraint
from lambdag.model.pods.pod import Pod


@dataclass(eq=False)
class Nest:
    """A gang, a subgroup, or some members that only have to be close."""

    pods: list[Pod]  # Those that wait, in order of rank.
    settled: list[Pod]  # Those that have a node, or have succeeded.
    topology: TopologyConstraint | None
    subgroup: SubGroup | None = None
    _part_of: dict[str, "Nest"] = field(default_factory=dict)  # By uid.

    @property
    def is_hard(self) -> bool:
        return self.topology is not None and self.topology.mode == "hard"

    def parts(self) -> Iterator["Nest"]:
        return iter(dict.fromkeys(filter(None, (self._part_of.get(p.uid) for p in self.pods))))

    def insert(self, new: "Nest") -> bool:
        """Put some of its pods in the narrowest part that has them all.

        False, with nothing changed, if they have some but not all pods of a part, and others too.
        """
        touched = {self._part_of.get(pod.uid) for pod in new.pods}
        if len(touched) == 1 and (only := next(iter(touched))) is not None:
            return only.insert(new)
        uids = {pod.uid for pod in new.pods}
        inner = {pod.uid: part for part in touched if part for pod in part.pods}
        if not uids.issuperset(inner):
            return False
        new._part_of = inner
        self._part_of |= dict.fromkeys(uids, new)
        return True
