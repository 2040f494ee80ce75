"""How every kernel is compiled, and the array types that kernels share.

Tensors are indexed [resource, node], so that a pass over the nodes reads memory in order.
A scoring kernel adds weight x a score to `scores`, for each of `rows`, as the node would be
with the amounts of its `Usage` added. It skips a resource that the node lacks.

No option may let the compiler reorder or fuse floating-point operations: results would then depend
on the processor that it targets.
"""

import contextlib
import functools
import hashlib
import importlib.resources
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

from lambdag.kernels import compiling, prebuilt

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Codes = NDArray[np.int32]
Usage = tuple[Ints, Ints, Ints, Ints]  # Allocatable, used, columns and amounts.
Function = TypeVar("Function", bound=Callable[..., Any])
MIXER = 0x2545F4914F6CDD1D  # Multiplying by it spreads a number's bits, for hashing.
_HELPER = {"_nrt": False, "no_cpython_wrapper": True}
_USES_PREBUILT = prebuilt.select()


class _Announcer(event.Listener):
    """Passes on numba's word that it is about to compile one of our functions."""

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].__module__.startswith(__package__):
            compiling.announce()

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())


def kernel(function: Function, **options: object) -> Function:
    """For a function that Python calls. It is cached on disk until any kernel is edited."""
    function.__qualname__ += f"_{_digest()}"  # It names the cache's files.
    compiled: Any = _compile(function, nogil=True, **options)
    if compiled is function:  # NUMBA_DISABLE_JIT is set.
        return function
    with contextlib.suppress(RuntimeError):  # No cache folder is writable.
        compiled.enable_caching()
    if _USES_PREBUILT:
        with contextlib.suppress(RuntimeError):  # NUMBA_CACHE_LOCATOR_CLASSES finds no folder.
            compiled._cache = prebuilt.Cache(function, compiled._cache)
    return cast(Function, compiled)


def inlined_kernel(function: Function) -> Function:
    """For a function that is both: Python calls it, and other kernels inline it."""
    return kernel(function, forceinline=True, _nrt=False)


def helper(function: Function) -> Function:
    """For a function that makes no array, and that only kernels call: Python must not.

    It counts no references and has no wrapper, so it is quick both to call and to compile.
    """
    return _compile(function, **_HELPER)


def inlined(function: Function) -> Function:
    """A helper that is called so often that passing its arrays would cost more than its work."""
    return _compile(function, forceinline=True, **_HELPER)


def summing(function: Function) -> Function:
    """A helper that adds up floats, of which none is NaN. It keeps their order."""
    return _compile(function, fastmath={"nnan"}, **_HELPER)


@functools.cache
def _digest() -> str:
    """Of all the source in this package. numba's cache misses an edit to a function's callees."""
    digest, folders = hashlib.sha256(), [importlib.resources.files(__package__)]
    for folder in folders:
        for entry in sorted(folder.iterdir(), key=str):
            if entry.is_dir():
                folders.append(entry)
            elif entry.name.endswith(".py"):
                digest.update(entry.read_bytes())
    return digest.hexdigest()[:12]


def _compile(function: Function, **options: Any) -> Function:
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, **options))


@inlined
def zero() -> int:
    """To start a counter. Given a literal, numba compiles what it is passed to twice."""
    return int(np.int64(0))


@inlined
def unsigned(number: int) -> int:
    """An index that is not negative. numba tests any other in each pass of a loop."""
    return np.uint64(number)  # type: ignore[return-value]
