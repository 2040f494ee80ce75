"""Copies a node's ResourceSlices for a new node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from lambdag.config.config import Config
from lambdag.model import catalog
from lambdag.model.api.wire import Json
from lambdag.model.dra.devices import Amounts, Attribute, Capacity, Device, Slice, accelerator_name
from lambdag.model.values import quantity

_FIELDS = {"number": "int", "truth": "bool"}


def by_node(published: Iterable[Slice | None]) -> dict[str, tuple[Slice, ...]]:
    """The slices of the pools that are complete, and local to one node."""
    pools, found = defaultdict[object, list[Slice]](list), defaultdict[str, list[Slice]](list)
    for each in filter(None, published):
        pools[each.pool].append(each)
    for pool in pools.values():
        newest = max(each.generation for each in pool)
        current = [each for each in pool if each.generation == newest]
        places = [e.nodes for e in current if e.nodes and (e.devices or e.nodes.node_name)]
        places += [device.nodes for each in current for device in each.devices]
        names = {each.node_name for each in places}
        is_whole = all(not each.problem and each.slice_count == len(current) for each in current)
        if is_whole and len(names) == 1 and (name := names.pop()):
            found[name] += current
    return {name: tuple(each) for name, each in found.items()}


def cards(slices: Sequence[Slice], config: Config) -> int:
    """How many accelerators they publish. The partitions of one card share a counter set."""
    return len(
        {
            (
                each.pool,
                each.consumed_counters[0].counter_set if each.consumed_counters else each.name,
            )
            for found in slices
            if config.is_accelerator(accelerator_name(found.pool.driver))
            for each in found.devices
        }
    )


def manifests(slices: Sequence[Slice], node_name: str) -> Iterator[Json]:
    """Without the devices' taints, which are faults of the old node."""
    pools = list(dict.fromkeys(each.pool for each in slices))
    for number, each in enumerate(slices, start=1):
        index = [pool for pool in pools if pool.driver == each.pool.driver].index(each.pool)
        pool = f"{node_name}-{index}" if index else node_name
        skipped = next((device.skipped_operations for device in each.devices), ())
        spec = {
            "driver": each.pool.driver,
            "nodeName": node_name,
            "pool": {"name": pool, "generation": 1, "resourceSliceCount": each.slice_count},
            "devices": [_device(device) for device in each.devices if not device.unsupported],
            "sharedCounters": [
                {"name": name, "counters": _counters(amounts)}
                for name, amounts in each.counter_sets.items()
            ],
            "skipNodeOperations": list(skipped),
        }
        yield {
            "apiVersion": catalog.SLICES.api_version,
            "kind": catalog.SLICES.name,
            "metadata": {"name": f"{node_name}-{number}"},
            "spec": stated(spec),
        }


def stated(fields: Json) -> Json:
    """Without the fields that are empty."""
    return {name: value for name, value in fields.items() if value}


def _device(device: Device) -> Json:
    consumed = [
        {"counterSet": e.counter_set, "counters": _counters(e.amounts)}
        | stated({"compatibilityGroups": list(e.groups)})
        for e in device.consumed_counters
    ]
    return stated(
        {
            "name": device.name,
            "attributes": {name: _attribute(each) for name, each in device.attributes.items()},
            "capacity": {each.name: _capacity(each) for each in device.capacities},
            "consumesCounters": consumed,
            "allowMultipleAllocations": device.is_shared,
            "bindsToNode": device.binds_to_node,
            "bindingConditions": list(device.binding_conditions),
            "bindingFailureConditions": list(device.failure_conditions),
        }
    )


def _attribute(attribute: Attribute) -> Json:
    field, value = _FIELDS.get(attribute.type, attribute.type), attribute.value
    return {f"{field}s": list(value)} if isinstance(value, tuple) else {field: value}


def _capacity(capacity: Capacity) -> Json:
    def spelled(amount: int | None) -> str:
        return "" if amount is None else quantity.spelled(amount)

    limits = {"min": capacity.least or None, "max": capacity.most, "step": capacity.step or None}
    policy = {
        "default": spelled(capacity.default),
        "validValues": list(map(spelled, capacity.valid_values)),
        "validRange": stated({name: spelled(amount) for name, amount in limits.items()}),
    }
    return stated({"value": spelled(capacity.value), "requestPolicy": stated(policy)})


def _counters(amounts: Amounts) -> Json:
    return {name: {"value": quantity.spelled(amount)} for name, amount in amounts}
