"""Finds the control plane's programs, and installs them from conda-forge on first use."""

import asyncio
import fcntl
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from lambdag.model.errors import BadInput, LambdagError
from lambdag.model.values.text import one_line

FOLDER_SETTING = "LAMBDAG_SANDBOX_BIN"


class _Bundle(NamedTuple):
    title: str
    folder: str
    packages: tuple[str, ...]


_CONTROL_PLANE = _Bundle(
    "etcd and Kubernetes", "kubernetes-1.34", ("kubernetes-server=1.34", "etcd")
)
_CLIENTS = {
    "helm": _Bundle("Helm", "helm-4.2", ("kubernetes-helm=4.2",)),
    "kubectl": _Bundle("kubectl", "kubectl-1.34", ("kubernetes-client=1.34",)),
}


def find_program(name: str) -> Path:
    """Looks in the folder that the user named, else on PATH, else in our cache."""
    if folder := os.environ.get(FOLDER_SETTING):
        if found := shutil.which(name, path=folder):
            return Path(found).absolute()
        raise BadInput(f"{FOLDER_SETTING}={folder} has no program {name}")
    if found := shutil.which(name):
        return Path(found).absolute()
    return _installed_prefix(_CLIENTS.get(name, _CONTROL_PLANE)) / "bin" / name


def _installed_prefix(bundle: _Bundle) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "lambdag"
    prefix = cache / bundle.folder
    complete = prefix / "complete"
    if complete.exists():
        return prefix
    try:
        from lambdag.sandbox.conda import install  # The container image lacks its library.

        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(install(bundle.title, bundle.packages, prefix, cache / "downloads"))
                shutil.rmtree(cache / "downloads", ignore_errors=True)
                complete.touch()
    except Exception as error:  # rattler's errors share no base class.
        raise LambdagError(
            f"cannot install {bundle.title} from conda-forge into {cache}: {one_line(error)};"
            f" if you have the programs, put them on PATH or name their folder in {FOLDER_SETTING}"
        ) from None
    return prefix
