"""The ResourceClaim that a scheduler creates for a pod's extended resources that devices back."""

import functools
import hashlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from lambdag.model.api import wire
from lambdag.model.dra.claims import RequestMapping, ResourceClaim
from lambdag.model.dra.devices import DeviceClass
from lambdag.model.dra.requests import (
    MAX_RESULTS,
    ClaimSpec,
    DeviceFilter,
    FirstAvailable,
    spec_from_wire,
)
from lambdag.model.values import quantity

IMPLICIT_PREFIX = "deviceclass.resource.kubernetes.io/"  # Every class answers to it and its name.
# An earlier API server refuses a pod's status that gives a container two requests for a resource.
_SEVERAL_REQUESTS_FROM = 35
_MAX_NAME = 253
_IMPLICIT_FROM, _ON_BY_DEFAULT_FROM = 35, 36


class ExtendedRequest(NamedTuple):
    """What one container asks of one extended resource."""

    resource: str
    amount: int
    container: str
    container_index: int  # The init containers come first.
    position: int  # Of the resource, among all that the container requests, by name.
    is_init: bool  # False for a sidecar, which keeps its devices.

    @property
    def name(self) -> str:
        return f"container-{self.container_index}-request-{self.position}"


class Requester(Protocol):
    """The fields of `Pod` that its claim follows from."""

    @property
    def uid(self) -> str: ...
    @property
    def key(self) -> str: ...
    @property
    def extended_requests(self) -> tuple[ExtendedRequest, ...]: ...


def is_extended(resource: str) -> bool:
    """Whether a DeviceClass could back a resource of this name."""
    is_native = "/" not in resource or "kubernetes.io/" in resource
    return not is_native or resource.startswith(IMPLICIT_PREFIX)


def classes_by_resource(
    classes: Mapping[str, DeviceClass], is_implicit_on: bool | None, release: int
) -> dict[str, str]:
    """The class behind each name. Of several the newest wins, and then the first by name."""
    naming = sorted(name for name, each in classes.items() if is_extended(each.extended_resource))
    found: dict[str, str] = {}
    for name in sorted(naming, key=lambda name: classes[name].created, reverse=True):
        found.setdefault(classes[name].extended_resource, name)
    if is_implicit_on is None:  # With the gate off, the API server drops `extendedResourceName`.
        is_implicit_on = release >= (_IMPLICIT_FROM if naming else _ON_BY_DEFAULT_FROM)
    return found | {IMPLICIT_PREFIX + name: name for name in classes if is_implicit_on}


@functools.lru_cache(maxsize=4096)
def as_request(class_name: str, amount: int) -> FirstAvailable:
    """What a pod's amount of a resource takes of its class."""
    return FirstAvailable(((DeviceFilter(class_name), min(amount, MAX_RESULTS + 1)),))


def of_one_container(requests: quantity.Resources) -> tuple[ExtendedRequest, ...]:
    """For a made-up pod, of which only the total requests are known."""
    return tuple(
        ExtendedRequest(name, amount, "", 0, position, is_init=False)
        for position, (name, amount) in enumerate(requests)
        if is_extended(name)
    )


def requests_of(spec: wire.PodSpec) -> tuple[ExtendedRequest, ...]:
    """In the order of the containers. Their quantities must have been checked."""
    found = []
    for index, container in enumerate(spec.init_containers + spec.containers):
        stated = container.resources.requests
        is_init = index < len(spec.init_containers) and not container.is_sidecar
        for position, name in enumerate(sorted(stated)):
            if is_extended(name) and (thousandths := quantity.parse_quantity(stated[name])):
                amount = -(-thousandths // 1000)
                found.append(
                    ExtendedRequest(name, amount, container.name, index, position, is_init)
                )
    return tuple(found)


def claim_for(pod: Requester, classes: Mapping[str, str], release: int) -> ResourceClaim | None:
    """The claim to create, given the class of each resource that devices are to back.

    None if no container asks for any of them. If it cannot be allocated, its spec has a problem.
    """
    spec, mappings = contents(pod.extended_requests, tuple(sorted(classes.items())), release)
    if not mappings:
        return None
    return ResourceClaim(
        key=claim_key(pod),
        uid="",
        controller_uid=pod.uid,
        spec=spec,
        is_extended=True,
        exists=False,
        mappings=mappings,
    )


def claim_key(pod: Requester) -> str:
    """It follows from the pod's uid, so that a create that is sent again makes no twin."""
    namespace, _, name = pod.key.partition("/")
    suffix = f"-extended-resources-{hashlib.blake2b(pod.uid.encode(), digest_size=5).hexdigest()}"
    return f"{namespace}/{name[: _MAX_NAME - len(suffix)].rstrip('.')}{suffix}"


@functools.lru_cache(maxsize=4096)
def contents(
    requests: tuple[ExtendedRequest, ...], classes: tuple[tuple[str, str], ...], release: int
) -> tuple[ClaimSpec, tuple[RequestMapping, ...]]:
    """The spec of the claim and its mappings, which replicas share."""
    kept: list[ExtendedRequest] = []
    mappings: list[RequestMapping] = []
    for resource, _ in classes:
        asked = [each for each in requests if each.resource == resource]
        for user, request in _uses(asked, release >= _SEVERAL_REQUESTS_FROM):
            mappings.append(RequestMapping(user.container, resource, request.name))
            if request not in kept:
                kept.append(request)
    if (total := sum(each.amount for each in kept)) > MAX_RESULTS:
        names = " and ".join(dict.fromkeys(each.resource for each in kept))
        problem = f"{names} would take {total} devices, and a claim can hold {MAX_RESULTS}"
        return ClaimSpec(problem=problem), tuple(mappings)
    class_of = dict(classes)
    written = [
        {"name": r.name, "exactly": {"deviceClassName": class_of[r.resource], "count": r.amount}}
        for r in sorted(kept, key=lambda each: each.name)
    ]
    return spec_from_wire({"devices": {"requests": written}}), tuple(mappings)


def _uses(
    asked: list[ExtendedRequest], may_combine: bool
) -> Iterator[tuple[ExtendedRequest, ExtendedRequest]]:
    """Pairs what containers ask of one resource with the claim's requests that serve them.

    An init container has ended before any later container starts, so it borrows their devices.
    """
    lasting = [each for each in asked if not each.is_init]
    yield from ((each, each) for each in lasting)
    borrow = _enough_of if may_combine else _one_of
    borrowed = {
        init: borrow(init.amount, [r for r in lasting if r.container_index > init.container_index])
        for init in asked
        if init.is_init
    }
    lacking = {init: init.amount - sum(r.amount for r in lent) for init, lent in borrowed.items()}
    for init, lent in borrowed.items():
        yield from ((init, each) for each in lent)
        if lacking[init] > 0:  # They run one at a time, so the largest request serves them all.
            neediest = max(lacking, key=lacking.__getitem__)
            yield init, neediest._replace(amount=lacking[neediest])


def _enough_of(amount: int, later: list[ExtendedRequest]) -> list[ExtendedRequest]:
    taken = []
    for each in later:
        if amount > 0:
            taken.append(each)
            amount -= each.amount
    return taken


def _one_of(amount: int, later: list[ExtendedRequest]) -> list[ExtendedRequest]:
    return sorted((each for each in later if each.amount >= amount), key=lambda r: r.amount)[:1]
