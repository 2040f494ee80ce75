"""The config's settings for devices."""

from typing import Annotated, Literal

import msgspec

from lambdag.model.values.settings import Settings

QualifiedName = Annotated[str, msgspec.Meta(pattern="^[^/ ]+/[^/ ]+$")]
_LOCALITY = (
    "resource.kubernetes.io/pcieRoot",
    "resource.kubernetes.io/numaNode",
    "dra.net/numaNode",
    "dra.cpu/numaNodeID",
    "gpu.nvidia.com/numa",
)


class DeviceSettings(Settings, frozen=True):
    """How devices are ranked.

    `prefer` lists CEL selectors, the best first. `precedence` says whether that list or a claim's
    own order of alternatives decides first. `locality` lists attributes, the closest bond first.
    `implicitResourceNames` says whether classes answer to the extended resource
    `deviceclass.resource.kubernetes.io/CLASS`. If it is unset, the cluster decides.
    """

    prefer: Annotated[tuple[str, ...], msgspec.Meta(max_length=32)] = ()
    precedence: Literal["admin", "pod"] = "admin"
    locality: Annotated[tuple[QualifiedName, ...], msgspec.Meta(max_length=8)] = _LOCALITY
    implicit_resource_names: bool | None = None
