"""Turns paths into parsed documents, whatever tool or editor saved them."""

import codecs
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from lambdag.inputs.files import limits
from lambdag.inputs.files.json_stream import NotJson, read_json
from lambdag.inputs.files.yaml_stream import read_yaml
from lambdag.model.errors import BadInput

STDIN = Path("-")
_SUFFIXES = (".yaml", ".yml", ".json")
_CHUNK_BYTES = 2**24
_JSON_START = re.compile(rb"\s*[{\[]")


def source_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def list_files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path == STDIN or not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir can raise)
            yield path
        elif files := sorted(_files_below(path)):
            yield from files
        else:
            raise BadInput(f"{path}: the folder has no {', '.join(_SUFFIXES)} file")


def read_documents(path: Path) -> Iterator[Any]:
    """The documents of one file, but for empty ones."""
    return parse(read_utf8(path))


def parse(data: bytes) -> Iterator[Any]:
    return (document for document in _parse(data) if document is not None)


def read_utf8(path: Path) -> bytes:
    return as_utf8(_read_bytes(path))


def _files_below(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise BadInput(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield Path(parent, name)


def _read_bytes(path: Path) -> bytes:
    try:
        if path == STDIN:
            return _read_bounded(sys.stdin.buffer)
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > limits.MAX_FILE_BYTES:
                raise BadInput(limits.TOO_LARGE)
            return _read_bounded(file)
    except OSError as error:
        raise BadInput(error.strerror) from None


def _read_bounded(file: BinaryIO) -> bytes:
    chunks, size = [], 0
    while chunk := file.read(_CHUNK_BYTES):
        if b"\0\0\0\0" in chunk:
            raise BadInput("not a text file")
        size += len(chunk)
        if size > limits.MAX_FILE_BYTES:
            raise BadInput(limits.TOO_LARGE)
        chunks.append(chunk)
    return b"".join(chunks)


def as_utf8(data: bytes) -> bytes:
    encoding = json.detect_encoding(data)  # By the BOM, or by the zeros around ASCII.
    if not encoding.startswith("utf-8"):
        try:
            data = data.decode(encoding).encode()
        except UnicodeError as error:
            raise BadInput(f"broken {encoding} text: {error}") from None
    # Files that were joined with cat have a BOM at the start of each part.
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")


def _parse(data: bytes) -> Iterator[Any]:
    if not _JSON_START.match(data):
        return read_yaml(data)
    try:
        return read_json(data)
    except NotJson as json_error:
        return _yaml_that_looks_like_json(data, json_error)


def _yaml_that_looks_like_json(data: bytes, json_error: NotJson) -> Iterator[Any]:
    """Flow style, or JSON documents with --- between them."""
    try:
        return iter(list(read_yaml(data)))
    except BadInput as yaml_error:
        raise BadInput(f"{json_error}; read as YAML: {yaml_error}") from None
