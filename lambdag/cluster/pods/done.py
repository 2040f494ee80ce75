"""How many of a job's pods are done, by its controller's count, which outlasts the pods."""

from collections import Counter
from collections.abc import Callable

from lambdag.cluster.objects import Objects
from lambdag.model.gangs.jobs import Job, PartOfSet
from lambdag.model.gangs.layout import JobId, Pairs
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.values.indexes import unfile
from lambdag.model.workloads import job_set, kubeflow
from lambdag.model.workloads.adapter import AnyOwner


class DoneCounts:
    """Follows the status of Kubeflow's jobs and of a JobSet's Jobs."""

    def __init__(self, objects: Objects, on_change: Callable[[str], None]) -> None:
        """`on_change` gets the key of each owner whose counts change."""
        self._objects = objects
        self._on_change = on_change
        self._parts: dict[str, dict[str, PartOfSet]] = {}  # By the JobSet's key and the Job's.
        objects.follow(JOBS, self._see_job)
        for kind in kubeflow.KubeflowAdapter.kinds:
            objects.follow(kind, self._see_owner)

    def of(self, job: JobId) -> Counter[tuple[str, Pairs]]:
        """By a pod set's role and `labels`."""
        done = Counter[tuple[str, Pairs]]()
        if job.kind is job_set.JOB_SETS:
            for each in self._parts.get(job.key, {}).values():
                if each.run == job.run:
                    labels = (job_set.ENTRY, each.entry), (job_set.JOB_INDEX, each.job_index)
                    done[each.entry, ()] += each.done
                    done[each.entry, labels] += each.done
        elif job.kind is not None:
            owner = self._objects.of(job.kind).get(job.key)
            done.update({(role, ()): count for role, count in _succeeded(owner)})
        return done

    def _see_job(self, key: str, before: Job | None, after: Job | None) -> None:
        old, new = (each.part if each else None for each in (before, after))
        if old == new:
            return
        namespace = key.partition("/")[0]
        if old is not None:
            unfile(self._parts, f"{namespace}/{old.job_set}", key)
        if new is not None:
            self._parts.setdefault(f"{namespace}/{new.job_set}", {})[key] = new
        for name in sorted({each.job_set for each in (old, new) if each}):
            self._on_change(f"{namespace}/{name}")

    def _see_owner(self, key: str, before: object, after: object) -> None:
        if _succeeded(before) != _succeeded(after):
            self._on_change(key)


def _succeeded(owner: object) -> tuple[tuple[str, int], ...]:
    return owner.succeeded if isinstance(owner, AnyOwner) else ()
