"""Kernels that were compiled ahead of time for a baseline of processors, as in the image.

They are numba's own cache files in the package's `__pycache__` folders, and a marker names their
baseline. numba keys each on the processor that it targets and on the source's content, and never
on a path or an mtime.
"""

import importlib.resources
import platform
from collections.abc import Callable
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

from numba.core import caching, codegen, config


class Baseline(NamedTuple):
    """A processor as LLVM names it, and every extension that code for it may use."""

    name: str
    features: frozenset[str]

    def lacking(self) -> list[str]:
        """Those of the features that this processor, or its operating system, does not offer."""
        offered = codegen.get_host_cpu_features().split(",")
        return sorted(each for each in self.features if f"+{each}" not in offered)

    def marker(self) -> Traversable:
        return importlib.resources.files(__package__) / "__pycache__" / f"prebuilt-{self.name}"

    def is_targeted(self) -> bool:
        return (self.name, "") == (config.CPU_NAME, config.CPU_FEATURES)  # type: ignore[attr-defined]

    def target(self) -> None:
        """Makes numba compile for it. That must precede the definition of the first kernel."""
        config.CPU_NAME, config.CPU_FEATURES = self.name, ""  # type: ignore[attr-defined]


_V2 = frozenset({"crc32", "cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
BASELINES = {  # By architecture, the fastest first.
    "x86_64": (Baseline("x86-64-v3", _V3), Baseline("x86-64-v2", _V2)),
    "aarch64": (Baseline("generic", frozenset()),),  # Armv8.0-A, which includes NEON.
}.get(platform.machine(), ())


def installed() -> Baseline | None:
    """The baseline of this installation's prebuilt kernels, if it has any."""
    return next((each for each in BASELINES if each.marker().is_file()), None)


def select() -> bool:
    """Targets their baseline if it suits this processor, and says whether they will be used.

    A processor that the user has named in numba's own settings comes first.
    """
    if (baseline := installed()) is None:
        return False
    is_open = config.CPU_NAME is None and config.CPU_FEATURES is None  # type: ignore[attr-defined]
    if is_open and not baseline.lacking():
        baseline.target()
    return baseline.is_targeted()


class _ReadOnlyLocator(caching.InTreeCacheLocator):
    """Finds the `__pycache__` beside a function. numba's own refuses one that it cannot write."""

    def ensure_cache_path(self) -> None:
        pass


class _ReadOnlyFiles(caching.CompileResultCacheImpl):
    _locator_classes = [_ReadOnlyLocator]


class Cache(caching.FunctionCache):
    """A kernel's prebuilt code, in front of the ordinary cache, which takes whatever it lacks."""

    _impl_class = _ReadOnlyFiles

    def __init__(self, function: Callable[..., Any], ordinary: caching.Cache) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self._ordinary = ordinary

    @property
    def cache_path(self) -> Any:
        return self._ordinary.cache_path

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        return found or self._ordinary.load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        self._ordinary.save_overload(sig, data)
