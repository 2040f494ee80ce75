"""Where the state was read from, which decides what the lack of an object means."""

from typing import NamedTuple


class Origin(NamedTuple):
    """The default is for files, which hold whatever their author chose."""

    is_live: bool = False  # Read from a cluster, so an object that it lacks does not exist.
    unseen: frozenset[str] = frozenset()  # The titles of the kinds that could not be listed.
    opt_in_values: tuple[str, ...] | None = None  # Those of our webhook, if they are known.
