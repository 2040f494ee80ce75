"""Makes the pods that the controllers in the input lack."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from lambdag.inputs.controllers.admission import Admission
from lambdag.inputs.controllers.volume_claims import VolumeClaims
from lambdag.inputs.controllers.workloads import Workloads
from lambdag.inputs.creation_order import After
from lambdag.inputs.files import kinds, limits
from lambdag.inputs.files.objects import Entry, Manifests
from lambdag.inputs.jobs.expansion import Child, Existing, Made, Note, Pods
from lambdag.inputs.jobs.workload import Workload
from lambdag.inputs.skipped import Skipped
from lambdag.inputs.snapshot import Values
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.gangs.membership import membership_of
from lambdag.model.pods.pod import Pod
from lambdag.model.workloads.adapter import Unreadable


class NewPods:
    """Plays the controllers. The objects that they make besides pods go into `values`."""

    def __init__(
        self, objects: Manifests, admission: Admission, claims: VolumeClaims, values: Values
    ) -> None:
        self._admission = admission
        self._claims = claims
        self._values = values
        pods = [pod for _, pod in objects.of(wire.Pod)]
        self._existing = Existing(pods, objects.by_key)
        self.workloads = Workloads(objects)
        self._taken = {pod.metadata.key for pod in pods if not pod.status.finished}
        self._room = limits.MAX_WORKLOAD_PODS
        self.skipped: list[Skipped] = []
        self.keys: set[str] = set()
        self.rules: list[tuple[str, str, After]] = []  # Each with its job and namespace.

    def of(self, entry: Entry) -> list[Pod]:
        """The pods that an object lacks. A fault in a job leaves that job out, and nothing else."""
        found = entry.found
        if isinstance(found, Workload):
            return self._made(entry, self.workloads.make(found, "spec", self._room))
        if self.workloads.is_short_and_unsupported(found):
            return self._made(entry, [Note("Unsupported", "lambdag makes no pods for this kind")])
        if not kinds.makes_pods(entry.kind, found):
            return []
        if found.metadata.deletion_timestamp:
            return self._made(entry, [Note("Finished", "it is being deleted")])
        if isinstance(entry.kind.convert(found), Unreadable):  # The snapshot reports those.
            return []
        kind = kinds.JOB_KIND_OF[entry.kind]
        try:
            return self._made(entry, kind.make(found, self._existing))
        except BadInput as error:
            self.skipped.append(entry.skipped("Invalid", str(error)))
            return []

    def _made(self, entry: Entry, made: Iterable[Made]) -> list[Pod]:
        room, batches, notes = self._room, list[Pods](), list[Note]()
        children, rules = list[tuple[Child, Any]](), list[After]()
        for each in self._with_pods_of_jobs(made):
            if isinstance(each, Note):
                notes.append(each)
            elif isinstance(each, After):
                rules.append(each)
            elif isinstance(each, Child):
                children.append((each, self._value_of(each)))
            elif each.members:
                batches.append(each)
                if (room := room - len(each.members)) < 0:
                    raise BadInput(f"{each.field}: {limits.TOO_MANY_PODS}")
        pods = [pod for each in batches for pod in self._pods(each)]
        for child, value in children:  # One that the input has takes its place later.
            if child.kind is not catalog.PVCS:
                self._values[child.kind].setdefault(child.found.metadata.key, value)
        self._values[catalog.SUCCEEDED_MEMBERS] |= {pod.key: pod for pod in pods if pod.finished}
        self._room = room
        self.keys.update(pod.key for pod in pods)
        self.rules += ((entry.place, entry.found.metadata.namespace, each) for each in rules)
        self.skipped += (entry.skipped(*each) for each in dict.fromkeys(notes))
        return [pod for pod in pods if not pod.finished]

    def _with_pods_of_jobs(self, made: Iterable[Made]) -> Iterator[Made]:
        for each in made:
            yield each
            if isinstance(each, Child) and isinstance(each.found, Workload):
                yield from self.workloads.make(each.found, each.field, self._room)

    def _value_of(self, child: Child) -> Any:
        with errors_at(child.field):
            if isinstance(child.found, wire.Claim):
                self._claims.add_made(child.found)
                return None
            if isinstance(value := child.kind.convert(child.found), Unreadable):
                raise BadInput(value.cause)
        return value

    def _pods(self, batch: Pods) -> Iterator[Pod]:
        """The template is admitted once, unless its rules depend on labels that differ by pod."""
        source = batch.template
        is_alike = _label_keys(source.spec).isdisjoint(batch.members[0].labels)
        admitted: Pod | None = None
        for member in batch.members:
            metadata = replace(
                source.metadata,
                name=self._free_name(source.metadata.namespace, member.name),
                labels={**source.metadata.labels, **member.labels},
                annotations={**source.metadata.annotations, **member.annotations},
            )
            if admitted is None or not is_alike:
                spec = source.spec if is_alike else copy.deepcopy(source.spec)
                try:
                    admitted = self._admission.admit(wire.Pod(metadata, spec))
                except BadInput as error:
                    raise BadInput(f"{batch.field}.{error}") from None
            pod = replace(
                admitted, name=metadata.name, uid=metadata.key, finished=batch.have_succeeded
            )
            if member.labels:
                annotations = pod.annotations
                if member.annotations:
                    annotations = {**annotations, **member.annotations}
                pod = replace(pod, labels=metadata.labels, annotations=annotations)
            if pod.member is not None:
                stated = membership_of(metadata, pod.closeness)
                pod = replace(pod, member=stated, stated_member=stated if pod.group else None)
            yield self._claims.provide(pod, source.spec.volumes, batch.claim_templates)

    def _free_name(self, namespace: str, wanted: str) -> str:
        """Two kinds of job with one name may want the same names for their pods."""
        name, numbers = wanted, itertools.count(1)
        while f"{namespace}/{name}" in self._taken:
            name = f"{wanted}-new{next(numbers)}"
        self._taken.add(f"{namespace}/{name}")
        return name


def _label_keys(spec: wire.PodSpec) -> set[str]:
    """The pod's own labels whose values go into its rules."""
    terms: Sequence[wire.PodAffinityTerm] = [
        term
        for rules in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity)
        if rules is not None
        for term in rules.required + [each.pod_affinity_term for each in rules.preferred]
    ]
    keys = {key for each in spec.topology_spread_constraints for key in each.match_label_keys}
    return keys.union(*(each.match_label_keys + each.mismatch_label_keys for each in terms))
