"""How every kernel is compiled, and the array types that kernels share.

Tensors are indexed [resource, node], so that a pass over the nodes reads memory in order.
A scoring kernel adds weight x a score to `scores`, for each of `rows`, as the node would be
with `amounts` more of the resources in `columns`. It skips a resource that the node lacks.
"""

import hashlib
import inspect
from collections.abc import Callable
from types import ModuleType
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


def kernel_calling(*modules: ModuleType) -> Callable[[Function], Function]:
    """For a kernel that calls into other files, whose edits numba's cache would miss."""
    try:
        sources = "".join(map(inspect.getsource, modules))
    except OSError:  # With no source, numba caches nothing.
        sources = ""
    digest = hashlib.sha256(sources.encode()).hexdigest()[:12]

    def compile_under_digest(function: Function) -> Function:
        function.__qualname__ += f"_{digest}"  # It names the cache's files.
        return kernel(function)

    return compile_under_digest
