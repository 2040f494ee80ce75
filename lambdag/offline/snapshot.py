"""The nodes and pods of a cluster at one moment, and how to read them from files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from lambdag.model import wire
from lambdag.model.errors import BadInput
from lambdag.model.node import Node, node_from_wire
from lambdag.model.pod import Pod
from lambdag.offline import documents, kinds
from lambdag.offline.admission import Admission
from lambdag.offline.objects import Objects
from lambdag.offline.workloads import Workloads, template_pod


@dataclass(frozen=True)
class Snapshot:
    nodes: list[Node]
    pods: list[Pod]
    skipped_kinds: Mapping[str, int] = field(default_factory=dict)


def read_files(paths: Sequence[Path]) -> Snapshot:
    objects = Objects(paths)
    admission, workloads = Admission(objects), Workloads(objects)
    nodes, pods = [], []
    for place, found in objects.of(wire.Object):
        with documents.errors_at(place):
            if isinstance(found, wire.Node):
                nodes.append(node_from_wire(found))
            elif isinstance(found, wire.Pod):
                pods.append(_admit(found, admission))
            elif isinstance(found, kinds.Workload):
                try:
                    template = _admit(template_pod(found), admission)
                except BadInput as error:
                    raise BadInput(f"spec.template.{error}") from None
                pods += (_named(template, name) for name in workloads.missing_names(found))
    # A StatefulSet reuses the name of a pod that has finished.
    return Snapshot(nodes, [pod for pod in pods if not pod.finished], objects.skipped)


def _admit(pod: wire.Pod, admission: Admission) -> Pod:
    if not pod.spec.containers:
        raise BadInput("spec.containers: missing")
    return admission.admit(pod)


def _named(template: Pod, name: str) -> Pod:
    return msgspec.structs.replace(template, name=name, uid=f"{template.namespace}/{name}")
