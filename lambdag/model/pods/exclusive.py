"""Things that two pods on a node may be unable to share: host ports and inline disks."""

from collections.abc import Iterator

import msgspec

from lambdag.model.api import wire

Token = tuple[str | int, ...]
_EVERY_ADDRESS = "0.0.0.0"
_IN_ANY_WAY = "in any way"


class ExclusiveUse(msgspec.Struct, frozen=True, cache_hash=True):
    """What a pod holds alone, and the tokens of other pods that it conflicts with."""

    holds: tuple[Token, ...] = ()
    conflicts: tuple[Token, ...] = ()


NO_USE = ExclusiveUse()


def host_ports(spec: wire.PodSpec) -> ExclusiveUse:
    # An ordinary init container has ended by the time that the pod runs.
    lasting = spec.containers + [each for each in spec.init_containers if each.is_sidecar]
    return _combined([_port_use(p) for each in lasting for p in each.ports if p.host_port > 0])


def inline_disks(spec: wire.PodSpec) -> ExclusiveUse:
    return _combined([use for volume in spec.volumes for use in _disk_uses(volume)])


def _port_use(port: wire.Port) -> ExclusiveUse:
    name = ("port", port.protocol or "TCP", port.host_port)
    address = port.host_ip or _EVERY_ADDRESS
    others = [_IN_ANY_WAY] if address == _EVERY_ADDRESS else [address, _EVERY_ADDRESS]
    return ExclusiveUse(
        ((*name, address), (*name, _IN_ANY_WAY)), tuple((*name, each) for each in others)
    )


def _disk_uses(volume: wire.Volume) -> Iterator[ExclusiveUse]:
    if disk := volume.aws_elastic_block_store:
        yield _disk_use(("ebs", disk.volume_id), read_only=False)  # Not even readers can share one.
    if disk := volume.gce_persistent_disk:
        yield _disk_use(("gce", disk.pd_name), disk.read_only)
    if disk := volume.iscsi:
        yield _disk_use(("iscsi", disk.iqn), disk.read_only)
    if disk := volume.rbd:
        for monitor in disk.monitors:
            yield _disk_use(("rbd", monitor, disk.pool or "rbd", disk.image), disk.read_only)


def _disk_use(name: Token, read_only: bool) -> ExclusiveUse:
    used, written = (*name, _IN_ANY_WAY), (*name, "written")
    return (
        ExclusiveUse((used,), (written,)) if read_only else ExclusiveUse((used, written), (used,))
    )


def _combined(parts: list[ExclusiveUse]) -> ExclusiveUse:
    if not parts:
        return NO_USE
    return ExclusiveUse(
        tuple(dict.fromkeys(token for part in parts for token in part.holds)),
        tuple(dict.fromkeys(token for part in parts for token in part.conflicts)),
    )
