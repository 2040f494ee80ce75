"""Measurements beside the real kube-scheduler. docs/benchmarks.md has the method."""
