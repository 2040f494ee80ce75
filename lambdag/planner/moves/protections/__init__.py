"""Which pods may move, where to, and at what cost."""
