"""Puts a user's manifest over the cluster's copy of the same object, as `kubectl apply` would."""

from msgspec.structs import replace

from lambdag.inputs.jobs.workload import Workload
from lambdag.model.api import device_wire, storage_wire, wire
from lambdag.model.pods import groups


def overlaid(first: wire.Object, second: wire.Object, *, is_job: bool) -> wire.Object | None:
    """The merged object. None unless just one is from a cluster, and its kind can be applied."""
    if bool(first.metadata.uid) == bool(second.metadata.uid) or isinstance(
        first, wire.Pod | wire.Node
    ):
        return None
    stored, applied = (first, second) if first.metadata.uid else (second, first)
    if isinstance(stored, wire.Claim | storage_wire.Volume | device_wire.Claim):
        return stored  # No manifest can change what it is bound or allocated to.
    applied.metadata = replace(
        stored.metadata,
        labels=stored.metadata.labels | applied.metadata.labels,
        annotations=stored.metadata.annotations | applied.metadata.annotations,
    )
    if isinstance(applied, Workload) and isinstance(stored, Workload):
        applied.status = stored.status
        applied.spec.selector = stored.spec.selector
    elif isinstance(applied, groups.WireBudget) and isinstance(stored, groups.WireBudget):
        applied.status = stored.status if applied.spec == stored.spec else groups.BudgetStatus()
    elif type(stored) is type(applied) and is_job and hasattr(stored, "status"):
        return replace(applied, status=stored.status)
    return applied
