"""A gang's member that has succeeded still counts towards its minimum."""

import msgspec

from lambdag.model.api import wire
from lambdag.model.gangs import membership
from lambdag.model.pods.pod import Pod


class _Spec(wire.Fields):
    scheduler_name: str = ""


class WireSucceededPod(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


def member_from_wire(found: WireSucceededPod | wire.Pod) -> Pod | None:
    """The pod, if it is in a gang. Most are not."""
    metadata = found.metadata
    if (member := membership.membership_of(metadata)) is None:
        return None
    return Pod(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=metadata.name,
        labels=metadata.labels,
        scheduler_name=found.spec.scheduler_name,
        member=member,
        finished=True,
    )
