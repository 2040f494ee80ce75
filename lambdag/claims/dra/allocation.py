"""Turns the devices that a search has picked for a claim into its allocation."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from lambdag.model.api.wire import Json
from lambdag.model.dra.claims import Allocation, PlannedAllocation, Result
from lambdag.model.dra.devices import Device, DeviceClass
from lambdag.model.dra.requests import Alternative, ClaimSpec
from lambdag.model.values import selectors


def plan_allocation(
    spec: ClaimSpec,
    picks: Sequence[tuple[Alternative, Device]],
    node_name: str,
    classes: Mapping[str, DeviceClass],
) -> PlannedAllocation:
    devices = tuple(device for _, device in picks)
    return PlannedAllocation(
        Allocation(tuple(_result(*pick) for pick in picks), _nodes(devices, node_name)),
        devices,
        tuple(alternative.written_tolerations for alternative, _ in picks),
        tuple(_config(spec, list({each.name: each for each, _ in picks}.values()), classes)),
    )


def _result(alternative: Alternative, device: Device) -> Result:
    consumed, requested = None, dict(alternative.device_filter.capacity)
    if device.is_shared:
        consumed = tuple(
            (c.name, c.taken_by(requested.get(c.name)) or 0) for c in device.capacities
        )
    copied = device.binding_conditions, device.failure_conditions, device.skipped_operations
    return Result(
        alternative.name, device.pool, device.name, alternative.is_admin, consumed, *copied
    )


def _nodes(devices: Sequence[Device], node_name: str) -> selectors.NodeTerms:
    if any(each.nodes.node_name or each.binds_to_node for each in devices):
        return (selectors.NodeTerm((), selectors.from_labels({"metadata.name": node_name})),)
    if not (terms := [each.nodes.term for each in devices if each.nodes.term]):
        return None
    labels = dict.fromkeys(requirement for term in terms for requirement in term.labels)
    names = dict.fromkeys(requirement for term in terms for requirement in term.name)
    return (selectors.NodeTerm(tuple(labels), tuple(names)),)


def _config(
    spec: ClaimSpec, chosen: list[Alternative], classes: Mapping[str, DeviceClass]
) -> Iterator[Json]:
    for name in dict.fromkeys(each.device_filter.class_name for each in chosen):
        users = [each.name for each in chosen if each.device_filter.class_name == name]
        for entry in classes[name].config:
            yield {"source": "FromClass", "requests": users, **entry}
    for config in spec.config:
        if not config.requests or any(each.is_among(config.requests) for each in chosen):
            opaque = msgspec.json.decode(config.opaque)
            yield {"source": "FromClaim", "requests": list(config.requests), "opaque": opaque}
