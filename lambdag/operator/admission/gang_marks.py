"""The labels, annotations and fields that ask for a gang, whose pods then become strict.

The webhook reads this table, and the chart's CEL is generated from it. An inferred gang has no
such mark, so the standby still serves it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from lambdag.model.api import wire
from lambdag.model.gangs import closeness, sources
from lambdag.model.gangs.native import NativeGroup
from lambdag.model.gangs.sources import kueue
from lambdag.model.gangs.spec import MODE_KEY, SIZE_KEY, TIER_KEY
from lambdag.model.pods.pod import Pod


class Value(NamedTuple):
    """One value of a key, in `labels` or `annotations`."""

    place: str
    key: str
    text: str


class Mark(NamedTuple):
    """A key in `labels` or `annotations`. It does not count if the pod has one of `unless`."""

    place: str
    key: str
    unless: tuple[Value, ...] = ()


def declares_a_gang(pod: Pod, group: NativeGroup | None = None) -> bool:
    """`group` is the pod's native group, if known. One that is not, as in CEL, may be a gang."""
    if pod.group is not None and (group is None or group.needs_one_scheduler or group.problem):
        return True
    stated = {"labels": pod.labels, "annotations": pod.annotations}
    return any(
        mark.key in stated[mark.place]
        and not any(stated[each.place].get(each.key) == each.text for each in mark.unless)
        for mark in MARKS
    )


def _marks() -> Iterator[Mark]:
    # Kueue adds such a group by itself, to a StatefulSet or a LeaderWorkerSet.
    unasked = [Value("annotations", key, "true") for key in (kueue.SERVING, kueue.FAST_ADMISSION)]
    for source in sources.BY_PRECEDENCE:
        for place in ("labels", "annotations"):
            named, empty = (
                source.gang_of(wire.decode({place: {source.key: text}}, wire.Metadata))
                for text in ("any", "")
            )
            unless = [] if empty else [Value(place, source.key, "")]
            unless += unasked if isinstance(source, kueue.KueueSource) else []
            if named:
                yield Mark(place, source.key, tuple(unless))
    # On the pods of a job whose controller we know, these need no label.
    yield Mark("annotations", SIZE_KEY)
    # Kueue's topology annotations are no marks: the standby keeps the nodeSelector that it adds.
    for key, _ in (closeness.PLACEMENT, closeness.SEGMENT):
        yield Mark("annotations", key, (Value("annotations", key, ""),))
    for key in (MODE_KEY, TIER_KEY):
        yield Mark("annotations", key, (Value("annotations", MODE_KEY, "soft"),))


MARKS = tuple(dict.fromkeys(_marks()))
FIELDS = ("schedulingGroup", "workloadRef")  # Of the pod's spec.
