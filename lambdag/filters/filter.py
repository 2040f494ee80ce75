"""What a rule gives for one pod: an answer for all nodes at once, and a what-if for one node."""

import abc
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lambdag.cluster.changes import Topic
from lambdag.cluster.nodes.counts import RowCounts
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pods.pod import Pod


class Gauge(Protocol):
    """Follows one check on one node, as pods are taken away or put back."""

    def shift(self, other: Pod, sign: int) -> None: ...

    def passes(self) -> bool: ...


class Check(abc.ABC):
    """Valid until the cluster changes."""

    reason: str
    # What can change the answer for a node, apart from that node and its own pods.
    topics: Sequence[Topic] = ()
    depends_on_pods = True
    counts_awaited = True

    @abc.abstractmethod
    def keep_passing(self, mask: Mask) -> None: ...

    @abc.abstractmethod
    def gauge(self, row: int) -> Gauge: ...

    def needs_gauge_for(self, awaited: Pod) -> bool:
        """Whether this pod, awaited on a node, may change the answer of `keep_passing`."""
        return self.depends_on_pods and self.counts_awaited

    def feels_evictions(self, row: int) -> bool:
        """False if no pod that could be evicted from this node matters to the check."""
        return self.depends_on_pods

    def keep_curable(self, mask: Mask) -> None:  # noqa: B027 (to rule out none is always right)
        """Quickly rule out nodes on which no eviction could make this check pass."""

    def reasons(self, failed: Mask) -> Mapping[str, int]:
        return {self.reason: int(np.count_nonzero(failed))}


@dataclass(slots=True)
class SlackGauge:
    slack: int
    load: Callable[[Pod], int]

    def shift(self, other: Pod, sign: int) -> None:
        self.slack -= sign * self.load(other)

    def passes(self) -> bool:
        return self.slack >= 0


class Fixed(Check):
    """No eviction changes it. A node reports every reason whose mask holds it."""

    depends_on_pods = False

    def __init__(self, failures: Mapping[str, Mask], topics: Sequence[Topic] = ()) -> None:
        self._failures = failures
        self.topics = topics

    def keep_passing(self, mask: Mask) -> None:
        for failed in self._failures.values():
            mask &= ~failed

    def keep_curable(self, mask: Mask) -> None:
        self.keep_passing(mask)

    def gauge(self, row: int) -> Gauge:
        return SlackGauge(-sum(bool(each[row]) for each in self._failures.values()), lambda _: 0)

    def reasons(self, failed: Mask) -> Mapping[str, int]:
        return {why: int(np.count_nonzero(failed & each)) for why, each in self._failures.items()}


@dataclass
class Quota(Check):
    """Certain pods use up a node's slack, and the node passes while it is not negative."""

    reason: str
    slack: Ints
    # What another pod would use up from this row; for None, the most from any row.
    load: Callable[[Pod, int | None], int]
    most_relief: Callable[[], Iterable[RowCounts]]  # At least the load that could be evicted.
    topics: Sequence[Topic] = ()

    def needs_gauge_for(self, awaited: Pod) -> bool:
        return self.counts_awaited and self.load(awaited, None) > 0

    def keep_passing(self, mask: Mask) -> None:
        mask &= self.slack >= 0

    def feels_evictions(self, row: int) -> bool:
        return bool(self._relief[row])

    def keep_curable(self, mask: Mask) -> None:
        mask &= self.slack + self._relief >= 0

    def gauge(self, row: int) -> Gauge:
        return SlackGauge(int(self.slack[row]), lambda other: self.load(other, row))

    @functools.cached_property
    def _relief(self) -> Ints:
        total = np.zeros_like(self.slack)
        for relief in self.most_relief():
            total[relief.rows] += relief.counts
        return total


class Trial:
    """One node as it would be with its awaited pods, and with or without some others."""

    def __init__(self, checks: Iterable[Check], row: int, awaited: Iterable[Pod]) -> None:
        self._gauges = []
        self._fixed_pass = True
        awaited = list(awaited)
        for check in checks:
            gauge = check.gauge(row)
            if not check.depends_on_pods:
                self._fixed_pass &= gauge.passes()
                continue
            for other in awaited if check.counts_awaited else ():
                gauge.shift(other, +1)
            self._gauges.append(gauge)

    def shift(self, other: Pod, sign: int) -> None:
        for gauge in self._gauges:
            gauge.shift(other, sign)

    def passes(self) -> bool:
        return self._fixed_pass and all(gauge.passes() for gauge in self._gauges)
