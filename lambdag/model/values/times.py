"""Timestamps and durations, as Kubernetes and Go write them."""

import re

import numpy as np

_TIMESTAMP = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d:\d\d)(?:\.\d+)?(?:[Zz]|([+-])(\d\d):(\d\d))", re.ASCII
)
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(rf"(\d+\.?\d*|\.\d+)({'|'.join(_SECONDS_IN)})", re.ASCII)


def unix_time(text: str) -> int | None:
    """The seconds of an RFC 3339 timestamp. None if it is not one."""
    if (found := _TIMESTAMP.fullmatch(text)) is None:
        return None
    day, time, sign, hours, minutes = found.groups()
    try:
        local = int(np.datetime64(f"{day}T{time}", "s").astype(np.int64))
    except ValueError:
        return None
    return local - int(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes)) if sign else local


def timestamp(unix_seconds: float) -> str:
    """As the API server writes it. Such texts sort by time."""
    return f"{np.datetime64(int(unix_seconds), 's')}Z"


def duration(text: str) -> float | None:
    """The seconds in a Go duration, such as 1h30m. None if it is not one."""
    parts = _DURATION_PART.findall(text)
    if not parts or "".join(map("".join, parts)) != text:
        return None
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
