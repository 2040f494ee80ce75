"""Devices with binding conditions, and what their driver writes."""

from tests.gpus import gpu, results_of

READY, FAILED = "example.com/ready", "example.com/failed"
LISTS = {"bindingConditions": [READY], "bindingFailureConditions": [FAILED]}


def late(name, *size, **attributes):
    return gpu(name, *size, **attributes) | LISTS | {"bindsToNode": True}


def report(claim, *true, false=()):
    """The claim's `status.devices`, with these conditions on each of its devices."""
    said = {"reason": "Fabric", "message": "said so", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    statuses = dict.fromkeys(true, "True") | dict.fromkeys(false, "False")
    conditions = [{"type": name, "status": each, **said} for name, each in statuses.items()]
    keys = "driver", "pool", "device", "shareID"
    return [
        {key: result[key] for key in keys if key in result} | {"conditions": conditions}
        for result in results_of(claim)
    ]
