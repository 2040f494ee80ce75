"""Takes pods off their nodes in a snapshot, so that the planner can place them again."""

import dataclasses
from collections.abc import Container

from lambdag.inputs.snapshot import Snapshot
from lambdag.model import catalog


def unbound(snapshot: Snapshot, uids: Container[str]) -> Snapshot:
    """A copy with these pods pending. They give up their devices; their volumes stay put."""
    claims = dict(snapshot.objects.get(catalog.RESOURCE_CLAIMS, {}))
    staying = (pod for pod in snapshot.pods if pod.node_name and pod.uid not in uids)
    of_groups = {
        (use.key, use.group) for pod in staying for use in pod.resource_claims if use.group
    }
    for pod in (each for each in snapshot.pods if each.uid in uids):
        for use in pod.resource_claims:
            if claims.get(use.key) and (use.key, use.group) not in of_groups:
                claims[use.key] = pod.releasing(claims[use.key])
    owned = [k for k, c in claims.items() if c and c.is_extended and c.controller_uid in uids]
    for key in owned:
        del claims[key]
    return dataclasses.replace(
        snapshot,
        pods=[pod.as_new() if pod.uid in uids else pod for pod in snapshot.pods],
        objects=snapshot.objects | {catalog.RESOURCE_CLAIMS: claims},
    )
