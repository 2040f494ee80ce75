"""Nodes as rows of arrays: resources, labels and taints."""
