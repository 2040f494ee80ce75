"""What every part of the config file has in common."""

from typing import Annotated

import msgspec

# The upper bounds also refuse NaN and infinity.
Weight = Annotated[float, msgspec.Meta(ge=0, le=1_000_000)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Points = Annotated[float, msgspec.Meta(ge=0, le=100)]
NAME_PATTERN = "^[a-z0-9][-a-z0-9]{0,62}$"
Name = Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)]


class Settings(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A section of the config file. An unknown key is an error."""


def is_listed(resource: str, name: str) -> bool:
    """A final `*` in the name matches any ending."""
    return resource.startswith(name[:-1]) if name.endswith("*") else resource == name
