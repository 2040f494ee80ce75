"""Reads the config file."""

from pathlib import Path

from lambdag.config.config import KIND, Config
from lambdag.config.document import config_from_document
from lambdag.inputs.files import documents
from lambdag.model.errors import BadInput, errors_at


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    with errors_at(documents.source_name(path)):
        found = list(documents.read_documents(path))
        if len(found) != 1 or not isinstance(found[0], dict):
            raise BadInput(f"expected exactly one document, with apiVersion and kind: {KIND}")
        with errors_at(KIND):
            return config_from_document(found[0])
