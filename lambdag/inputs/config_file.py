"""Reads the config file."""

from pathlib import Path

from lambdag.config.config import KIND, Config
from lambdag.config.document import config_from_document, only_document
from lambdag.inputs.files import documents
from lambdag.model.errors import errors_at


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    with errors_at(documents.source_name(path)):
        document = only_document(documents.read_documents(path))
        with errors_at(KIND):
            return config_from_document(document)
