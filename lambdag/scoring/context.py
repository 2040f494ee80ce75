"""What scorers know about the pod being placed, and what they remember between pods."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from lambdag.cluster.nodes.table import PerRow
from lambdag.cluster.nodes.tensors import Request
from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Ints, Mask, Usage
from lambdag.model.pods.pod import Pod
from lambdag.scoring.device_scores import DeviceScores
from lambdag.scoring.kept_domains import KeptDomains
from lambdag.scoring.packing import Packing
from lambdag.scoring.result import ScheduleResult

_CACHED_COLUMNS = 512


class NodeMeasures:
    """Numbers that depend on the node alone, cached by the function and its argument."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._columns = functools.lru_cache(_CACHED_COLUMNS)(self._track)

    def of(self, measure: Callable[[Cluster, Any, Ints], Any], argument: Hashable) -> Ints:
        return self._columns(measure, argument).current()

    def _track(self, measure: Callable[..., Any], argument: Hashable) -> PerRow[np.int64]:
        compute = functools.partial(measure, self._cluster, argument)
        return PerRow(self._cluster.table, np.int64, compute)


class ScoreContext:
    """All that scorers know while they score one pod. It is valid until the cluster changes."""

    def __init__(
        self,
        measures: NodeMeasures,
        packing: Packing,
        kept_domains: KeptDomains,
        pod: Pod,
        load: dict[str, int],
        devices: DeviceScores,
        results: list[ScheduleResult] | None,
    ) -> None:
        self.cluster = packing.cluster
        self.config = self.cluster.config
        self.measures = measures
        self.packing = packing
        self._kept_domains = kept_domains
        self.pod = pod
        self.load = load
        self.devices = devices
        self.results = results
        self._requests: dict[tuple[str, ...], Request] = {}

    @functools.cached_property
    def harmed_nodes(self) -> Mask | None:
        """Where the pod would take room that is kept for gangs. None if it cannot reach theirs."""
        return self._kept_domains.harmed_by(self.pod, self.load)

    def request(self, resources: Iterable[str]) -> Request:
        """The pod's amount of each, zeros included. Do not change the result."""
        if (names := tuple(resources)) not in self._requests:
            amounts = tuple((name, self.load.get(name, 0)) for name in names)
            self._requests[names] = self.cluster.tensors.request(amounts)
        return self._requests[names]

    def usage(self, resources: Iterable[str]) -> Usage:
        """What a scoring kernel takes first, for these resources."""
        return self.cluster.tensors.allocatable, self.packing.used, *self.request(resources)
