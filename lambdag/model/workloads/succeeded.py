"""A gang's member that has succeeded still counts towards its minimum."""

from typing import Any

import msgspec

from lambdag.model.api import wire
from lambdag.model.api.owner import owner_of
from lambdag.model.gangs import closeness, membership
from lambdag.model.pods import unsupported
from lambdag.model.pods.pod import Pod
from lambdag.model.values import quantity
from lambdag.model.workloads import adapters

_ANNOTATIONS = frozenset((*membership.ANNOTATIONS, *adapters.ANNOTATIONS))


class _Spec(wire.Fields):
    scheduler_name: str = ""
    node_selector: dict[str, str] = {}
    scheduling_group: Any = None
    workload_ref: Any = None


class _Status(wire.Fields):
    conditions: list[wire.Condition] = []


class WireSucceededPod(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


def was_evicted(found: WireSucceededPod | wire.Pod) -> bool:
    """Whether it was told to stop. If it then exits with 0, its phase is Succeeded all the same."""
    return found.metadata.deletion_timestamp is not None or any(
        (each.type, each.status) == ("DisruptionTarget", "True") for each in found.status.conditions
    )


def member_from_wire(found: WireSucceededPod | wire.Pod) -> Pod | None:
    """The pod, if it may be in a gang and has done its work."""
    metadata, spec = found.metadata, found.spec
    group, _ = unsupported.native_group(
        metadata.namespace, spec.scheduling_group, spec.workload_ref
    )
    close = closeness.stated_in(metadata.annotations, spec.node_selector)
    member = membership.membership_of(metadata, close)
    read = {key: text for key, text in metadata.annotations.items() if key in _ANNOTATIONS}
    pod = Pod(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=metadata.name,
        labels=metadata.labels,
        annotations=quantity.brief(read),
        controller=owner_of(metadata),
        scheduler_name=spec.scheduler_name,
        member=member,
        stated_member=member if group else None,
        group=group,
        closeness=close,
        finished=True,
    )
    return pod if (member or group or adapters.job_of(pod)) and not was_evicted(found) else None
