"""Finds the control plane's programs, and installs them from conda-forge on first use."""

import asyncio
import fcntl
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from lambdag.model.errors import BadInput, LambdagError
from lambdag.model.values.text import one_line
from lambdag.sandbox import releases
from lambdag.sandbox.releases import Release

FOLDER_SETTING = "LAMBDAG_SANDBOX_BIN"


class _Bundle(NamedTuple):
    title: str
    folder: str
    packages: tuple[str, ...]


_CLIENTS = {
    "helm": _Bundle("Helm", "helm-4.2", ("kubernetes-helm=4.2",)),
    "kubectl": _Bundle("kubectl", "kubectl-1.34", ("kubernetes-client=1.34",)),
}


def find_program(name: str, release: Release = releases.DEFAULT) -> Path:
    """Looks in the folder that the user named, else on PATH, else in our cache.

    Any release but the default comes from the cache, since the user's programs are of one release.
    """
    if release != releases.DEFAULT:
        return _installed_prefix(_control_plane(release)) / "bin" / name
    if folder := os.environ.get(FOLDER_SETTING):
        if found := shutil.which(name, path=folder):
            return Path(found).absolute()
        raise BadInput(f"{FOLDER_SETTING}={folder} has no program {name}")
    if found := shutil.which(name):
        return Path(found).absolute()
    return _installed_prefix(_CLIENTS.get(name, _control_plane(release))) / "bin" / name


def _control_plane(release: Release) -> _Bundle:
    packages = f"kubernetes-server={release.name}", "etcd"
    return _Bundle("etcd and Kubernetes", f"kubernetes-{release.name}", packages)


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
