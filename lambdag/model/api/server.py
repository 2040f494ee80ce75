"""What a cluster's API server has: its release, and the kinds that it serves."""

import re
from typing import TypeVar

import msgspec

from lambdag.model.api.kind import ObjectKind

T = TypeVar("T")

# A release is its minor number: 34 is Kubernetes 1.34.
OLDEST_RELEASE, NEWEST_RELEASE = 32, 37
# For a server that will not say, and a snapshot from before they recorded it.
UNSTATED_RELEASE = 34

_VERSION = re.compile(r"v?1\.(\d{1,3})(?!\d)")


class Server(msgspec.Struct, frozen=True):
    """What discovery says of the API server. The default is for files that say nothing."""

    release: int = NEWEST_RELEASE
    # The paths of the collections that it serves, of those that it need not. None if unknown.
    served: frozenset[str] | None = None

    def serves(self, path: str) -> bool:
        """Whether it serves this optional collection, or may."""
        return self.served is None or path in self.served

    def as_served(self, kind: ObjectKind[T]) -> ObjectKind[T]:
        """The kind in the version to send requests to. It is no key for a store."""
        return next((each for each in kind.versions if self.serves(each.path)), kind)

    def caveat(self) -> str | None:
        """What to tell the user, if the release is not one that we know."""
        if self.release > NEWEST_RELEASE:
            return (
                f"Kubernetes 1.{self.release} is newer than any release that this lambdag knows."
                f" It follows the rules of 1.{NEWEST_RELEASE}; upgrade lambdag."
            )
        if self.release < OLDEST_RELEASE:
            return (
                f"Kubernetes 1.{self.release} is not supported."
                f" lambdag follows the rules of 1.{OLDEST_RELEASE}."
            )
        return None


def release_of(version: str) -> int | None:
    """The release of a version as clouds write it too: `1.34`, `v1.32.3-eks-4096722` or `1.33+`."""
    return int(found[1]) if (found := _VERSION.match(version)) else None
