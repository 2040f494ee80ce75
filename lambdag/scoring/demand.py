"""The expected pods as arrays, for the scorers that keep accelerators usable for them."""

import numpy as np

from lambdag.claims.dra.allocator import NO_FORECAST
from lambdag.cluster.dra.cards import Needs
from lambdag.cluster.pods.demand import Shape
from lambdag.cluster.pods.expected import ExpectedPods
from lambdag.cluster.state import Cluster
from lambdag.config import scorers
from lambdag.kernels.dra.fragments import Forecast
from lambdag.kernels.jit import MIXER, Floats, Ints, Mask
from lambdag.kernels.scores.penalties import Shapes
from lambdag.model.values import quantity

WEIGHTINGS = ("demand", "popularity")
MAX_SHAPES = 256
_MAX_COUNTED_AMOUNT = 2**20  # Keeps sums of weights within int64.
_NOTHING_TAKEN = 1e30  # The inverse of an amount of zero.


class ResourceDemand:
    """The expected pods that request accelerators as extended resources."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._expected = ExpectedPods(cluster.selection, MAX_SHAPES)
        self._basis: tuple[object, ...] = ()
        self._numbers: Ints | None = None

    def shapes(self, resources: list[str]) -> Shapes:
        cluster, expected = self._cluster, self._expected
        expected.update(cluster.demand.accelerator_shapes())
        if (basis := (expected.shapes, resources, cluster.table.clock.generation)) != self._basis:
            masks, set_of = expected.admitting_nodes()
            admits = np.array(masks, np.bool_).reshape(len(masks), len(cluster.table))
            self._admits = np.ascontiguousarray(admits[set_of].T)
            self._basis, self._requests, self._numbers = basis, expected.requests(resources), None
        if (numbers := expected.numbers) is not self._numbers:
            accelerators = np.flatnonzero(list(map(cluster.config.is_accelerator, resources)))
            wanted = np.minimum(self._requests[accelerators], _MAX_COUNTED_AMOUNT)
            weights = np.stack([wanted * numbers, (wanted > 0) * numbers])
            # An accelerator whose pods the sample missed has nothing to be kept for.
            kept = weights[0].any(axis=1)
            weights, scratch = np.ascontiguousarray(weights[:, kept]), np.zeros(len(numbers), bool)
            self._shapes = Shapes(
                self._requests, self._admits, accelerators[kept], weights, weights.sum(2), scratch
            )
            self._numbers = numbers
        return self._shapes


class DeviceDemand:
    """The expected pods that claim accelerators. The cluster's `cards` must be fresh."""

    def __init__(self, cluster: Cluster) -> None:
        self._cards = cluster.cards
        self._needs: Needs | None = None
        self._shapes: list[Shape] | None = None

    def forecast(self, settings: scorers.DeviceFragmentation) -> Forecast:
        if not (cards := self._cards).are_claimed:
            return NO_FORECAST
        if cards.needs is not self._needs:
            self._describe_needs(cards.needs)
        if cards.expected.shapes is not self._shapes:
            self._describe_shapes(cards.expected)
        sizes = self._sizes if settings.weighting == "demand" else self._sizes > 0
        weights = cards.expected.numbers * sizes
        return self._forecast._replace(weights=weights / weights.sum(), fill=float(settings.fill))

    def _describe_needs(self, needs: Needs) -> None:
        self._needs, self._shapes = needs, None
        # Equal for devices that serve the same needs.
        self.device_kinds = _digests(needs.serves) + needs.is_counted
        self._forecast = NO_FORECAST._replace(
            is_counted=needs.is_counted,
            serves=np.ascontiguousarray(needs.serves.T),
            inverse_takes=np.ascontiguousarray(_inverse(needs.takes).transpose(1, 2, 0)),
            units=np.ascontiguousarray(needs.units.T),
            counts=needs.counts,
        )

    def _describe_shapes(self, expected: ExpectedPods) -> None:
        cards, self._shapes = self._cards, expected.shapes
        self._sizes = np.array([cards.loads.get(each, 0) for each in cards.requests])
        # Pod slots are left out, or no two nodes would look alike.
        names = {name for shape in expected.shapes for name, _ in shape.requests}
        self.resources = sorted(names - {quantity.PODS})
        masks, set_of = expected.admitting_nodes()
        self._forecast = self._forecast._replace(
            needs=np.array([cards.needs.of_request[each] for each in cards.requests]),
            inverse_requests=_inverse(expected.requests(self.resources).astype(np.float64)),
            admits=np.stack(masks, axis=1),
            constraints=set_of,
            admits_kinds=_digests(np.array(masks)),
        )


def _inverse(amounts: Floats) -> Floats:
    return np.where(amounts > 0, 1 / np.maximum(amounts, 1), _NOTHING_TAKEN)


def _digests(lines: Mask) -> Ints:
    """One even number for each column."""
    digests = np.zeros(lines.shape[1], np.int64)
    for line in np.packbits(lines, axis=0):
        digests = digests * MIXER + line
    return 2 * digests
