"""Which of a job's templates make one gang. They can differ in label, scheduler or priority."""

import functools
from typing import NamedTuple

from msgspec.structs import replace

from lambdag.model.errors import BadInput
from lambdag.model.gangs import sources
from lambdag.model.gangs.layout import Layout, PodSet
from lambdag.model.gangs.sources.kueue import KueueSource
from lambdag.model.gangs.sources.label import key_that_needs_a_gang
from lambdag.model.gangs.spec import GANG_KEY
from lambdag.model.pods.opt_in import OPT_IN_KEY
from lambdag.model.pods.pod import KUBE_SCHEDULER

_GROUP_KEYS = [s.key for s in sources.BY_PRECEDENCE if s.key not in (GANG_KEY, KueueSource.key)]


class Share(NamedTuple):
    """The part of a job that is one gang."""

    layout: Layout
    name: str  # Tells it from the job's other parts.
    is_declared: bool  # One of its templates has a size or a hard limit.


@functools.lru_cache(maxsize=4096)
def share_of(layout: Layout, role: str, label: str | None, *, is_asked: bool = False) -> Share:
    """The part that a pod with this role and gang label is in. Raises `BadInput`.

    `is_asked` if a pod or the owner has asked for a gang, whatever the templates say.
    """
    if (own := next((each for each in layout.pod_sets if each.role == role), None)) is not None:
        kept = [each for each in layout.pod_sets if _key(each) == _key(own)]
    else:  # In an old snapshot, a JobSet's entries have no names.
        kept = [
            s
            for s in layout.pod_sets
            if label is not None and (GANG_KEY, label) in s.template.labels
        ]
    if not kept:
        raise BadInput(f"it has no role {role[:80]!r}")
    stated = (key_that_needs_a_gang(dict(each.template.annotations)) for each in kept)
    is_declared = is_asked or any(stated)
    if own is not None and label is None and not is_declared:
        # A gang has one priority, and nobody has asked to raise that of these pods.
        kept = [s for s in kept if s.template.priority_class == own.template.priority_class]
    if len(kept) == len(layout.pod_sets):
        return Share(layout, "", is_declared)
    part = replace(layout, pod_sets=tuple(kept))
    if layout.minimum is not None:  # The others may all be there, and count towards it.
        needed = sum(each.needed for each in kept)
        part = replace(part, minimum=max(layout.minimum - layout.total + part.total, needed, 1))
    return Share(part, kept[0].role, is_declared)


def _key(pod_set: PodSet) -> object:
    """Equal for the pod sets whose pods will certainly be in one gang."""
    template = pod_set.template
    stated = dict(template.labels + template.annotations)
    groups = [stated.get(key) for key in _GROUP_KEYS]
    if (label := dict(template.labels).get(GANG_KEY)) is not None:
        return pod_set.phase, groups, label
    scheduler = template.scheduler_name.removesuffix("-strict") or KUBE_SCHEDULER
    return pod_set.phase, groups, scheduler, scheduler == KUBE_SCHEDULER and stated.get(OPT_IN_KEY)
