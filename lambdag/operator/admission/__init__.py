"""The webhook that hands new pods to lambdag while it is healthy."""
