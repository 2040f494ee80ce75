"""The pods of a Job whose template has our gang label."""

from operator import attrgetter

from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs import jobs
from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import GANG_KEY, Declared, GangId, GangNotReady, GangSpec

JOBS = ObjectKind("Job", "batch", jobs.WireJob, jobs.job_from_wire)
_SPEC_FIELDS = attrgetter("uid", "sizes", "ended")


class JobSource(GangSource[jobs.Job]):
    """Each run of a Job is a gang, as large as the number of pods that run at once."""

    name = "Job"
    key = GANG_KEY
    kind = JOBS

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        gang, owner = super().gang_of(metadata), metadata.controller
        if gang is None or owner is None or owner.kind != "Job":
            return None
        return gang._replace(owner=owner.name, owner_uid=owner.uid)

    def spec(
        self, gang: GangId, declared: Declared, found: jobs.Job | None, succeeded: int
    ) -> GangSpec:
        if found is not None and found.uid and gang.owner_uid and found.uid != gang.owner_uid:
            found = None  # Another run has taken the name.
        # The Job caps a stated size, since Kueue can admit it with a lower parallelism.
        sizes = declared.size, None if found is None else found.sizes.get(gang.name)
        if (size := min((each for each in sizes if each is not None), default=None)) is None:
            raise GangNotReady.waiting(gang, f"its size, from the {self.name} {gang.owner}")
        # A Job remembers the pods that it will not make again, even when they are gone.
        forgotten = 0 if found is None else max(found.ended - succeeded, 0)
        return GangSpec(size - forgotten, declared.topology)

    def changes_spec(self, before: jobs.Job, after: jobs.Job) -> bool:
        return _SPEC_FIELDS(before) != _SPEC_FIELDS(after)
