"""Indexes of the pods that have a node, wait for one, or have room reserved."""
