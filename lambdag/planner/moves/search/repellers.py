"""The pods that anti-affinity sets against a pod, in a node's zone, rack or other domain."""

from lambdag.cluster.changes import PodQuery
from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Mask
from lambdag.model.node import HOSTNAME
from lambdag.model.pods.inter_pod import AffinityTerm
from lambdag.model.pods.pod import Pod


def repellers(cluster: Cluster, pod: Pod, row: int) -> list[tuple[Pod, Mask]]:
    """The pods that must go before this one may run on the node, each with the nodes to leave."""
    counts, found = cluster.selector_counts, dict[str, tuple[Pod, Mask]]()
    own = ((term, counts.count(PodQuery((term.pods,)))) for term in pod.inter_pod.anti_affinity)
    for term, tally in (*own, *cluster.existing_constraints.anti_affinity_counts.naming(pod)):
        codes = cluster.attributes.label(term.topology_key).codes()
        if term.topology_key == HOSTNAME or codes[row] == MISSING:
            continue
        domain = codes == codes[row]
        for other_row in dict.fromkeys(tally.rows[domain[tally.rows]].tolist()):
            for other in cluster.placed.on(other_row):
                if _avoids(cluster, pod, other, term) or _avoids(cluster, other, pod, term):
                    found[other.uid] = other, domain | found.get(other.uid, (other, domain))[1]
    return list(found.values())


def _avoids(cluster: Cluster, pod: Pod, other: Pod, like: AffinityTerm) -> bool:
    terms = (each for each in pod.inter_pod.anti_affinity if each.topology_key == like.topology_key)
    return any(cluster.selector_counts.matches(each.pods, other) for each in terms)
