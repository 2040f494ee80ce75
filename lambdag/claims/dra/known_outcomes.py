"""What searches for one set of claims have found, on the nodes whose devices are as they were."""

from collections.abc import Callable

import numpy as np

from lambdag.cluster.dra.inventory import Inventory, Layout
from lambdag.kernels.dra import state
from lambdag.kernels.jit import Ints


class KnownOutcomes:
    """By node: whether the claims fit the inventory's free devices."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._layout: Layout | None = None
        self._remote_changes = self._generation = 0
        self._outcomes = np.zeros(0, np.int8)

    def on(self, rows: Ints, search: Callable[[Ints], Ints]) -> Ints:
        """The outcome for each of the rows. `search` is asked for those that are not known."""
        self._forget_changed()
        outcomes = self._outcomes[rows].astype(np.int64)
        if len(unknown := np.flatnonzero(outcomes == state.UNKNOWN)):
            outcomes[unknown] = search(rows[unknown])
            # Nodes share a search's budget, so one that runs out depends on which it was given.
            if not np.count_nonzero(outcomes == state.GAVE_UP):
                self._outcomes[rows] = outcomes
        return outcomes

    def _forget_changed(self) -> None:
        inventory = self._inventory
        layout = inventory.layout()
        if layout is not self._layout or inventory.remote_changes != self._remote_changes:
            self._layout, self._remote_changes = layout, inventory.remote_changes
            self._outcomes = np.full(len(layout.is_unsettled), state.UNKNOWN, np.int8)
        else:
            self._outcomes[inventory.clock.changed_since(self._generation)] = state.UNKNOWN
        self._generation = inventory.clock.generation
