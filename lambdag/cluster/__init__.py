"""The state of the cluster, as tensors with one row per node."""
