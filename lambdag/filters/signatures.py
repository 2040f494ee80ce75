"""Which pods the filters cannot tell apart. All of it follows from what the plugins declare."""

import functools
from collections.abc import Hashable

import lambdag.filters.plugins  # noqa: F401 (it registers them)
from lambdag.cluster.state import Cluster
from lambdag.filters.registry import PLUGINS
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature, Summary

# `PodFilters` itself reads these: for the static filters, and to see whose reservations count.
READS = frozenset({"constraints", "unsupported", "priority"}).union(*(p.reads for p in PLUGINS))
READS_OF_OTHERS = frozenset({"priority", "evictable"}).union(*(p.reads_of_others for p in PLUGINS))

# What can differ among the replicas of one template, or among copies of one workload.
PER_REPLICA = frozenset({"namespace", "labels", "pvcs", "disks", "inline_attachables"})
# What decides whether a scheduling attempt finds a node or victims.
ATTEMPT_READS = READS | READS_OF_OTHERS | {"may_preempt", "member"}
# All that the filters of other pods can see of a pod.
FOOTPRINT = Signature(READS_OF_OTHERS)


def footprint_seen_by(pod: Pod) -> Signature:
    """The part of `FOOTPRINT` that this pod's filters can see of a reserved pod.

    It leaves out what differs among replicas where it can, so that a large gang is one group.
    """
    if _reads_labels_with_no_term("reads_of_others"):
        return FOOTPRINT
    keys = frozenset(each.key for match in pod.inter_pod.hard_matches for each in match.selector)
    return _footprint(keys, bool(pod.pvcs or pod.disks.conflicts or pod.inline_attachables))


@functools.lru_cache(maxsize=256)
def _footprint(label_keys: frozenset[str], has_volumes: bool) -> Signature:
    # Reserved devices are already missing from the free ones.
    unseen = {"resource_claims", "extended_claim"}
    # Fit has reserved requests in a tensor. They matter here only if another filter reads them.
    unseen |= {"requests"} if sum("requests" in p.reads_of_others for p in PLUGINS) == 1 else set()
    unseen |= set() if has_volumes else {"pvcs", "disks", "inline_attachables"}
    return Signature(
        READS_OF_OTHERS - unseen, labels=lambda pod: tuple(map(pod.labels.get, label_keys))
    )


def _reads_labels_with_no_term(declaration: str) -> bool:
    fields = ((plugin, getattr(plugin, declaration)) for plugin in PLUGINS)
    return any(
        "inter_pod" not in plugin.reads and ("labels" in read or "namespace" in read)
        for plugin, read in fields
    )


def labels_as_filtered(cluster: Cluster) -> Summary:
    """All that the filters can see of a pod's labels and namespace: which terms select it.

    Those are its own terms, and the anti-affinity of the pods that are placed or reserved. It is
    valid until the cluster changes.
    """
    if _reads_labels_with_no_term("reads"):
        return Signature({"labels", "namespace"})
    of_placed = cluster.existing_constraints.anti_affinity_counts
    of_reserved = cluster.reservations.anti_affinity_terms()

    def summary(pod: Pod) -> Hashable:
        matches = pod.inter_pod.hard_matches + [term.pods for term in of_reserved]
        return (
            frozenset(of_placed.selecting(pod)),
            frozenset(each for each in matches if cluster.selector_counts.matches(each, pod)),
        )

    return summary
