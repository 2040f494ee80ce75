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
    try:
        is_special = path.exists() and not path.is_file()  # Such as /dev/stdout.
        target = path if is_special else path.resolve()
        draft = path if is_special else target.with_name(f".{target.name[:100]}.{os.getpid()}")
        file = draft.open("w", encoding="utf-8")
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
        if not is_special:
            draft.replace(target)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not is_special:
            draft.unlink(missing_ok=True)
