"""Pods that have our gang label, and state the gang's size themselves."""

from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import GANG_KEY


class LabelSource(GangSource[None]):
    """Our label, on pods that no Job or JobSet has made."""

    name = "label"
    key = GANG_KEY
