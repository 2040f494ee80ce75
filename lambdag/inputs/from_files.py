"""Makes a snapshot of the manifests in files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from lambdag.inputs.controllers import budgets, job_sets, workloads
from lambdag.inputs.controllers.admission import Admission
from lambdag.inputs.controllers.device_claims import DeviceClaims
from lambdag.inputs.controllers.volume_claims import VolumeClaims
from lambdag.inputs.files import kinds
from lambdag.inputs.files.objects import Manifests
from lambdag.inputs.progress import Progress, silent
from lambdag.inputs.snapshot import Snapshot, Values
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.api.owner import packed
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.node import Node, node_from_wire
from lambdag.model.pods import local_data
from lambdag.model.pods.groups import KUBE_SYSTEM, ORDERED, Replicas, WireNamespace
from lambdag.model.pods.pod import Pod
from lambdag.model.values import selectors
from lambdag.model.workloads import succeeded


def read_files(paths: Sequence[Path], progress: Progress = silent) -> Snapshot:
    objects = Manifests(paths, progress)
    header = next((each for _, each in objects.of(kinds.SnapshotHeader)), kinds.SnapshotHeader())
    job_sets.add_jobs(objects)
    admission, claims = Admission(objects), VolumeClaims(objects)
    owners = workloads.Workloads(objects)
    values: Values = {kind: {} for kind in catalog.ALL}
    nodes: list[Node] = []
    pods: list[Pod] = []
    saved: set[str] = set()
    stated_uids: dict[str, str] = {}
    for place, found in objects.of(wire.Object):
        progress("Preparing pods", len(pods), None)
        with errors_at(place):
            if isinstance(found, wire.Node):
                nodes.append(node_from_wire(found))
            elif isinstance(found, wire.Pod):
                pod = _admit(found, admission)
                if found.metadata.uid and not pod.finished:
                    stated_uids[pod.key] = found.metadata.uid
                if found.metadata.uid in objects.saved_uids:
                    saved.add(pod.key)
                    if not header.has_local_volumes and local_data.may_hide_some(found):
                        pod = msgspec.structs.replace(pod, local_volumes=local_data.UNRECORDED)
                pods.append(
                    pod if pod.key in saved else claims.provide(pod, found.spec.volumes, ())
                )
                if found.status.phase == "Succeeded" and (
                    member := succeeded.member_from_wire(found)
                ):
                    values[catalog.SUCCEEDED_MEMBERS][member.key] = member
            elif isinstance(found, kinds.Workload):
                pods += _new_pods(found, owners.missing_names(found), admission, claims)
                for each in (found, *owners.implied_replica_sets(found)):
                    _add_controller(each, values)
    # A StatefulSet reuses the name of a pod that has finished.
    device_claims = DeviceClaims(objects)
    pods = [p if p.key in saved else device_claims.provide(p) for p in pods if not p.finished]

    budgets.fill_in_statuses(objects, pods)
    settled: Values = {
        catalog.PVCS: claims.claims,
        catalog.VOLUMES: claims.volumes,
        catalog.RESOURCE_CLAIMS: device_claims.claims,
    }
    values |= settled
    for kind in (each for each in catalog.ALL if each not in settled):
        for place, found in objects.of(kind.wire_type, kind.name):
            with errors_at(place):
                values[kind][found.metadata.key] = kind.convert(found)
    notes = objects.skipped, [*objects.unknown_fields], header.unseen
    uids = {each.metadata.name: each.metadata.uid for _, each in objects.of(WireNamespace)}
    identities = uids.get(KUBE_SYSTEM, ""), stated_uids
    is_live = bool(header.metadata.name)
    return Snapshot(nodes, pods, values, header.nodes_new_since, *notes, *identities, is_live)


def _admit(pod: wire.Pod, admission: Admission) -> Pod:
    if not pod.spec.containers:
        raise BadInput("spec.containers: missing")
    return admission.admit(pod)


def _new_pods(
    workload: kinds.Workload, names: list[str], admission: Admission, claims: VolumeClaims
) -> Iterator[Pod]:
    spec = workload.spec
    try:
        template = _admit(workloads.template_pod(workload), admission)
    except BadInput as error:
        raise BadInput(f"spec.template.{error}") from None
    for name in names:
        uid, labels = f"{template.namespace}/{name}", template.labels
        if workload.kind == "StatefulSet":
            labels = labels | workloads.stateful_labels(name)
        pod = msgspec.structs.replace(template, name=name, uid=uid, labels=labels)
        yield claims.provide(pod, spec.template.spec.volumes, spec.volume_claim_templates)


def _add_controller(workload: kinds.Workload, values: Values) -> None:
    kind, name = workloads.controller_of_new_pods(workload)
    if kind in catalog.REPLICA_CONTROLLERS and (selector := workloads.selector_of(workload)):
        metadata, spec = workload.metadata, workload.spec
        namespace, parent = metadata.namespace, metadata.controller
        replicas = Replicas(
            selectors.PodMatch(selector, frozenset([namespace])),
            f"{namespace}/{parent.name}" if parent else "",
            workload.status.update_revision,
            kind == "StatefulSet" and spec.pod_management_policy == ORDERED and spec.replicas > 1,
            spec.ordinals.start,
            uid=metadata.uid,
            wanted=spec.replicas,
            obstacle="is being deleted" if metadata.deletion_timestamp else "",
            may_have_shrunk=True,
            template=packed(spec.template),
        )
        values[catalog.REPLICA_CONTROLLERS[kind]][f"{namespace}/{name}"] = replicas
