"""Pods that have our gang label, and state the gang's size themselves."""

from collections.abc import Iterable, Mapping

from lambdag.model.api import wire
from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import (
    GANG_KEY,
    MODE_KEY,
    SIZE_KEY,
    TIER_KEY,
    Closeness,
    Declared,
    GangId,
    GangNotReady,
    GangSpec,
)

KEYS_THAT_NEED_A_GANG = SIZE_KEY, MODE_KEY, TIER_KEY


class LabelSource(GangSource[None]):
    """Our label, on pods that no Job has made."""

    name = "label"
    key = GANG_KEY


class UnlabelledSource(GangSource[None]):
    """A pod with a size or a hard limit, and no gang. That is invalid, unless its job is known."""

    name = "annotation"

    def needed_by(self, metadata: wire.Metadata, close: Iterable[Closeness]) -> GangId | None:
        required = (each.annotation for each in close if each.is_required)
        key = key_that_needs_a_gang(metadata.annotations) or next(required, None)
        return GangId(self.name, metadata.namespace, metadata.name, run=key) if key else None

    def spec(self, gang: GangId, declared: Declared, found: None, succeeded: int) -> GangSpec:
        raise GangNotReady.invalid(gang, self.problem(gang))

    @staticmethod
    def problem(gang: GangId) -> str:
        return f"the annotation {gang.run} needs the label {GANG_KEY}"


def key_that_needs_a_gang(annotations: Mapping[str, str]) -> str | None:
    keys = (SIZE_KEY,) if annotations.get(MODE_KEY) == "soft" else KEYS_THAT_NEED_A_GANG
    return next((each for each in keys if each in annotations), None)
