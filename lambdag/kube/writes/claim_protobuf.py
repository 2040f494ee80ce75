"""Edits a ResourceClaim in Kubernetes' protobuf, and leaves all its other bytes as they are.

The API server stores a driver's parameters as the text that it was sent, and compares them as
text. Whatever it turns into JSON, as for any patch, loses its spaces and has `<` escaped, and then
counts as a change to an immutable field. The fields have the same numbers in every API version.
"""

from collections.abc import Iterable, Iterator
from http import HTTPStatus

from lambdag.kube.client.api import ApiError
from lambdag.model.dra.claims import Consumer

_MAGIC = b"k8s\0"
# The paths from the envelope, by the fields' numbers.
_VERSION, _FINALIZERS, _RESERVED_FOR = (2, 1, 6), (2, 1, 14), (2, 3, 2)
_VARINT, _DELIMITED = 0, 2  # The only wire types that Kubernetes' objects have.


def with_finalizers(claim: bytes, version: str, finalizers: Iterable[str]) -> bytes:
    return _edited(claim, version, _FINALIZERS, [each.encode() for each in finalizers])


def with_consumers(claim: bytes, version: str, consumers: Iterable[Consumer]) -> bytes:
    fields = ({1: c.api_group, 3: c.resource, 4: c.name, 5: c.uid} for c in consumers)
    encoded = [b"".join(_field(n, text.encode()) for n, text in each.items()) for each in fields]
    return _edited(claim, version, _RESERVED_FOR, encoded)


def _edited(claim: bytes, version: str, path: tuple[int, ...], values: list[bytes]) -> bytes:
    """The version makes the write conditional on the claim that the values were derived from."""
    try:
        if not claim.startswith(_MAGIC):
            raise ValueError
        envelope = _replaced(claim.removeprefix(_MAGIC), _VERSION, [version.encode()])
        return _MAGIC + _replaced(envelope, path, values)
    except ValueError:
        message = "the server's reply is not a claim in protobuf"
        raise ApiError(message, HTTPStatus.NOT_ACCEPTABLE) from None


def _replaced(message: bytes, path: tuple[int, ...], values: list[bytes]) -> bytes:
    fields = list(_fields(message))
    if path[1:]:
        inner = b"".join(value for number, value, _ in fields if number == path[0])
        values = [_replaced(inner, path[1:], values)]
    others = (whole for number, _, whole in fields if number != path[0])
    return b"".join([*others, *(_field(path[0], value) for value in values)])


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, its value if that has a length, and all of its bytes."""
    start = 0
    while start < len(message):
        tag, at = _read_varint(message, start)
        size, at = _read_varint(message, at)
        end = at + size if tag & 7 == _DELIMITED else at
        if tag & 7 not in (_VARINT, _DELIMITED) or end > len(message):
            raise ValueError
        yield tag >> 3, message[at:end], message[start:end]
        start = end


def _field(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | _DELIMITED) + _varint(len(value)) + value


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise ValueError


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )
