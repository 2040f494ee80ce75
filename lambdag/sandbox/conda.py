"""Installs packages from conda-forge, with a progress bar."""

from collections.abc import Sequence
from pathlib import Path

import rattler
from rich import progress
from rich.console import Console


async def install(title: str, packages: Sequence[str], prefix: Path, downloads: Path) -> None:
    with progress.Progress(
        progress.TextColumn(f"Installing {title} from conda-forge"),
        progress.BarColumn(),
        progress.DownloadColumn(),
        console=Console(stderr=True),
    ) as bar:
        task = bar.add_task("", total=None)
        records = await rattler.solve(
            ["conda-forge"],
            packages,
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
