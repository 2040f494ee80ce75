"""The pods that a new node would get, as far as only the existing nodes' pods tell of them.

The planner itself reserves room for the DaemonSets that are in the input.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from lambdag.inputs.snapshot import Snapshot
from lambdag.model import catalog
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.model.values import selectors


class DaemonPods:
    """The static pods of each node, and the pods of the DaemonSets that the input lacks."""

    def __init__(self, snapshot: Snapshot) -> None:
        known = snapshot.objects.get(catalog.DAEMON_SETS, {})
        self._by_node = defaultdict[str, dict[str, Pod]](dict)
        self._by_daemon_set: dict[str, Pod] = {}
        self._static = defaultdict[str, list[Pod]](list)
        for pod in sorted((p for p in snapshot.pods if p.belongs_to_node), key=lambda p: p.created):
            owner = pod.controller
            if not pod.node_name or pod.terminating or owner is None:
                continue
            if owner.kind == "DaemonSet" and owner.key not in known:
                self._by_node[pod.node_name][owner.key] = self._by_daemon_set[owner.key] = pod
            elif owner.kind == "Node":
                self._static[pod.node_name].append(pod)

    def like_those_on(self, pool: Iterable[Node], model: Node) -> tuple[Pod, ...]:
        """One of each DaemonSet that runs on any node of the pool, and the model's static pods."""
        pods = {key: pod for node in pool for key, pod in self._by_node[node.name].items()}
        return *pods.values(), *self._static[model.name]

    def accepting(self, node: Node) -> tuple[Pod, ...]:
        """One of each DaemonSet that may run on a node which is like no existing one."""
        return tuple(pod for pod in self._by_daemon_set.values() if _may_run_on(pod, node))


def _may_run_on(pod: Pod, node: Node) -> bool:
    # The controller puts the node's name in place of the template's affinity, which is then lost.
    constraints = pod.constraints
    if selectors.named_nodes(constraints.affinity) is not None:
        constraints = replace(constraints, affinity=None)
    offered = dict(node.allocatable)
    return constraints.accepts(node) and all(n <= offered.get(name, 0) for name, n in pod.requests)
