"""Which pods the filters cannot tell apart. All of it follows from what the plugins declare."""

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


def labels_as_filtered(cluster: Cluster) -> Summary:
    """All that the filters can see of a pod's labels and namespace: which terms select it.

    Those are its own terms, and the anti-affinity of the pods that are placed or reserved. It is
    valid until the cluster changes.
    """
    if any({"labels", "namespace"} & {*p.reads} and "inter_pod" not in p.reads for p in PLUGINS):
        return Signature({"labels", "namespace"})  # A filter reads them with no term.
    of_placed = cluster.existing_constraints.anti_affinity_counts
    of_reserved = cluster.reservations.anti_affinity_terms()

    def summary(pod: Pod) -> Hashable:
        own = pod.inter_pod
        matches = [term.pods for term in (*own.affinity, *own.anti_affinity, *of_reserved)]
        matches += [spread.pods for spread in own.hard_spread]
        return (
            frozenset(term for term, _ in of_placed.naming(pod)),
            frozenset(each for each in matches if cluster.selector_counts.matches(each, pod)),
        )

    return summary
