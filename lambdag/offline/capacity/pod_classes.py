"""Sorts the waiting pods into classes, and asks the real filters where each class fits."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from lambdag.claims.dra import resource_claims
from lambdag.cluster.state import Cluster
from lambdag.filters import signatures
from lambdag.kernels.jit import Ints
from lambdag.model.pods.inter_pod import InterPodRules
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.model.values import quantity
from lambdag.offline.capacity.problem import PodClass
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler

# With a CSI driver's name after it, this stands for that driver's attach limit among the resources.
VOLUMES = "volumes of "
_RULES = Signature({"inter_pod", "ports", "disks", "constraints", "is_follower"})


def classes_of(
    scheduler: Scheduler, pods: Sequence[Pod], sub_gangs: Mapping[str, Hashable]
) -> list[PodClass]:
    """`sub_gangs` has, by uid, what tells the members of different gangs or subgroups apart."""
    cluster = scheduler.cluster
    filtered = Signature(
        signatures.READS - {"namespace"},
        labels=signatures.labels_as_filtered(cluster),
        resource_claims=lambda pod: resource_claims.signature_of(cluster, pod),
    )
    users = Counter(each for pod in pods for each in cluster.attachments.volumes_of(pod))
    selected_by = _selecting(cluster, pods)
    alike: dict[tuple[Hashable, Hashable], list[Pod]] = {}
    for pod in pods:
        rules = _RULES(pod), selected_by(pod), sub_gangs.get(pod.uid)
        alike.setdefault((rules, filtered(pod)), []).append(pod)
    # Pods with volumes of their own turn out to be alike only once the filters have answered.
    classes: dict[Hashable, PodClass] = {}
    for (shared, _), found in alike.items():
        load = queries.load_of(scheduler, found[0])
        needs = {name: n for name, n in load.items() if not quantity.is_declared(name)}
        own = (each for each in cluster.attachments.volumes_of(found[0]) if users[each] == 1)
        needs |= Counter(VOLUMES + each.driver for each in own)
        slots = _slots(scheduler, found[0], needs)
        key = shared, frozenset(needs.items()), slots.tobytes()
        classes.setdefault(key, PodClass([], needs, slots)).pods += found
    return list(classes.values())


def without_partners(pod: Pod) -> Pod:
    """The pod without the rules that placing other pods can come to meet."""
    return replace(pod, inter_pod=InterPodRules(anti_affinity=pod.inter_pod.anti_affinity))


def _slots(scheduler: Scheduler, pod: Pod, needs: Mapping[str, int]) -> Ints:
    alone = without_partners(pod)
    slots = queries.slots(scheduler, alone)
    for name, count in needs.items():
        driver = name.removeprefix(VOLUMES)
        if driver != name and (found := scheduler.cluster.attachments.room(driver)):
            slots = np.where(found[0], np.minimum(slots, found[1] // count), slots)
    return np.maximum(slots, 1) * queries.filters_for(scheduler, alone).feasible()


def _selecting(cluster: Cluster, pods: Sequence[Pod]) -> Callable[[Pod], Hashable]:
    """A function that says which of these pods' rules select a pod."""
    matches = {each for rules in {pod.inter_pod for pod in pods} for each in rules.hard_matches}
    keys = sorted({each.key for match in matches for each in match.selector})
    known: dict[Hashable, Hashable] = {}

    def selected_by(pod: Pod) -> Hashable:
        if (seen := (pod.namespace, *map(pod.labels.get, keys))) not in known:
            known[seen] = frozenset(m for m in matches if cluster.selector_counts.matches(m, pod))
        return known[seen]

    return selected_by
