"""How every kernel is compiled, and the array types that kernels share.

Tensors are indexed [resource, node], so that a pass over the nodes reads memory in order.
A kernel calls no kernel of another file: numba's cache would miss edits to the callee.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Codes = NDArray[np.int32]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    try:
        compiled = numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # No cache folder is writable, as in a read-only container.
        compiled = numba.njit(function, nogil=True, error_model="numpy")
    return cast(Function, compiled)
