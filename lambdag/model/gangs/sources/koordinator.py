"""Koordinator's gangs, which a PodGroup, labels or annotations declare.

Its two modes differ only in whether a gang holds room while it waits, so both mean the same here.
"""

from collections.abc import Iterator, Mapping

import msgspec

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs import pod_groups
from lambdag.model.gangs.source import GangSource, GroupSource
from lambdag.model.gangs.spec import GangId, TopologyConstraint

_PREFIX, _OLD_PREFIX = "gang.scheduling.koordinator.sh", "pod-group.scheduling.sigs.k8s.io"
GROUPS, NETWORK = f"{_PREFIX}/groups", f"{_PREFIX}/network-topology-spec"
RANK = f"{_PREFIX}/network-topology-index"
_MATCH_POLICIES = f"{_PREFIX}/match-policy", f"{_OLD_PREFIX}/match-policy"
ANNOTATIONS = (GROUPS, NETWORK, *_MATCH_POLICIES)


class _GatherRule(wire.Fields):
    strategy: str = ""
    pod_count_multiple: int = 0


class _Network(wire.Fields):
    gather_strategy: list[_GatherRule] | None = None


def unsupported(annotations: Mapping[str, str]) -> Iterator[str]:
    """The annotations of a pod or PodGroup that ask what a gang here cannot do."""
    try:
        if len(set(msgspec.json.decode(annotations.get(GROUPS) or "[]", type=list[str]))) > 1:
            yield GROUPS
    except msgspec.DecodeError:
        yield GROUPS
    yield from (key for key in _MATCH_POLICIES if annotations.get(key) == "only-waiting")
    try:
        # Its layers are named in an object that we do not read.
        rules = msgspec.json.decode(annotations.get(NETWORK) or "{}", type=_Network).gather_strategy
        if any(r.strategy != "PreferGather" or r.pod_count_multiple > 1 for r in rules or ()):
            yield NETWORK
    except msgspec.DecodeError:
        yield NETWORK


def topology_of(annotations: Mapping[str, str]) -> TopologyConstraint | None:
    return TopologyConstraint("soft") if annotations.get(NETWORK) else None


def _from_wire(found: pod_groups.WirePluginsGroup) -> pod_groups.PodGroup:
    annotations = found.metadata.annotations
    if key := next(unsupported(annotations), None):
        raise BadInput(f"lambdag does not support the annotation {key}")
    group = pod_groups.plugins_group_from_wire(found)
    return msgspec.structs.replace(group, topology=group.topology or topology_of(annotations))


KOORDINATOR_GROUPS = pod_groups.group_kind(
    "PodGroup", "scheduling.sigs.k8s.io/v1alpha1", pod_groups.WirePluginsGroup, _from_wire
)


class PodGroupSource(GroupSource):
    """A label names the PodGroup. Old releases of scheduler-plugins have the same."""

    name = "Koordinator PodGroup"
    key = _OLD_PREFIX
    kind = KOORDINATOR_GROUPS

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        return self.named(metadata, metadata.labels)


class AnnotatedSource(GangSource[None]):
    """An annotation names the gang, and each pod states its minimum."""

    name = "Koordinator gang"
    key = f"{_PREFIX}/name"
    size_key = f"{_PREFIX}/min-available"
    size_label = f"{_OLD_PREFIX}/min-available"

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        return self.named(metadata, metadata.annotations)


class LabelledSource(AnnotatedSource):
    """The older way to name the same gangs."""

    key = f"{_OLD_PREFIX}/name"

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        return self.named(metadata, metadata.labels)
