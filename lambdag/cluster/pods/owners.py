"""Keeps pods in the gangs that follow from their owners, whichever of the two arrives first."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

from lambdag.cluster.objects import Objects
from lambdag.config.config import Config
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs.layout import JobId
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import Pod
from lambdag.model.values.indexes import unfile
from lambdag.model.workloads import adapters, inference


class Owners:
    """The pods of each job of a known kind, by the job's owner."""

    def __init__(self, objects: Objects, config: Config) -> None:
        self._objects = objects
        self._config = config
        self._uids: dict[tuple[ObjectKind[Any] | None, str], dict[str, int]] = {}
        self._outdated: list[str] = []
        self._adopted: set[JobId] = set()
        for kind in (*catalog.OWNER_KINDS, catalog.STATEFUL_SETS):
            objects.follow(kind, partial(self._see_owner, kind))

    def configure(self, config: Config) -> None:
        before, self._config = self._config, config
        if before.gangs.infer != config.gangs.infer:
            self._outdated += [uid for uids in self._uids.values() for uid in uids]

    def adopt(self, pods: Iterable[Pod]) -> None:
        """Infer the gangs of these pods' jobs whatever their scheduler, as a simulation must."""
        self._adopted.update(job for _, job in filter(None, map(adapters.job_of, pods)))

    def resolve(self, pod: Pod) -> Pod:
        return inference.resolve(pod, self._objects.of, self._infers)

    def record(self, pod: Pod, sign: int) -> None:
        """Count a pod that starts or stops waiting, being placed, or counting as succeeded."""
        if pod.job is not None:
            key = pod.job.kind, pod.job.key
            uids = self._uids.setdefault(key, Counter())
            uids[pod.uid] += sign  # During a gang's trial a pod does two of these.
            if not uids[pod.uid]:
                unfile(self._uids, key, pod.uid)

    def take_outdated(self) -> list[str]:
        """The uids of the pods whose owner has changed, and that must be resolved again."""
        outdated, self._outdated = self._outdated, []
        return outdated

    def _infers(self, pod: Pod, job: JobId, gang: GangId) -> bool:
        """Never for another scheduler's pods, which would then be evicted together."""
        is_ours = pod.scheduler_name in self._config.scheduler_names or job in self._adopted
        return is_ours and self._config.gangs.infer

    def _see_owner(self, kind: ObjectKind[Any], key: str, _before: Any, _after: Any) -> None:
        self._outdated += self._uids.get((kind, key), ())
