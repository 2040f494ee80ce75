"""Which placed pods each controller has, and which ReplicaSets belong to one Deployment."""

from collections import Counter
from collections.abc import Iterable

from lambdag.cluster.objects import Objects
from lambdag.model import catalog
from lambdag.model.api.owner import Owner
from lambdag.model.pods.groups import TEMPLATE_HASH, Replicas
from lambdag.model.pods.pod import Pod
from lambdag.model.values.indexes import tally, unfile


class PodsByController:
    """The uids of the placed pods, by their controller. DaemonSets are left out."""

    def __init__(self, objects: Objects) -> None:
        self._uids: dict[Owner, dict[str, None]] = {}
        self._by_owning_pod: Counter[str] = Counter()  # By its key.
        # Both by the key of the Deployment.
        self._with_pods: dict[str, dict[Owner, None]] = {}
        self._wanting_pods: dict[str, dict[str, None]] = {}
        objects.follow(catalog.REPLICA_SETS, self._see_replica_set)

    def uids(self, owner: Owner) -> Iterable[str]:
        return self._uids.get(owner, ())

    def count_owned_by(self, pod: Pod) -> int:
        """The placed pods that are deleted with this one, such as a Spark driver's executors."""
        return self._by_owning_pod[pod.key] if self._by_owning_pod else 0

    def other_revisions(self, owner: Owner) -> list[Owner]:
        """The other ReplicaSets of its Deployment that have a placed pod."""
        revisions = self._with_pods.get(_deployment_of(owner), ())
        return [each for each in revisions if each.key != owner.key] if owner in revisions else []

    def wanting_pods(self, parent: str) -> int:
        """How many ReplicaSets of this Deployment, or its like, are not scaled to zero."""
        return len(self._wanting_pods.get(parent, ()))

    def record(self, pod: Pod, sign: int) -> None:
        if (owner := pod.controller) is None or owner.kind == "DaemonSet":
            return
        if owner.kind == "Pod":
            tally(self._by_owning_pod, owner.key, sign)
        if sign < 0:
            unfile(self._uids, owner, pod.uid)
            if owner not in self._uids and owner in self._with_pods.get(_deployment_of(owner), ()):
                unfile(self._with_pods, _deployment_of(owner), owner)
        elif (uids := self._uids.get(owner)) is not None:
            uids[pod.uid] = None
        else:
            self._uids[owner] = {pod.uid: None}
            if pod.labels.get(TEMPLATE_HASH) == owner.key.rpartition("-")[2]:
                self._with_pods.setdefault(_deployment_of(owner), {})[owner] = None

    def _see_replica_set(self, key: str, before: Replicas | None, after: Replicas | None) -> None:
        if before is not None and before.parent and before.wanted:
            unfile(self._wanting_pods, before.parent, key)
        if after is not None and after.parent and after.wanted:
            self._wanting_pods.setdefault(after.parent, {})[key] = None


def _deployment_of(owner: Owner) -> str:
    """A Deployment names its ReplicaSets <name>-<hash>, so pods alone are enough to tell."""
    return owner.key.rpartition("-")[0]
