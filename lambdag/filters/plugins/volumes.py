"""Where a pod's volumes are, or can be made."""

from collections.abc import Iterator

import numpy as np

from lambdag.claims.volumes import volume_claims
from lambdag.cluster.changes import Change
from lambdag.cluster.state import Cluster
from lambdag.cluster.storage.storage import supply
from lambdag.filters.filter import Filter, FixedFilter
from lambdag.filters.inputs import FilterInput
from lambdag.filters.registry import filter_plugin
from lambdag.kernels.jit import Mask
from lambdag.model import catalog, node
from lambdag.model.storage.storage import ZONE_KEYS, Volume

_WRONG_AFFINITY = "node(s) didn't match PersistentVolume's node affinity"
_MISSING_VOLUME = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_CAPACITY = "node(s) did not have enough free storage"
_WRONG_ZONE = "node(s) had no available volume zone"
_CURRENT_KEYS = {node.BETA_ZONE: node.ZONE, node.BETA_REGION: node.REGION}


@filter_plugin(60, ("pvcs",), only_with="pvcs")
def volume_binding(given: FilterInput) -> Iterator[Filter]:
    cluster, storage = given.cluster, given.cluster.storage
    reachable = np.ones(len(cluster.table), np.bool_)
    missing = np.zeros_like(reachable)
    for claim in (storage.claims[use.key] for use in given.pod.pvcs):
        if claim.bound and claim.volume_name in storage.volumes:
            reachable &= _reach(cluster, storage.volumes[claim.volume_name])
        elif claim.bound:
            missing = reachable.copy()
            break
    failures = {_WRONG_AFFINITY: ~reachable, _MISSING_VOLUME: missing}
    change_keys = [Change.NODES, *volume_claims.change_keys(storage, given.pod)]
    if given.volumes is not None:
        failures |= {_NO_VOLUME: given.volumes.no_volume, _NO_CAPACITY: given.volumes.no_capacity}
        classes = {storage.claims[use.key].grade.class_name for use in given.pod.pvcs}
        change_keys += [catalog.CSI_DRIVERS, *map(supply, classes)]
    yield FixedFilter(failures, change_keys)


@filter_plugin(70, ("pvcs",), only_with="pvcs")
def volume_zone(given: FilterInput) -> Iterator[Filter]:
    storage, label = given.cluster.storage, given.cluster.attributes.label
    # Like kube-scheduler, we do not read the labels of an ephemeral volume.
    names = [storage.claims[use.key].volume_name for use in given.pod.pvcs if not use.ephemeral]
    if not (zones := [each for name in names if name for each in storage.volumes[name].zones]):
        return
    rows = np.arange(len(given.cluster.table))
    inside = np.ones(len(rows), np.bool_)
    for zone in zones:
        in_this = label(zone.key).is_one_of(zone.values, rows)
        if zone.key in _CURRENT_KEYS:
            by_current_key = label(_CURRENT_KEYS[zone.key]).is_one_of(zone.values, rows)
            in_this |= by_current_key & ~label(zone.key).is_present(rows)
        inside &= in_this
    has_zones = np.any([label(key).is_present(rows) for key in ZONE_KEYS], axis=0)
    yield FixedFilter(
        {_WRONG_ZONE: has_zones & ~inside},
        [Change.NODES, *volume_claims.change_keys(storage, given.pod)],
    )


def _reach(cluster: Cluster, volume: Volume) -> Mask:
    reach = cluster.selection.reach_mask(volume.affinity)
    if not volume.in_tree_plugin:
        return reach
    migrated = cluster.attachments.has_migrated(volume.in_tree_plugin)
    return np.where(migrated, cluster.selection.reach_mask(volume.migrated_affinity), reach)
