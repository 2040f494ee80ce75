"""Finds and judges a pod's devices, on many nodes in one call."""
