"""What a pod's claims get on one node."""

from typing import NamedTuple

from lambdag.model.dra.claims import DeviceChoice
from lambdag.model.storage.storage import VolumeChoice


class Choices(NamedTuple):
    """The volumes and devices that are chosen for a pod."""

    volumes: tuple[VolumeChoice, ...] = ()
    devices: tuple[DeviceChoice, ...] = ()


NO_CHOICES = Choices()
