"""The part of kubernetes-asyncio that reads credentials, without its generated client.

The package's own `__init__` imports some 900 modules of models, which we never use.
"""

import importlib
import importlib.util
import sys
from typing import Any

__all__ = ["Configuration", "load_incluster_config", "load_kube_config"]


def _empty_package(name: str) -> Any:
    """Its modules can be imported, but its `__init__` is not run."""
    if (spec := importlib.util.find_spec(name)) is None:
        raise ModuleNotFoundError(name)
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    return package


if "kubernetes_asyncio" not in sys.modules:
    _empty_package("kubernetes_asyncio")
    _client = _empty_package("kubernetes_asyncio.client")
    # The loaders import these two names from it, and use only the first.
    _client.Configuration = importlib.import_module(
        f"{_client.__name__}.configuration"
    ).Configuration
    _client.ApiClient = None

from kubernetes_asyncio.client import Configuration  # noqa: E402
from kubernetes_asyncio.config import load_incluster_config, load_kube_config  # noqa: E402
