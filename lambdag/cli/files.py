"""Writes a result to a file, whole or not at all."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from lambdag.model.errors import BadInput


def refuse_to_overwrite(flag: str, path: Path, inputs: Iterable[Path | None]) -> None:
    if path.resolve() in (each.resolve() for each in inputs if each):
        raise BadInput(f"{flag}: {path} is an input, and would be overwritten")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Yields a file that replaces `path` at the end. A wrong path fails before any work is done."""
    with _draft_of(path) as draft:
        with draft.open("w", encoding="utf-8") as file:
            yield file
        if draft != path:
            draft.replace(path.resolve())


def require_writable(path: Path) -> None:
    """For a file that is written only after long work."""
    with _draft_of(path) as draft:
        if draft != path or path.is_dir():
            draft.open("w").close()


def is_special(path: Path) -> bool:
    """Such as /dev/stdout, which can be written to but not replaced."""
    return path.exists() and not path.is_file()


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    draft = path
    try:
        if not is_special(path):
            draft = path.resolve().with_name(f".{path.resolve().name[:100]}.{os.getpid()}")
        yield draft
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    finally:
        if draft != path:
            with contextlib.suppress(OSError):
                draft.unlink()
