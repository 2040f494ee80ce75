"""Finds and scores a pod's devices, on many nodes in one call."""
