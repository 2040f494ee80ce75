"""Lets the command use kubernetes-asyncio's `config` package without its generated client."""

import importlib
import importlib.util
import sys
from types import ModuleType


def skip_generated_client() -> None:
    """Saves importing some 900 modules of models. Only for a process that is wholly ours.

    The rest of kubernetes-asyncio is unusable afterwards, so no import may call this.
    """
    if "kubernetes_asyncio" not in sys.modules:
        _empty_package("kubernetes_asyncio")
        # `config` imports two names from here, and we never make it use `ApiClient`.
        vars(_empty_package("kubernetes_asyncio.client")).update(ApiClient=None, __getattr__=_load)


def _empty_package(name: str) -> ModuleType:
    """A package whose modules can be imported, but whose `__init__` is not run."""
    if (spec := importlib.util.find_spec(name)) is None:
        raise ModuleNotFoundError(name)
    return sys.modules.setdefault(name, importlib.util.module_from_spec(spec))


def _load(name: str) -> object:
    """Imports `Configuration` on first use, since most commands need no cluster."""
    if name != "Configuration":
        raise AttributeError(name)
    return importlib.import_module("kubernetes_asyncio.client.configuration").Configuration
