"""What a rule gives for one pod: an answer for all nodes at once, and a what-if for one node."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lambdag.cluster.changes import Topic
from lambdag.cluster.counts import RowCounts
from lambdag.cluster.state import Cluster
from lambdag.devices.volumes import VolumeMatch
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pod import Pod


@dataclass(frozen=True, slots=True)
class Case:
    cluster: Cluster
    pod: Pod
    volumes: VolumeMatch | None

    @property
    def awaits_pods(self) -> bool:
        """Then a rule is needed even if no placed pod concerns it."""
        return bool(self.cluster.awaited.by_uid)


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
    # If so, `keep_passing` has counted the awaited pods, and they need no gauge.
    includes_awaited = False

    @abc.abstractmethod
    def keep_passing(self, mask: Mask) -> None: ...

    @abc.abstractmethod
    def gauge(self, row: int) -> Gauge: ...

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


@dataclass(slots=True)
class Quota(Check):
    """Certain pods use up a node's slack, and the node passes while it is not negative."""

    reason: str
    slack: Ints
    load: Callable[[Pod, int], int]  # What another pod would use up, from this row.
    most_relief: Callable[[], Iterable[RowCounts]]  # At least the load that could be evicted.
    topics: Sequence[Topic] = ()

    def keep_passing(self, mask: Mask) -> None:
        mask &= self.slack >= 0

    def keep_curable(self, mask: Mask) -> None:
        slack = self.slack.copy()
        for relief in self.most_relief():
            slack[relief.rows] += relief.counts
        mask &= slack >= 0

    def gauge(self, row: int) -> Gauge:
        return SlackGauge(int(self.slack[row]), lambda other: self.load(other, row))
