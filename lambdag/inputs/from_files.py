"""Makes a snapshot of the manifests in files."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from lambdag.inputs.controllers import budgets, workloads
from lambdag.inputs.controllers.admission import Admission
from lambdag.inputs.controllers.device_claims import DeviceClaims
from lambdag.inputs.controllers.new_pods import NewPods
from lambdag.inputs.controllers.volume_claims import VolumeClaims
from lambdag.inputs.creation_order import waits_among
from lambdag.inputs.files import kinds
from lambdag.inputs.files.objects import Manifests
from lambdag.inputs.files.pod_parts import with_own_spec
from lambdag.inputs.jobs.workload import Workload
from lambdag.inputs.progress import Progress, silent
from lambdag.inputs.snapshot import Snapshot, Values
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.api.owner import packed
from lambdag.model.errors import errors_at
from lambdag.model.gangs.sources.native import POD_GROUPS
from lambdag.model.node import Node, node_from_wire
from lambdag.model.pods import local_data
from lambdag.model.pods.groups import KUBE_SYSTEM, ORDERED, Replicas, WireNamespace
from lambdag.model.pods.pod import Pod
from lambdag.model.values import selectors
from lambdag.model.workloads import succeeded


def read_files(paths: Sequence[Path], progress: Progress = silent) -> Snapshot:
    objects = Manifests(paths, progress)
    header = next((each for _, each in objects.of(kinds.SnapshotHeader)), kinds.SnapshotHeader())
    admission, claims = Admission(objects), VolumeClaims(objects)
    values: Values = {kind: {} for kind in catalog.ALL}
    new_pods = NewPods(objects, admission, claims, values)
    nodes: list[Node] = []
    pods: list[Pod] = []
    saved: set[str] = set()
    stated_uids: dict[str, str] = {}
    for entry in objects.entries.values():
        progress("Preparing pods", len(pods), None)
        found = entry.found
        with errors_at(entry.place):
            if isinstance(found, wire.Node):
                nodes.append(node_from_wire(found))
            elif isinstance(found, wire.Pod):
                pod = admission.admit(found := with_own_spec(found))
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
            else:
                pods += new_pods.of(entry)
            if isinstance(found, Workload):
                for each in (found, *new_pods.workloads.implied_replica_sets(found)):
                    _add_controller(each, values)
    # A StatefulSet reuses the name of a pod that has finished.
    device_claims = DeviceClaims(objects, values[POD_GROUPS])
    pods = [p if p.key in saved else device_claims.provide(p) for p in pods if not p.finished]

    budgets.fill_in_statuses(objects, pods)
    settled: Values = {
        catalog.PVCS: claims.claims,
        catalog.VOLUMES: claims.volumes,
        catalog.RESOURCE_CLAIMS: device_claims.claims,
    }
    values |= settled
    for (kind, key), entry in objects.entries.items():
        if kind in values and kind not in settled and isinstance(entry.found, kind.wire_type):
            with errors_at(entry.place):
                values[kind][key] = kind.convert(entry.found)
    for (kind, key), cause in objects.unreadable.items():
        assert kind.unreadable is not None
        values[kind][key] = kind.unreadable(cause)
    uids = {each.metadata.name: each.metadata.uid for _, each in objects.of(WireNamespace)}
    return Snapshot(
        nodes,
        pods,
        values,
        header.nodes_new_since,
        unused_kinds=objects.unused_kinds,
        unknown_fields=[*objects.unknown_fields],
        unsupported_fields=[*objects.unsupported_fields],
        unseen=header.unseen,
        cluster_uid=uids.get(KUBE_SYSTEM, ""),
        stated_uids=stated_uids,
        is_live=bool(header.metadata.name),
        not_expanded=objects.skipped + new_pods.skipped,
        waits=waits_among(pods, new_pods.keys, new_pods.rules),
        server=objects.server(),
        configs=header.configs,
    )


def _add_controller(workload: Workload, values: Values) -> None:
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
