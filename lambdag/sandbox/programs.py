"""Finds the control plane's programs, and installs them from conda-forge on first use."""

import asyncio
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import filelock
import rattler
from rich import progress
from rich.console import Console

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
    """From the folder that the user named, else from PATH, else from our cache."""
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
        cache.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(cache / "install.lock"):
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(bundle, prefix, cache / "downloads"))
                shutil.rmtree(cache / "downloads", ignore_errors=True)
                complete.touch()
    except Exception as error:  # rattler's errors share no base class.
        raise LambdagError(
            f"cannot install {bundle.title} from conda-forge into {cache}: {one_line(error)};"
            f" if you have the programs, put them on PATH or name their folder in {FOLDER_SETTING}"
        ) from None
    return prefix


async def _install(bundle: _Bundle, prefix: Path, downloads: Path) -> None:
    with progress.Progress(
        progress.TextColumn(f"Installing {bundle.title} from conda-forge"),
        progress.BarColumn(),
        progress.DownloadColumn(),
        console=Console(stderr=True),
    ) as bar:
        task = bar.add_task("", total=None)
        records = await rattler.solve(
            ["conda-forge"],
            bundle.packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        total = sum(record.size or 0 for record in records)
        bar.update(task, total=total)
        await rattler.install(
            records,
            prefix,
            cache_dir=downloads / "packages",
            show_progress=False,
            # The hooks that we leave out are inherited no-ops, which mypy takes for abstract.
            reporter=_DownloadReporter(bar, task),  # type: ignore[abstract]
        )
        bar.update(task, completed=total)


class _DownloadReporter(rattler.InstallerReporter):
    def __init__(self, bar: progress.Progress, task: progress.TaskID) -> None:
        self._bar = bar
        self._task = task
        self._bytes_by_package: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._bytes_by_package[download_idx] = progress
        self._bar.update(self._task, completed=sum(self._bytes_by_package.copy().values()))
