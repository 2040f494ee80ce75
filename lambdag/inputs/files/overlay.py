"""Puts a user's manifest over the cluster's copy of the same object, as `kubectl apply` would."""

from typing import Any

from msgspec.structs import replace

from lambdag.inputs.jobs.workload import Workload
from lambdag.model.api import device_wire, storage_wire, wire
from lambdag.model.pods import groups
from lambdag.model.values.taints import CORDON


def overlaid(first: wire.Object, second: wire.Object, *, is_job: bool) -> wire.Object | None:
    """The merged object. None unless just one is from a cluster, and its kind can be applied."""
    if bool(first.metadata.uid) == bool(second.metadata.uid) or isinstance(first, wire.Pod):
        return None
    stored, applied = (first, second) if first.metadata.uid else (second, first)
    if isinstance(stored, wire.Claim | storage_wire.Volume | device_wire.Claim):
        return stored  # No manifest can change what it is bound or allocated to.
    applied.metadata = _metadata(stored.metadata, applied.metadata)
    if isinstance(applied, Workload) and isinstance(stored, Workload):
        applied.status = stored.status
        applied.spec.selector = stored.spec.selector
    elif isinstance(applied, groups.WireBudget) and isinstance(stored, groups.WireBudget):
        applied.status = stored.status if applied.spec == stored.spec else groups.BudgetStatus()
    elif type(stored) is type(applied) and is_job and hasattr(stored, "status"):
        return replace(applied, status=stored.status)
    return applied


def overlaid_node(stored: wire.Node, applied: wire.Node, written: dict[str, Any]) -> wire.Node:
    """The node with what the manifest states, and with the rest as it was.

    `written` is the manifest before decoding: only that tells `false` or `null` from nothing.
    """
    spec, stated = written.get("spec") or {}, written["metadata"]
    cordon, taints = (
        spec.get("unschedulable"),
        [] if spec.get("taints") == [] else stored.spec.taints,
    )
    if cordon is False:  # The node controller would lift this taint.
        taints = [each for each in taints if each.key != CORDON.key]
    by_identity = {(each.key, each.effect): each for each in (*taints, *applied.spec.taints)}
    new_spec = wire.NodeSpec(
        stored.spec.unschedulable if cordon is None else cordon,
        list(by_identity.values()),
        applied.spec.provider_id or stored.spec.provider_id,
    )
    old, new = stored.status, applied.status
    size = old.capacity if old.allocatable is None else old.allocatable
    status = wire.NodeStatus(
        new.node_info if new.node_info.kubelet_version else old.node_info,
        new.images or old.images,
        old.capacity | new.capacity,
        size | new.capacity | (new.allocatable or {}),
        new.declared_features or old.declared_features,
    )
    metadata = _metadata(stored.metadata, applied.metadata)
    for name, merged in (("labels", metadata.labels), ("annotations", metadata.annotations)):
        for key, value in (stated.get(name) or {}).items():
            if value is None:
                merged.pop(key, None)
    return wire.Node(metadata, new_spec, status)


def _metadata(stored: wire.Metadata, applied: wire.Metadata) -> wire.Metadata:
    return replace(
        stored,
        labels=stored.labels | applied.labels,
        annotations=stored.annotations | applied.annotations,
    )
