"""What a filter gives for one pod: an answer for all nodes at once, and a what-if for one node."""

import abc
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lambdag.cluster.changes import ChangeKey
from lambdag.cluster.nodes.counts import Counts
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pods.pod import Pod


class NodeWhatIf(Protocol):
    """Follows one filter on one node, as other pods are added (+1) or removed (-1)."""

    def shift(self, other: Pod, sign: int) -> None: ...

    def passes(self) -> bool: ...


class Filter(abc.ABC):
    """One hard constraint, prepared for one pod. It is valid until the cluster changes."""

    reason: str
    # What can change the answer for a node, apart from that node and its own pods.
    change_keys: Sequence[ChangeKey] = ()
    depends_on_pods = True
    counts_reserved = True

    @abc.abstractmethod
    def keep_passing(self, mask: Mask) -> None:
        """Clear the nodes that fail."""

    @abc.abstractmethod
    def what_if(self, row: int) -> NodeWhatIf: ...

    def is_affected_by(self, reserved: Pod) -> bool:
        """Whether this pod, reserved on a node, may change the answer of `keep_passing`."""
        return self.depends_on_pods and self.counts_reserved

    def feels_evictions(self, row: int) -> bool:
        """Whether some pod that could be evicted from this node may matter to the filter."""
        return self.depends_on_pods

    def keep_resolvable(self, mask: Mask) -> None:  # noqa: B027 (to rule out none is always right)
        """Quickly rule out nodes on which no eviction could make this filter pass."""

    def reasons(self, failed: Mask) -> Mapping[str, int]:
        return {self.reason: int(np.count_nonzero(failed))}


@dataclass(slots=True)
class SlackWhatIf:
    """The what-if of a filter that passes while a node's slack is not negative."""

    slack: int
    load: Callable[[Pod], int]

    def shift(self, other: Pod, sign: int) -> None:
        self.slack -= sign * self.load(other)

    def passes(self) -> bool:
        return self.slack >= 0


class FixedFilter(Filter):
    """A filter that no eviction changes. A node reports every reason whose mask holds it."""

    depends_on_pods = False

    def __init__(self, failures: Mapping[str, Mask], change_keys: Sequence[ChangeKey] = ()) -> None:
        self._failures = failures
        self.change_keys = change_keys

    def keep_passing(self, mask: Mask) -> None:
        for failed in self._failures.values():
            mask &= ~failed

    def keep_resolvable(self, mask: Mask) -> None:
        self.keep_passing(mask)

    def what_if(self, row: int) -> NodeWhatIf:
        return SlackWhatIf(-sum(bool(each[row]) for each in self._failures.values()), lambda _: 0)

    def reasons(self, failed: Mask) -> Mapping[str, int]:
        return {why: int(np.count_nonzero(failed & each)) for why, each in self._failures.items()}


@dataclass
class SlackFilter(Filter):
    """A filter that passes while a node's slack, which certain pods use up, is not negative."""

    reason: str
    slack: Ints
    # What another pod would use up from this row; for None, the most from any row.
    load: Callable[[Pod, int | None], int]
    most_relief: Callable[[], Iterable[Counts]]  # At least the load that could be evicted.
    change_keys: Sequence[ChangeKey] = ()

    def is_affected_by(self, reserved: Pod) -> bool:
        return self.counts_reserved and self.load(reserved, None) > 0

    def keep_passing(self, mask: Mask) -> None:
        mask &= self.slack >= 0

    def feels_evictions(self, row: int) -> bool:
        return bool(self._relief[row])

    def keep_resolvable(self, mask: Mask) -> None:
        mask &= self.slack + self._relief >= 0

    def what_if(self, row: int) -> NodeWhatIf:
        return SlackWhatIf(int(self.slack[row]), lambda other: self.load(other, row))

    @functools.cached_property
    def _relief(self) -> Ints:
        total = np.zeros_like(self.slack)
        for relief in self.most_relief():
            total[relief.rows] += relief.counts
        return total


class NodeDryRun:
    """One node as it would be with its reserved pods, and with or without some others."""

    def __init__(self, filters: Iterable[Filter], row: int, reserved: Iterable[Pod]) -> None:
        self._what_ifs = []
        self._fixed_pass = True
        reserved = list(reserved)
        for filter_ in filters:
            what_if = filter_.what_if(row)
            if not filter_.depends_on_pods:
                self._fixed_pass &= what_if.passes()
                continue
            for other in reserved if filter_.counts_reserved else ():
                what_if.shift(other, +1)
            self._what_ifs.append(what_if)

    def shift(self, other: Pod, sign: int) -> None:
        for what_if in self._what_ifs:
            what_if.shift(other, sign)

    def passes(self) -> bool:
        return self._fixed_pass and all(what_if.passes() for what_if in self._what_ifs)
