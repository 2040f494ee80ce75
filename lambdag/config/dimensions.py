"""Dimensions that the kubelet does not know, such as IOPS. They score and never block."""

from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

import msgspec

from lambdag.model.errors import BadInput
from lambdag.model.values import quantity
from lambdag.model.values.settings import Name, Settings

_MAX_THOUSANDTHS = 2**53
Key = Annotated[str, msgspec.Meta(min_length=1)]


class Dimension(Settings, frozen=True):
    """Capacity comes from the node's label or, where that is missing, its annotation."""

    name: Name
    pod_annotation: Key
    node_label: Key | None = None
    node_annotation: Key | None = None


class Reading(NamedTuple):
    """The amounts of the declared dimensions that one pod or node states."""

    amounts: quantity.Resources = ()  # In thousandths.
    problem: str | None = None  # A value that cannot be read counts as absent.


NOTHING = Reading()


def requested(dimensions: Iterable[Dimension], annotations: Mapping[str, str]) -> Reading:
    if not (dimensions and annotations):
        return NOTHING
    return _read((each, "annotation", each.pod_annotation, annotations) for each in dimensions)


def offered(
    dimensions: Iterable[Dimension], labels: Mapping[str, str], annotations: Mapping[str, str]
) -> Reading:
    return _read(
        (each, "label", each.node_label, labels)
        if each.node_label in labels
        else (each, "annotation", each.node_annotation, annotations)
        for each in dimensions
    )


def _read(sources: Iterable[tuple[Dimension, str, str | None, Mapping[str, str]]]) -> Reading:
    amounts, problems = [], []
    for dimension, kind, key, values in sources:
        if key is not None and key in values:
            try:
                amount = quantity.parse_quantity(values[key], f"{kind} {key}")
            except BadInput as error:
                problems.append(f"{error}, so {dimension.name} is not counted")
            else:
                amounts.append(
                    (dimension.name + quantity.DECLARED_SUFFIX, min(amount, _MAX_THOUSANDTHS))
                )
    return Reading(tuple(sorted(each for each in amounts if each[1])), "; ".join(problems) or None)
