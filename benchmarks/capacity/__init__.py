"""Buying nodes: the cost of what `lambdag capacity` adds, beside the least that is possible."""
