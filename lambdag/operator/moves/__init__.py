"""The leader's side of rebalancing: its rights, and the journal that plans arrive in."""
