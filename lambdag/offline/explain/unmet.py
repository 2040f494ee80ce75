"""All that a node lacks for a pod, and the nodes that lack the least."""

from collections.abc import Iterator

import numpy as np

from lambdag.cluster.pods.reservations import Reservation
from lambdag.filters.filter import Filter
from lambdag.filters.plugins import devices, resources
from lambdag.filters.pod_filters import PodFilters
from lambdag.filters.static import StaticFilterResult
from lambdag.kernels.jit import Floats, Mask
from lambdag.model.api import wire
from lambdag.model.node import POOL_KEY, Node
from lambdag.model.values import selectors, taints, units

# A node that the pod may not use at all is further off than any that is merely full.
_INELIGIBLE = 1.5
_TOO_SMALL = 1


class UnmetConstraints:
    """Says in words what each node lacks for one pod. Valid until the cluster changes."""

    def __init__(self, pod_filters: PodFilters) -> None:
        self._pod_filters = pod_filters
        self._cluster, self._pod = pod_filters.cluster, pod_filters.pod
        self._static = pod_filters.static.results(self._pod.constraints)
        self._eligible: Mask = self._static == StaticFilterResult.ELIGIBLE
        self._present: Mask = self._static != StaticFilterResult.NO_NODE
        # Apart, since an error about one node's devices fails all that are searched with it.
        self._failures = [
            *pod_filters.failures(self._eligible),
            *pod_filters.failures(self._present & ~self._eligible),
        ]
        self._room = resources.Fit(self._cluster, self._pod).room()

    def nearest(self, count: int) -> list[int]:
        """The rows of the nodes that miss by the least, the closest first."""
        distance = _INELIGIBLE * ~self._eligible + self._shortfall()
        for _, failed in self._failures:
            distance += failed
        rows = np.flatnonzero(self._present & (distance > 0))
        return list(map(int, rows[np.argsort(distance[rows], kind="stable")][:count]))

    def of(self, row: int) -> list[str]:
        """All that this node lacks."""
        node = self._cluster.table.nodes[row]
        assert node is not None
        found = [*self._of_the_node(node)]
        for node_filter, failed in self._failures:
            found += self._of_filter(node_filter, row, node) if failed[row] else ()
        causes = self._pod_filters.kept_out_devices(row)
        found += [f"has devices that would do, but {cause}" for cause in causes]
        return list(dict.fromkeys(found))

    def reserved_in_the_way(self) -> list[Reservation]:
        """One for each node that the pod may use but does not fit, if room is reserved there."""
        reservations = self._cluster.reservations
        rows = (row for row in sorted(reservations.by_row) if self._eligible[row])
        full = (row for row in rows if any(failed[row] for _, failed in self._failures))
        return [each for row in full for each in reservations.against(self._pod, row)[:1]]

    def short_of(self, row: int) -> dict[str, int]:
        """By resource: how much more this node would need to have free."""
        rooms = zip(self._pod.requests, self._room[:, row].tolist(), strict=True)
        return {name: amount - room for (name, amount), room in rooms if amount > room}

    def lacks_only_room(self, row: int) -> bool:
        failing = (each for each, failed in self._failures if failed[row])
        return bool(self._eligible[row]) and all(
            isinstance(each, resources.Fit) or self._lacks_only_a_count(each, row)
            for each in failing
        )

    def _lacks_only_a_count(self, node_filter: Filter, row: int) -> bool:
        """Whether a lack of devices is all told by the lack of their extended resource."""
        if not (isinstance(node_filter, devices.DeviceFit) and node_filter.is_only_a_count(row)):
            return False
        return any(each.name in self.short_of(row) for each in self._cluster.extended.of(self._pod))

    def _shortfall(self) -> Floats:
        """The largest share of a request that is missing, halved so that it only breaks ties."""
        tensors = self._cluster.tensors
        columns, amounts = tensors.request(self._pod.requests)
        missing = np.clip(1 - self._room / amounts[:, None], 0, 1).max(axis=0, initial=0)
        capacity = tensors.allocatable[columns, : len(self._cluster.table)]
        shortfall: Floats = missing / 2 + _TOO_SMALL * (capacity < amounts[:, None]).any(axis=0)
        return shortfall

    def _of_the_node(self, node: Node) -> Iterator[str]:
        config, constraints = self._cluster.config, self._pod.constraints
        if (owner := node.labels.get(POOL_KEY)) not in (None, config.scheduler_name):
            yield f"is reserved for the scheduler {owner}"
        elif owner is None and config.pool == "exclusive":
            yield f"needs the label {POOL_KEY}={config.scheduler_name} of the exclusive pool"
        if node.cordoned and taints.heeds_cordon(constraints.tolerations):
            yield "is cordoned"
        for taint in node.taints:
            if taints.blocks(taint, constraints.tolerations):
                yield f"has the taint {spelled(taint)}, which the pod does not tolerate"
        yield from _unmet(constraints.selector, node)
        terms = constraints.affinity
        if terms is not None and not any(term.accepts(node.name, node.labels) for term in terms):
            unmet = min((list(_unmet(term.labels, node)) for term in terms), key=len, default=[])
            yield from unmet or ["is not among the nodes that the pod's affinity names"]
        for feature in sorted(
            self._cluster.selection.enforced(constraints).features - node.features
        ):
            yield f"does not declare the feature {feature}"

    def _of_filter(self, node_filter: Filter, row: int, node: Node) -> Iterator[str]:
        if isinstance(node_filter, resources.Fit):
            yield from self._of_room(row)
        elif isinstance(node_filter, devices.DeviceFit) and (match := self._pod_filters.devices):
            if self._lacks_only_a_count(node_filter, row):
                return
            claims = ", ".join(
                claim.name
                if claim.exists
                else ", ".join(sorted({m.resource for m in claim.mappings}))
                for claim in match.unallocated_on(row)
            )
            if match.fits(row, free_devices=match.idle_devices()):
                yield f"has devices for {claims}, but too many of them are allocated"
            elif not self._pod_filters.kept_out_devices(row):
                yield f"has too few devices that suit {claims}, even with none allocated"
        else:
            alone = np.arange(len(self._present)) == row
            for reason, count in node_filter.reasons(alone).items():
                yield from [reason.removeprefix("node(s) ")] * count

    def _of_room(self, row: int) -> Iterator[str]:
        capacity, requests = self._cluster.allocatable(row), dict(self._pod.requests)
        for name, amount in self.short_of(row).items():
            text = f"needs {units.spelled(name, units.in_units(name, amount), more=True)}"
            if (total := capacity.get(name, 0)) < requests[name]:
                has = f"only {units.spelled(name, units.in_units(name, total))} in all"
                text += f" (it has {has if total else 'none'})"
            yield text
        for other in self._pod_filters.reserved_on(row)[:3]:
            yield f"holds room for {other.key}"


def spelled(taint: wire.Taint) -> str:
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"


def _unmet(selector: selectors.Selector, node: Node) -> Iterator[str]:
    for each in selector:
        if each.accepts(own := node.labels.get(each.key)):
            continue
        has = "" if own is None else f" (it has {own})"
        if each.operator == "In":
            yield f"needs the label {each.key}={' or '.join(each.values)}{has}"
        else:
            expression = " ".join([each.key, each.operator, *each.values])
            yield f"needs a label that meets {expression}{has}"
