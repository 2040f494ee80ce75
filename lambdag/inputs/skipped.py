"""The objects of an input that have a pod template, and whose pods a result lacks."""

from typing import Literal

import msgspec

Reason = Literal[
    "Invalid", "Unsupported", "MissingRuntime", "NotConcurrent", "Suspended", "Finished"
]


class Skipped(msgspec.Struct, frozen=True, rename="camel"):
    """One such object, or a part of it. In JSON it is a contract: add to it, and change nothing."""

    api_version: str
    kind: str
    name: str  # With its namespace.
    reason: Reason
    message: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}: {self.message}"
