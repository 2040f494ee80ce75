"""The values of an attribute as a set, in one code.

A positive code is a single value. A negative one stands for several: `lists[-code]` is their
count, and their codes follow it.
"""

from lambdag.kernels.jit import Codes, inlined

LACKING = 0  # The empty set.


@inlined
def size(lists: Codes, code: int) -> int:
    return int(lists[-code] if code < 0 else code != LACKING)


@inlined
def item(lists: Codes, code: int, position: int) -> int:
    return int(lists[1 + position - code] if code < 0 else code)


@inlined
def holds(lists: Codes, code: int, value: int) -> bool:
    if code >= 0:
        return code == value
    is_held = False
    for at in range(1 - code, 1 - code + lists[-code]):
        is_held |= lists[at] == value
    return is_held


@inlined
def overlap(lists: Codes, first: int, second: int) -> bool:
    if first >= 0 and second >= 0:
        return first == second and first != LACKING
    is_shared = False
    for position in range(size(lists, first)):
        is_shared |= holds(lists, second, item(lists, first, position))
    return is_shared
