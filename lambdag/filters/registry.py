"""The filter plugins, and what each declares about itself."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import NamedTuple

from lambdag.filters.filter import Filter
from lambdag.filters.inputs import FilterInput
from lambdag.model.pods.pod import Pod

Prepare = Callable[[FilterInput], Iterator[Filter]]


class FilterPlugin(NamedTuple):
    """One kind of hard constraint."""

    prepare: Prepare  # Gives a pod's filters: none, if the constraint does not concern it.
    order: int  # In tens, as in kube-scheduler. A node reports the first filter that it fails.
    reads: tuple[str, ...]  # The fields of `Pod` that it reads of the pod to place.
    reads_of_others: tuple[str, ...]  # Those that it reads of placed or reserved pods.
    # If it looks beyond one node, it runs again as if our nominees were placed. Otherwise a pod
    # elsewhere in a nominee's domain could make its evictions pointless.
    spans_nodes: bool
    allows_moves: bool  # Whether the batch optimizer keeps it true while it moves the pod.
    concerns: Callable[[Pod], object]  # It is asked only about pods for which this is true.


PLUGINS: list[FilterPlugin] = []  # In order. Importing `filters.plugins` fills it.


def filter_plugin(
    order: int,
    reads: tuple[str, ...],
    reads_of_others: tuple[str, ...] = (),
    *,
    spans_nodes: bool = False,
    allows_moves: bool = False,
    only_with: str | None = None,
) -> Callable[[Prepare], Prepare]:
    """Register a function as a filter plugin. Every pod signature is derived from its `reads`.

    It is not asked about a pod whose attribute `only_with` is empty.
    """
    concerns = attrgetter(only_with) if only_with else lambda _: True

    def register(prepare: Prepare) -> Prepare:
        PLUGINS.append(
            FilterPlugin(
                prepare, order, reads, reads_of_others, spans_nodes, allows_moves, concerns
            )
        )
        PLUGINS.sort(key=lambda plugin: plugin.order)
        return prepare

    return register


def concerning(pod: Pod) -> list[FilterPlugin]:
    """The plugins to ask for this pod's filters, in order."""
    return [plugin for plugin in PLUGINS if plugin.concerns(pod)]
