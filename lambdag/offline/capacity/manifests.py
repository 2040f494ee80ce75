"""New nodes as manifests. A trial reads the very manifests that `--save` writes."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from lambdag.inputs.snapshot import Snapshot
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.wire import Json
from lambdag.model.node import HOSTNAME, node_from_wire
from lambdag.model.pods.exclusive import ExclusiveUse
from lambdag.model.pods.pod import MIRROR_POD, Pod, pod_from_wire
from lambdag.model.storage.storage import MIGRATED_PLUGINS, CsiNode
from lambdag.model.values import quantity
from lambdag.offline.capacity import slices
from lambdag.offline.capacity.network import Domains, Level, Network
from lambdag.offline.capacity.slices import stated
from lambdag.offline.capacity.templates import Template

_KINDS: dict[str, ObjectKind[Any]] = {
    kind.name: kind for kind in (catalog.CSI_NODES, catalog.SLICES, catalog.HYPERNODES)
}


class NewNode(NamedTuple):
    """A node to add."""

    name: str
    template: Template
    domains: Domains


def new_nodes(
    templates: Sequence[Template],
    network: Network,
    domain_sizes: Mapping[Template, Mapping[str, int]],
    *,
    in_one_domain: bool = False,
) -> list[NewNode]:
    """One node for each of these, in their order."""
    places = ((each.zone, each.levels, domain_sizes.get(each, {})) for each in templates)
    domains = network.domains(places, is_unlimited=in_one_domain)
    nodes = [NewNode("", *each) for each in zip(templates, domains, strict=True)]
    return numbered(nodes, network)


def numbered(nodes: Sequence[NewNode], network: Network) -> list[NewNode]:
    """With names that are valid as hostnames, such as new-m6i-large-1."""
    counts, found = Counter[str](), []
    for node in nodes:
        stem = "-".join(re.findall("[a-z0-9]+", node.template.type_name.lower()[:45]))
        counts[stem] += 1
        found.append(node._replace(name=f"{network.prefix}-{stem}-{counts[stem]}"))
    return found


def manifests(nodes: Sequence[NewNode]) -> Iterator[Json]:
    for node in nodes:
        name, template = node.name, node.template
        yield _node(node)
        if template.csi_node is not None:
            yield _csi_node(template.csi_node, name)
        yield from slices.manifests(template.slices, name)
        yield from (_daemon(pod, name) for pod in template.daemons)
    yield from _hypernodes(nodes)


def with_nodes(snapshot: Snapshot, nodes: Sequence[NewNode]) -> Snapshot:
    """The snapshot as if the nodes' manifests had been one more file."""
    added = additions(nodes)
    objects = {kind: snapshot.objects.get(kind, {}) | each for kind, each in added.objects.items()}
    return dataclasses.replace(
        snapshot,
        nodes=snapshot.nodes + added.nodes,
        pods=snapshot.pods + added.pods,
        objects=snapshot.objects | objects,
    )


def additions(nodes: Sequence[NewNode]) -> Snapshot:
    found = Snapshot([], [])
    for each in manifests(nodes):
        if each["kind"] == "Node":
            found.nodes.append(node_from_wire(wire.decode(each, wire.Node)))
        elif each["kind"] == "Pod":
            found.pods.append(pod_from_wire(wire.decode(each, wire.Pod)))
        else:
            kind = _KINDS[each["kind"]]
            value = kind.convert(wire.decode(each, kind.wire_type))
            found.objects.setdefault(kind, {})[each["metadata"]["name"]] = value
    return found


def _object(api_version: str, kind: str, metadata: Json, **fields: Any) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": stated(metadata), **stated(fields)}


def _quantities(amounts: quantity.Resources) -> dict[str, str]:
    scaled = ((name, n if name == quantity.CPU else 1000 * n) for name, n in amounts)
    return {name: quantity.spelled(thousandths) for name, thousandths in scaled}


def _node(new: NewNode) -> Json:
    """With no creationTimestamp, so that the planner reserves room on it for the DaemonSets."""
    node = new.template.node
    labels = {HOSTNAME: new.name, **node.labels}
    labels |= {level.name: domain for level, domain in new.domains if level.is_label}
    status = {
        "allocatable": _quantities(node.allocatable),
        "declaredFeatures": sorted(node.features),
        "nodeInfo": node.release and {"kubeletVersion": f"v1.{node.release}.0"},
    }
    metadata = {"name": new.name, "labels": labels, "annotations": dict(node.annotations)}
    spec = stated({"taints": [stated(msgspec.to_builtins(each)) for each in node.taints]})
    return _object("v1", "Node", metadata, spec=spec, status=stated(status))


def _csi_node(like: CsiNode, name: str) -> Json:
    drivers = [
        {"name": driver, "nodeID": name}
        | ({"allocatable": {"count": like.limits[driver]}} if driver in like.limits else {})
        for driver in sorted(like.drivers)
    ]
    annotations = stated({MIGRATED_PLUGINS: ",".join(sorted(like.migrated_plugins))})
    kind, metadata = catalog.CSI_NODES, {"name": name, "annotations": annotations}
    return _object(kind.api_version, kind.name, metadata, spec={"drivers": drivers})


def _daemon(like: Pod, node_name: str) -> Json:
    """A pod that takes the same room and ports. Its uid keeps admission from adding to it."""
    assert like.controller is not None
    kind, owner = like.controller.kind, like.controller.key.partition("/")[2]
    is_static = kind == "Node"
    stem = like.name.removesuffix(f"-{like.node_name}") if is_static else owner
    name = f"{stem[:180]}-{node_name}"
    reference = {"apiVersion": "v1" if is_static else "apps/v1", "kind": kind, "controller": True}
    metadata = {
        "name": name,
        "namespace": like.namespace,
        "uid": f"{like.namespace}/{name}",
        "labels": dict(like.labels),
        "annotations": {MIRROR_POD: name} if is_static else {},
        "ownerReferences": [reference | {"name": node_name if is_static else owner}],
    }
    requests = _quantities(tuple(each for each in like.requests if each[0] != quantity.PODS))
    container = {"name": "main", "resources": {"requests": requests}}
    container |= stated({"ports": _host_ports(like.ports)})
    spec = {"nodeName": node_name, "priority": like.priority, "containers": [container]}
    return _object("v1", "Pod", metadata, spec=spec)


def _host_ports(use: ExclusiveUse) -> list[Json]:
    """Each port has two tokens, of which the first names its address."""
    firsts = {token[:3]: token[3] for token in reversed(use.holds)}
    return [
        {"containerPort": port, "hostPort": port, "protocol": protocol, "hostIP": address}
        for (_, protocol, port), address in firsts.items()
    ]


def _hypernodes(nodes: Sequence[NewNode]) -> Iterator[Json]:
    members = defaultdict[tuple[Level, str], dict[str, str]](dict)
    for node in nodes:
        name, kind = node.name, "Node"
        for level, domain in (each for each in node.domains if not each[0].is_label):
            members[level, domain][name] = kind
            name, kind = domain, "HyperNode"
    for (level, domain), found in members.items():
        listed = [{"type": k, "selector": {"exactMatch": {"name": n}}} for n, k in found.items()]
        spec = {"tier": level.tier, **stated({"tierName": level.name}), "members": listed}
        yield _object(catalog.HYPERNODES.api_version, "HyperNode", {"name": domain}, spec=spec)
