"""The cluster as it is, in the forms that the parts of an audit share."""

import functools
from dataclasses import dataclass

from lambdag.config.config import Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.node import Node
from lambdag.offline.audit.nodes import accelerators_of
from lambdag.offline.usage import NodeUsage, Usage, count_devices, measure
from lambdag.planner.scheduler import Scheduler


@dataclass(frozen=True)
class Today:
    """A snapshot, and a planner that has it and knows its waiting pods."""

    snapshot: Snapshot
    scheduler: Scheduler

    @property
    def config(self) -> Config:
        return self.scheduler.cluster.config

    @functools.cached_property
    def usage(self) -> Usage:
        return measure(self.snapshot, self.config, {}, count_devices(self.scheduler))

    @property
    def nodes(self) -> list[tuple[Node, NodeUsage]]:
        return list(zip(self.snapshot.nodes, self.usage.nodes, strict=True))

    @functools.cached_property
    def totals(self) -> dict[str, int]:
        """The capacity of each resource that counts."""
        nodes = self.usage.nodes
        return {name: sum(n.capacity.get(name, 0) for n in nodes) for name in self.usage.resources}

    @functools.cached_property
    def with_cards(self) -> set[str]:
        """The names of the nodes that have accelerators."""
        return {node.name for node, used in self.nodes if accelerators_of(node, used, self.config)}
