"""What a rebalance plan writes: evictions, and the taint on a node that it clears."""

import asyncio
from collections.abc import Iterable

from lambdag.kube.client.api import Api, ApiError, decode_reply
from lambdag.model.api.wire import Json
from lambdag.model.node import POOL_KEY, Node
from lambdag.model.pods.pod import Pod
from lambdag.model.values.taints import MOVE_KEY

_TRIES = 5
_CONCURRENT_NODES = 8


async def evict(api: Api, pod: Pod, *, dry_run: bool) -> None:
    """Evicts the pod within its disruption budget, and never another pod of the same name."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction"
    # In the query, since admission does not look for a dry run in the body.
    await api.request("POST", path, eviction, params={"dryRun": "All"} if dry_run else None)


def with_move_taint(nodes: Iterable[Node | None], scheduler_name: str) -> list[str]:
    """The names of the tainted nodes, but for those in another scheduler's pool."""
    return [
        node.name
        for node in filter(None, nodes)
        if any(taint.key == MOVE_KEY for taint in node.taints)
        and node.labels.get(POOL_KEY, scheduler_name) == scheduler_name
    ]


async def lift_move_taints(api: Api, node_names: Iterable[str]) -> None:
    """For when nobody leads, and so it needs no Lease."""
    waiting = iter(node_names)

    async def keep_lifting() -> None:
        for name in waiting:
            await set_move_taint(api, name, None, needs_lease=False)

    await asyncio.gather(*(keep_lifting() for _ in range(_CONCURRENT_NODES)))


async def set_move_taint(
    api: Api, node_name: str, value: str | None, *, needs_lease: bool = True
) -> None:
    """None removes it. A patch replaces all of a node's taints, so it carries a version."""
    path = f"/api/v1/nodes/{node_name}"
    ours = [] if value is None else [{"key": MOVE_KEY, "value": value, "effect": "NoSchedule"}]
    for tries_left in reversed(range(_TRIES)):
        if (reply := await api.get_if_present(path)) is None:
            return
        node = decode_reply(reply, Json)
        taints = node.get("spec", {}).get("taints") or []
        if [each for each in taints if each["key"] == MOVE_KEY] == ours:
            return
        patch = {
            "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
            "spec": {"taints": [each for each in taints if each["key"] != MOVE_KEY] + ours},
        }
        try:
            await api.request("PATCH", path, patch, is_harmless=not needs_lease)
        except ApiError as error:
            if not (error.stale and tries_left):
                raise
        else:
            return
