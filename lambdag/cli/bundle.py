"""The chart, examples, manual and Dockerfile that the wheel carries, and how to get them out."""

import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path

from lambdag.model.errors import BadInput, LambdagError

_PACKAGE = Path(__file__).parent.parent
_BUNDLED = _PACKAGE / "bundled"


def unpack(folder: Path) -> None:
    """Fills a new or empty folder, laid out as a clone is. After a failure it is empty."""
    sources = dict(_files())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise BadInput(f"{folder} is not empty; name a new or empty folder")
        _copy(sources, folder)
    except FileExistsError:
        raise BadInput(f"{folder} is not a folder; name a new or empty one") from None
    except OSError as error:
        raise BadInput(f"cannot write {folder}: {error.strerror}") from None


def _files() -> Iterator[tuple[Path, Path]]:
    """Each file's path in a clone, and where it is here."""
    # An editable install runs from the clone.
    root = _BUNDLED if _BUNDLED.is_dir() else _PACKAGE.parent
    project = tomllib.loads(_required(root / "pyproject.toml").read_text(encoding="utf-8"))
    names = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    # With the package, the Dockerfile has all that it builds from.
    for name, source in ({name: root / name for name in names} | {"lambdag": _PACKAGE}).items():
        for path in source.rglob("*") if _required(source).is_dir() else [source]:
            within = path.relative_to(source)
            if path.is_file() and {"__pycache__", _BUNDLED.name}.isdisjoint(within.parts):
                yield name / within, path


def _required(path: Path) -> Path:
    if not path.exists():
        raise LambdagError(f"this installation lacks {path}; install lambdag again")
    return path


def _copy(sources: dict[Path, Path], folder: Path) -> None:
    try:
        for name, source in sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)  # Without its mode, which may be read-only.
    except BaseException:
        for top in {folder / name.parts[0] for name in sources}:
            if top.is_dir():
                shutil.rmtree(top)
            else:
                top.unlink(missing_ok=True)
        raise
