"""The pods of a JobSet whose templates have our gang label."""

from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs import jobs
from lambdag.model.gangs.sources.job import JobSource
from lambdag.model.gangs.spec import GangId

JOB_SET_NAME = "jobset.sigs.k8s.io/jobset-name"
JOB_SET_UID = "jobset.sigs.k8s.io/jobset-uid"
_RESTARTS = "jobset.sigs.k8s.io/restart-attempt"

JOB_SETS = ObjectKind(
    "JobSet",
    "jobset.x-k8s.io",
    jobs.WireJobSet,
    jobs.job_set_from_wire,
    version="v1alpha2",
    is_custom=True,
)


class JobSetSource(JobSource):
    """The Jobs of a JobSet that share the label's value are one gang, anew after each restart."""

    name = "JobSet"
    kind = JOB_SETS

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        labels = metadata.labels
        if self.key not in labels or JOB_SET_NAME not in labels:
            return None
        run = labels[JOB_SET_NAME], labels.get(JOB_SET_UID, ""), labels.get(_RESTARTS, "0")
        return GangId(self.name, metadata.namespace, labels[self.key], *run)
