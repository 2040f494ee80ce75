"""Seeded arguments for kernels."""

import numpy as np

NODES = 60


def random_case(seed):
    """Includes absent resources, overfull nodes, zero requests and amounts past 2**53."""
    random = np.random.default_rng(seed)
    scale = random.choice([1, 1000, 2**30, 2**58], size=(7, 1))
    allocatable = random.integers(0, 9, (7, NODES)) * scale
    used = np.maximum(random.integers(0, 7, (7, NODES)) * scale + random.integers(-1, 2, NODES), 0)
    columns = random.permutation(7)[: seed % 7]
    amounts = random.integers(0, 3, len(columns)) * scale[columns, 0]
    return allocatable, used, columns, amounts


def per_resource(case, row):
    allocatable, used, columns, amounts = case
    return [
        (int(allocatable[column, row]), int(used[column, row]), int(amount))
        for column, amount in zip(columns, amounts, strict=True)
    ]
