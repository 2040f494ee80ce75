"""The time, as the API server spells it."""

import datetime


def now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


def timestamp(seconds_ago: float = 0) -> str:
    return (now() - datetime.timedelta(seconds=seconds_ago)).strftime("%Y-%m-%dT%H:%M:%SZ")


def micro_timestamp() -> str:
    """For the fields of Leases and Events that are a `MicroTime`."""
    return now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
