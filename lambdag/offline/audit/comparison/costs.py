"""The price of the nodes that one way of placing the pods takes."""

import numpy as np

from lambdag.kernels.jit import Mask
from lambdag.model.prices import Prices
from lambdag.offline.audit import report
from lambdag.offline.audit.nodes import accelerators_of
from lambdag.offline.audit.today import Today
from lambdag.offline.usage import may_idle
from lambdag.planner import queries


class NodeCosts:
    """What each node of a cluster costs, as far as it has a price."""

    def __init__(self, today: Today, prices: Prices) -> None:
        table = today.scheduler.cluster.table
        self._prices = queries.monthly_prices(today.scheduler, prices)
        self._has_cards, self._lacks_price = np.zeros((2, len(table)), np.bool_)
        self.unpriced = set[str]()
        for node, used in today.nodes:
            self._has_cards[row := table.rows[node.name]] = node.name in today.with_cards
            if prices.of_type(node) is None:
                names = used.capacity | accelerators_of(node, used, today.config)
                lacking = {name for name in names if prices.of(name) is None}
                self._lacks_price[row] = any(may_idle(name, today.config) for name in lacking)
                self.unpriced |= lacking

    def of(self, in_use: Mask, unplaced: int, room: report.Amounts | None) -> report.NodeCost:
        price, lacking = float(self._prices[in_use].sum()), int(self._lacks_price[in_use].sum())
        return report.NodeCost(
            int(in_use.sum()),
            int(self._has_cards[in_use].sum()),
            None if lacking and not price else round(price, 2),
            unplaced,
            room,
            lacking,
        )
