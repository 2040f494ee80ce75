"""What a ResourceClaim asks for. Claims from one template share one value."""

import functools

import msgspec

from lambdag.model.api import device_wire, fields, wire
from lambdag.model.dra import devices
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.values.quantity import parse_resource_list

MAX_RESULTS = 32  # Per claim.
MAX_ALTERNATIVES = 8
EVERY = 0  # The count of a request for all matching devices.


class DeviceFilter(msgspec.Struct, frozen=True, cache_hash=True):
    """Which devices will do, and how much of one."""

    class_name: str
    selectors: tuple[str, ...] = ()
    tolerations: tuple[wire.Toleration, ...] = ()
    capacity: devices.Amounts = ()


class Alternative(msgspec.Struct, frozen=True):
    """A request's `exactly`, or one entry of its `firstAvailable`."""

    name: str  # `request`, or `request/alternative`.
    device_filter: DeviceFilter
    count: int
    is_admin: bool
    written_tolerations: bytes  # As JSON, for the allocation.

    def is_among(self, names: tuple[str, ...]) -> bool:
        """An empty list names every request, and a request covers its alternatives."""
        return not names or self.name in names or self.name.partition("/")[0] in names


class FirstAvailable(msgspec.Struct, frozen=True, cache_hash=True):
    """One request, reduced to what it would take: each alternative's devices and their count."""

    in_order: tuple[tuple[DeviceFilter, int], ...]


class Constraint(msgspec.Struct, frozen=True):
    """A `matchAttribute` or a `distinctAttribute`."""

    requests: tuple[str, ...]
    attribute: str
    is_distinct: bool


class Config(msgspec.Struct, frozen=True):
    """Opaque parameters for a driver, which are copied to the allocation."""

    requests: tuple[str, ...]
    opaque: bytes  # As JSON.


class ClaimSpec(msgspec.Struct, frozen=True, cache_hash=True):
    """The `spec.devices` of a ResourceClaim."""

    requests: tuple[tuple[Alternative, ...], ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Config, ...] = ()
    problem: str | None = None  # Why it cannot be allocated, whatever the cluster holds.
    options: tuple[FirstAvailable, ...] = ()  # Of the requests that take devices away from others.


def spec_from_wire(spec: wire.Json) -> ClaimSpec:
    return _claim_spec(msgspec.json.encode(spec))


@functools.lru_cache(maxsize=4096)
def _claim_spec(text: bytes) -> ClaimSpec:
    spec = wire.without_nulls(msgspec.json.decode(text))
    if unknown := fields.unknown_in_claim(spec):
        return ClaimSpec(problem=f"lambdag does not support {', '.join(unknown)}")
    try:
        with errors_at("spec"):
            written = wire.decode(spec, device_wire.ClaimSpec).devices
        requests = tuple(_request(index, each) for index, each in enumerate(written.requests))
        _check_size(requests)
        names = {name for each in requests for one in each for name in _names(one)}
        constraints = tuple(_constraint(*each, names) for each in enumerate(written.constraints))
    except BadInput as error:
        return ClaimSpec(problem=str(error))
    config = (Config(tuple(c.requests), msgspec.json.encode(c.opaque)) for c in written.config)
    taking = (request for request in requests if not request[0].is_admin)
    options = (
        FirstAvailable(tuple((each.device_filter, each.count or 1) for each in request))
        for request in taking
    )
    return ClaimSpec(requests, constraints, tuple(config), options=tuple(options))


def _names(alternative: Alternative) -> tuple[str, str]:
    return alternative.name, alternative.name.partition("/")[0]


def _request(index: int, request: device_wire.Request) -> tuple[Alternative, ...]:
    field = f"spec.devices.requests[{index}]"
    if (request.exactly is None) != bool(request.first_available):
        raise BadInput(f"{field} needs either exactly or firstAvailable")
    if request.exactly is not None:
        return (_alternative(request.name, request.exactly, f"{field}.exactly"),)
    if len(request.first_available) > MAX_ALTERNATIVES:
        raise BadInput(f"{field}.firstAvailable has more than {MAX_ALTERNATIVES} entries")
    return tuple(
        _alternative(f"{request.name}/{each.name}", each, f"{field}.firstAvailable[{position}]")
        for position, each in enumerate(request.first_available)
    )


def _alternative(name: str, written: device_wire.Exactly, field: str) -> Alternative:
    if (mode := written.allocation_mode) not in ("", "ExactCount", "All"):
        raise BadInput(f"lambdag does not support {field}.allocationMode {mode[:80]!r}")
    if not written.device_class_name:
        raise BadInput(f"{field}.deviceClassName is missing")
    if written.count < 0:
        raise BadInput(f"{field}.count is negative")
    if not all(each.cel for each in written.selectors):
        raise BadInput(f"{field}.selectors has an entry without cel")
    with errors_at(f"{field}.tolerations"):
        tolerations = tuple(wire.decode(each, wire.Toleration) for each in written.tolerations)
    for each in tolerations:
        if (operator := each.operator) not in ("", "Equal", "Exists"):
            raise BadInput(f"lambdag does not support {field}.tolerations operator {operator!r}")
    requested = written.capacity.requests if written.capacity else {}
    amounts = parse_resource_list(requested, f"{field}.capacity.requests")
    device_filter = DeviceFilter(
        written.device_class_name,
        devices.expressions(written.selectors),
        tolerations,
        tuple(sorted(amounts.items())),
    )
    count = EVERY if mode == "All" else min(written.count or 1, MAX_RESULTS + 1)
    return Alternative(
        name, device_filter, count, written.admin_access, msgspec.json.encode(written.tolerations)
    )


def _check_size(requests: tuple[tuple[Alternative, ...], ...]) -> None:
    if sum(min(each.count or 1 for each in request) for request in requests) > MAX_RESULTS:
        raise BadInput(f"it asks for more than the {MAX_RESULTS} devices that a claim can hold")


def _constraint(index: int, written: device_wire.Constraint, names: set[str]) -> Constraint:
    field = f"spec.devices.constraints[{index}]"
    attribute = written.match_attribute or written.distinct_attribute
    if bool(written.match_attribute) == bool(written.distinct_attribute):
        raise BadInput(f"{field} needs either matchAttribute or distinctAttribute")
    if "/" not in attribute:
        raise BadInput(f"{field} needs an attribute with its domain, not {attribute[:80]!r}")
    for name in written.requests:
        if name not in names:
            raise BadInput(f"{field} names the request {name[:80]!r}, which does not exist")
    return Constraint(tuple(written.requests), attribute, bool(written.distinct_attribute))
