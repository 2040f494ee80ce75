"""Reads the config file."""

from pathlib import Path

from lambdag.model.config import KIND, Config
from lambdag.model.config_document import config_from_document
from lambdag.model.errors import BadInput, errors_at
from lambdag.offline import documents


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    with errors_at(documents.source_name(path)):
        found = list(documents.read_documents(path))
        if len(found) != 1 or not isinstance(found[0], dict):
            raise BadInput(f"expected exactly one document, with apiVersion and kind: {KIND}")
        with errors_at(KIND):
            return config_from_document(found[0])
