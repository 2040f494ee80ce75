"""Groups the nodes that are equal in capacity and usage, so that a formula is run once for each.

A group's amounts are in a tensor that is indexed [ALLOCATABLE, USED or DAEMONS, resource, group].
"""

import numpy as np

from lambdag.kernels.jit import MIXER, Ints, helper, inlined, kernel, unsigned, zero

ALLOCATABLE, USED, DAEMONS = range(3)
_Tensors = tuple[Ints, Ints, Ints]
_EMPTY = -1


@inlined
def _copy(tensors: _Tensors, row: int, groups: Ints, group: int) -> None:
    for part in range(3):
        for column in range(groups.shape[1]):
            groups[part, column, group] = tensors[part][column, row]


@helper
def _is_in(tensors: _Tensors, row: int, groups: Ints, group: int) -> bool:
    differs = False
    for part in range(3):
        tensor = tensors[part]
        for column in range(groups.shape[1]):
            differs |= groups[part, column, unsigned(group)] != tensor[column, unsigned(row)]
    return not differs


@kernel
def form(tensors: _Tensors, groups: Ints, group_of: Ints, most: int) -> int:
    """Fill in `groups` and `group_of`, and return how many there are. It stops above `most`."""
    slots, count = np.full(4 * most + 4, _EMPTY), zero()
    for row in range(len(group_of)):
        digest = zero()
        for column in range(groups.shape[1]):
            digest = (digest + tensors[ALLOCATABLE][column, row]) * MIXER >> 7
            digest += tensors[USED][column, row]
        slot = (digest * MIXER >> 32 & 0xFFFFFFFF) * len(slots) >> 32
        while slots[slot] != _EMPTY and not _is_in(tensors, row, groups, slots[slot]):
            slot = slot + 1 if slot + 1 < len(slots) else 0
        if slots[slot] == _EMPTY:
            if count == most:
                return count + 1
            slots[slot] = count
            _copy(tensors, row, groups, count)
            count += 1
        group_of[row] = slots[slot]
    return count


@kernel
def set_apart(
    tensors: _Tensors, groups: Ints, group_of: Ints, rows: Ints, formed: int, count: int
) -> int:
    """Give each of these nodes a group of its own, after the `formed` ones. Returns the count."""
    for row in rows:
        if group_of[row] < formed:
            group_of[row] = count
            count += 1
        _copy(tensors, row, groups, group_of[row])
    return count
