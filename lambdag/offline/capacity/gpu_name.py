"""Gives the plain `gpu` of a node-type file the name that the input has for GPUs."""

import dataclasses
from collections.abc import Sequence

from lambdag.inputs.prices.node_type import GPU, NVIDIA_GPU, NodeType
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.errors import BadInput


def with_gpus_named(types: Sequence[NodeType], snapshot: Snapshot) -> list[NodeType]:
    amounts = {each.allocatable for each in snapshot.nodes}
    amounts |= {each.requests for each in snapshot.pods}
    names = sorted({name for each in amounts for name, _ in each if name.endswith(f"/{GPU}")})
    # With no name in the input, no pod can tell which one is taken.
    return [_named(e, names or [NVIDIA_GPU]) if GPU in e.allocatable else e for e in types]


def _named(stated: NodeType, names: list[str]) -> NodeType:
    if len(names) > 1:
        raise BadInput(f"{stated.place}: {GPU} could be {' or '.join(names)}; write the full name")
    if names[0] in stated.allocatable:
        raise BadInput(f"{stated.place}: both {GPU} and {names[0]} give the GPUs")
    amounts = {names[0] if name == GPU else name: n for name, n in stated.allocatable.items()}
    return dataclasses.replace(stated, allocatable=amounts)
