"""What a new node would be like, for each node pool and zone of each type."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from lambdag.config.config import Config
from lambdag.inputs.prices.node_type import NodeType
from lambdag.inputs.snapshot import Snapshot
from lambdag.model import catalog
from lambdag.model.dra.devices import Slice
from lambdag.model.errors import BadInput
from lambdag.model.node import BETA_REGION, BETA_ZONE, REGION, ZONE, Node
from lambdag.model.pods.pod import Pod
from lambdag.model.prices import instance_type
from lambdag.model.storage.storage import CsiNode
from lambdag.model.values import quantity, units
from lambdag.model.values.text import natural_order
from lambdag.offline.capacity import machines, slices
from lambdag.offline.capacity.daemons import DaemonPods
from lambdag.offline.capacity.network import Level, Network

_TYPE, _OS, _ARCH = "node.kubernetes.io/instance-type", "kubernetes.io/os", "kubernetes.io/arch"
_DEFAULT_PODS = 110  # The kubelet's.


@dataclass(frozen=True, eq=False)
class Template:
    """A new node, but for its name and its network domains."""

    type_name: str
    node: Node  # It has the name of the existing node that it is like, if any.
    levels: tuple[Level, ...]  # Those at which it gets a new domain.
    daemons: tuple[Pod, ...]
    csi_node: CsiNode | None = None
    slices: tuple[Slice, ...] = ()
    price: float | None = None  # As the node-type file states it.
    maximum: int | None = None  # For all templates of the type together.

    @property
    def zone(self) -> str:
        return _zone_of(self.node)


class Templates:
    """Makes templates from a cluster's nodes, or from a node-type file."""

    def __init__(self, snapshot: Snapshot, config: Config, network: Network) -> None:
        self._config, self._network = config, network
        self._nodes = list(filter(machines.can_be_bought, snapshot.nodes))
        self._daemons = DaemonPods(snapshot)
        self._csi_nodes: Mapping[str, CsiNode] = snapshot.objects.get(catalog.CSI_NODES, {})
        self._slices = slices.by_node(snapshot.objects.get(catalog.SLICES, {}).values())
        self._own = self._of_cluster()

    def all(self, types: Sequence[NodeType] | None) -> list[Template]:
        """Those of the file's types, or with no file those of the cluster's own."""
        if types is None:
            return self._own
        return [
            dataclasses.replace(template, price=each.price, maximum=each.maximum)
            for each in types
            for template in self._of_file(each)
        ]

    def _of_file(self, stated: NodeType) -> Iterator[Template]:
        if not stated.allocatable:
            yield from self._named(stated)
            return
        yield from self._described(stated)
        # A vendor's list has sizes, and knows nothing of the pools that pods select.
        is_own = any(each.type_name == stated.name for each in self._own)
        for each in self._named(stated) if is_own and not (stated.labels or stated.taints) else ():
            amounts = tuple(sorted({**dict(each.node.allocatable), **stated.allocatable}.items()))
            yield dataclasses.replace(each, node=replace(each.node, allocatable=amounts))

    def _of_cluster(self) -> list[Template]:
        dropped = machines.own_labels(self._nodes) - {_TYPE, ZONE} | self._network.not_copied
        pools = defaultdict[Hashable, list[Node]](list)
        for node in sorted(self._nodes, key=lambda node: natural_order(node.name)):
            labels = frozenset(each for each in node.labels.items() if each[0] not in dropped)
            pools[self._type_of(node), labels, frozenset(machines.lasting_taints(node))].append(
                node
            )
        found = [self._like_one_of(pool, dropped) for pool in pools.values()]
        # A node whose device plugin is down has other labels, and would pass for a cheap pool.
        with_cards = {each.type_name for each in found if self._has_cards(each)}
        found = [
            each for each in found if self._has_cards(each) or each.type_name not in with_cards
        ]
        return sorted(found, key=lambda each: (natural_order(each.type_name), each.zone))

    def _like_one_of(self, pool: list[Node], dropped: set[str]) -> Template:
        healthy = list(filter(machines.is_healthy, pool)) or pool
        # A fault takes devices away and adds none. Other amounts differ a little by machine.
        counts = Counter(node.allocatable for node in healthy)
        model = max(healthy, key=lambda node: (self._devices(node), counts[node.allocatable]))
        dimensions = {each.node_annotation for each in self._config.dimensions}
        node = replace(
            model,
            labels={key: value for key, value in model.labels.items() if key not in dropped},
            annotations={key: text for key, text in model.annotations.items() if key in dimensions},
            taints=machines.lasting_taints(model),
        )
        return Template(
            self._type_of(model),
            node,
            tuple(e for e in self._network.levels if not e.is_label or e.name in model.labels),
            self._daemons.like_those_on(pool, model),
            self._csi_nodes.get(model.name),
            self._slices.get(model.name, ()),
        )

    def _devices(self, node: Node) -> int:
        published = sum(len(each.devices) for each in self._slices.get(node.name, ()))
        return published + sum(amount for name, amount in node.allocatable if "/" in name)

    def _has_cards(self, template: Template) -> bool:
        offered = (name for name, _ in template.node.allocatable)
        cards = slices.cards(template.slices, self._config)
        return bool(cards) or any(map(self._config.is_accelerator, offered))

    def _type_of(self, node: Node) -> str:
        """Its instance type, or else a name for its size, such as 32cpu-128Gi-4gpu."""
        if name := instance_type(node):
            return name
        amounts = units.all_in_units(dict(node.allocatable))
        parts = [f"{round(amounts.get(quantity.CPU, 0), 1):g}cpu"]
        parts.append(f"{amounts.get(quantity.MEMORY, 0):.0f}Gi")
        parts += [
            f"{amount:g}{name.rpartition('/')[2]}"
            for name, amount in amounts.items()
            if self._config.is_accelerator(name)
        ]
        cards = slices.cards(self._slices.get(node.name, ()), self._config)
        return "-".join([*parts, f"{cards}devices"] if cards else parts)

    def _named(self, stated: NodeType) -> Iterator[Template]:
        """The cluster's own type of that name, with what the file adds to it."""
        if not (own := [each for each in self._own if each.type_name == stated.name]):
            raise BadInput(
                f"{stated.place}: {stated.name} needs cpu and memory, since no node is of that type"
            )
        for zone in stated.zones or dict.fromkeys(each.zone for each in own):
            local = [each for each in own if each.zone == zone]
            for each in local or [each for each in own if each.zone == own[0].zone]:
                labels = each.node.labels
                if each.zone != zone:
                    labels = {key: value for key, value in labels.items() if value != each.zone}
                    labels |= self._labels_of_zone(zone)
                taints = tuple(dict.fromkeys(each.node.taints + stated.taints))
                yield dataclasses.replace(
                    each,
                    node=replace(each.node, labels={**labels, **stated.labels}, taints=taints),
                    levels=tuple(e for e in each.levels if e.name not in stated.labels),
                )

    def _described(self, stated: NodeType) -> Iterator[Template]:
        unstated = {quantity.PODS: _DEFAULT_PODS} | _smallest_disk(self._nodes)
        amounts = tuple(sorted({**unstated, **stated.allocatable}.items()))
        features = [node.features for node in self._nodes]
        levels = tuple(
            each
            for each in self._network.levels
            if not each.is_label or each.name in self._network.needed - stated.labels.keys()
        )
        # Its drivers would be the cluster's. Their limits depend on the type.
        csi_nodes = [each.csi_node for each in self._own if each.type_name == stated.name]
        csi_node = next(filter(None, csi_nodes), None) or _strictest(self._csi_nodes)
        usual = {_OS: "linux"} | _agreed(self._nodes, (_OS, _ARCH, REGION))
        zones = stated.zones or sorted(set(filter(None, map(_zone_of, self._nodes)))) or [""]
        for zone in [stated.labels[ZONE]] if ZONE in stated.labels else zones:
            labels = usual | {_TYPE: stated.name} | self._labels_of_zone(zone) | {**stated.labels}
            node = Node("", labels, stated.taints, False, amounts)
            node = replace(node, features=frozenset.intersection(*features or [frozenset()]))
            yield Template(stated.name, node, levels, self._daemons.accepting(node), csi_node)

    def _labels_of_zone(self, zone: str) -> dict[str, str]:
        """With those by which CSI drivers name the zone, since their volumes select on them."""
        zoned = [each.node for each in self._own if each.zone]
        keys = {key for node in zoned for key in node.labels if key.endswith("zone")}
        same = (
            k for k in sorted(keys) if all(n.labels.get(k) in (None, _zone_of(n)) for n in zoned)
        )
        local = [node for node in zoned if _zone_of(node) == zone]
        return (
            dict.fromkeys((ZONE, *same), zone) | _agreed(local, (REGION, BETA_REGION))
            if zone
            else {}
        )


def _zone_of(node: Node) -> str:
    return node.labels.get(ZONE) or node.labels.get(BETA_ZONE, "")


def _agreed(nodes: Sequence[Node], keys: Sequence[str]) -> dict[str, str]:
    """Those of these labels that have one value on all the nodes."""
    values = {key: {node.labels.get(key, "") for node in nodes} for key in keys}
    return {key: min(found) for key, found in values.items() if len(found) == 1 and min(found)}


def _smallest_disk(nodes: Sequence[Node]) -> dict[str, int]:
    """Every node has a disk, though its size seldom comes with the type."""
    sizes = [n for e in nodes for name, n in e.allocatable if name == quantity.EPHEMERAL_STORAGE]
    return {quantity.EPHEMERAL_STORAGE: min(sizes)} if sizes else {}


def _strictest(csi_nodes: Mapping[str, CsiNode]) -> CsiNode | None:
    """The drivers that most nodes have, each with its lowest limit."""
    if not (found := list(filter(None, csi_nodes.values()))):
        return None
    counts = Counter(each.drivers for each in found)
    usual = max(found, key=lambda each: counts[each.drivers])
    limits = {name: min(e.limits.get(name, n) for e in found) for name, n in usual.limits.items()}
    return replace(usual, limits=limits)
