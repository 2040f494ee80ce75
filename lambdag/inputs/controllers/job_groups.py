"""Does for files what the Job controller would do with the gate WorkloadWithJob."""

from collections.abc import Iterator, Sequence

from lambdag.inputs.files.objects import Manifests
from lambdag.inputs.jobs.expansion import Child, owned_by
from lambdag.inputs.jobs.workload import Workload
from lambdag.model.api import wire
from lambdag.model.gangs import native
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.gangs.sources.native import POD_GROUPS


class JobGroups:
    """The PodGroups of Jobs: those that the input has, and those that the controller would make."""

    def __init__(self, objects: Manifests) -> None:
        self._existing = objects.by_key(POD_GROUPS)
        self._of_job = {
            f"{each.metadata.namespace}/{owner.name}": each.metadata.name
            for each in self._existing.values()
            if (owner := each.metadata.controller) and owner.kind == JOBS.name
        }
        # Discovery does not show that gate, only the one that it needs.
        server = objects.server()
        self._makes_gangs_unasked = (
            server.served is not None
            and server.as_served(POD_GROUPS).version == native.VERSION_OF_1_36
        )

    def join(
        self, template: wire.Pod, job: Workload, pods: Sequence[wire.Pod], field: str
    ) -> Iterator[Child]:
        """Put the Job's new pods in its group, if it gets one. Yields that group, if it is new."""
        spec, metadata = template.spec, job.metadata
        if spec.scheduling_group is not None or spec.workload_ref is not None:
            return
        spec.scheduling_group = next(filter(None, (p.spec.scheduling_group for p in pods)), None)
        if spec.scheduling_group is not None:
            return
        if (name := self._of_job.get(metadata.key)) is None:
            if (wanted := self._group_spec(job, has_begun=bool(pods))) is None:
                return
            name = metadata.name
            while f"{metadata.namespace}/{name}" in self._existing:
                name += "-x"
            yield Child(POD_GROUPS, native.WireGroup(_metadata(metadata, name), wanted), field)
        spec.scheduling_group = {"podGroupName": name}

    def _group_spec(self, job: Workload, *, has_begun: bool) -> wire.Json | None:
        spec = job.spec
        whole = {"minCount": max(spec.parallelism, 1)}
        if spec.scheduling is not None:
            stated: wire.Json = wire.without_nulls(spec.scheduling)
            policy = stated.get("schedulingPolicy", {"basic": {}})
            if isinstance(policy, dict) and isinstance(gang := policy.get("gang"), dict):
                policy = policy | {"gang": whole | gang}
            return stated | {"schedulingPolicy": policy}
        is_static = spec.completion_mode == "Indexed" and spec.completions == spec.parallelism > 1
        owner = job.metadata.controller
        is_standalone = owner is None or owner.kind == "CronJob"
        if self._makes_gangs_unasked and is_static and is_standalone and not has_begun:
            return {"schedulingPolicy": {"gang": whole}}
        return None


def _metadata(job: wire.Metadata, name: str) -> wire.VersionedMetadata:
    owners = owned_by(JOBS, job).owner_references
    return wire.VersionedMetadata(name, namespace=job.namespace, owner_references=owners)
