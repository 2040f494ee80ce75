"""Cordons nodes in a snapshot, and makes the pods on them wait again."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from lambdag.config.config import Config
from lambdag.inputs.creation_order import Wait
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.errors import BadInput
from lambdag.model.pods.pod import MIRROR_POD, Pod
from lambdag.model.values.text import did_you_mean, natural_order
from lambdag.offline.api_server.server import NOW, load
from lambdag.offline.drain.budgets import Eviction, evictions_of
from lambdag.offline.drain.controllers import Controllers
from lambdag.offline.drain.volumes import with_new_ephemeral_volumes
from lambdag.offline.unbinding import unbound
from lambdag.planner import queries


class Drain(NamedTuple):
    """The cluster once the evicted pods are gone. Pods are named by their keys."""

    nodes: list[str]
    snapshot: Snapshot  # Each replacement waits in it, under the name of the pod that it replaces.
    sources: dict[str, str]  # The node of each pod that is replaced.
    lost: dict[str, str]  # Why nothing makes it again.
    staying: dict[str, str]  # Why it is still there afterwards.
    evictions: list[Eviction]


def drain(snapshot: Snapshot, config: Config, names: Sequence[str]) -> Drain:
    """As if every eviction were allowed. `evictions` tells which would not be."""
    nodes, known = dict.fromkeys(names), [node.name for node in snapshot.nodes]
    if unknown := [name for name in nodes if name not in known]:
        raise BadInput(f"--drain: there is no node {unknown[0]}{did_you_mean(unknown[0], known)}")
    scheduler = load(snapshot, config)
    cluster, protections = scheduler.cluster, queries.trial_for_moves(scheduler, NOW).protections
    controllers = Controllers(snapshot)

    present = [pod for pod in snapshot.pods if pod.node_name in nodes]
    staying = {pod.key: why for pod in present if (why := _why_left_alone(pod))}
    evicted = [pod for pod in present if pod.key not in staying and not pod.terminating]
    lost = controllers.why_lost(evicted)
    replacements = []
    for pod in (each for each in evicted if each.key not in lost):
        template = controllers.template_of(pod)
        if template is not None and template.node_name == pod.node_name:
            staying[pod.key] = "its template names the node, so it comes back"
        else:
            larger = protections.replacement(cluster.placements[pod.uid].pod)
            replacements.append(_replacement(pod, larger, template))

    leaving = {pod.uid for pod in present if pod.key not in staying}
    after, replacements = with_new_ephemeral_volumes(unbound(snapshot, leaving), replacements)
    after = dataclasses.replace(
        after,
        nodes=[replace(n, cordoned=True) if n.name in nodes else n for n in after.nodes],
        # They are the newest pods, so those that already wait go first among equals.
        pods=[pod for pod in after.pods if pod.uid not in leaving] + replacements,
        waits=[*after.waits, *_in_order(replacements, controllers)],
    )
    sources = {p.key: p.node_name for p in evicted if p.key not in lost and p.key not in staying}
    return Drain(list(nodes), after, sources, lost, staying, evictions_of(cluster, evicted))


def _why_left_alone(pod: Pod) -> str | None:
    if MIRROR_POD in pod.annotations:
        return "it is a static pod"
    is_daemon = pod.controller is not None and pod.controller.kind == "DaemonSet"
    return "it belongs to a DaemonSet" if is_daemon else None


def _replacement(pod: Pod, larger: Pod, template: Pod | None) -> Pod:
    """Like the old pod, which has what admission adds, but with what its template now asks for.

    A move's replacement, `larger`, is also steered to lambdag, which no drain does.
    """
    rules = pod.constraints
    if template is not None:
        selector = {each.key: each for each in (*rules.selector, *template.constraints.selector)}
        affinity = template.constraints.affinity if rules.affinity is None else rules.affinity
        rules = replace(rules, selector=tuple(selector.values()), affinity=affinity)
    return replace(
        pod.as_new(),
        requests=larger.requests,
        extended_requests=larger.extended_requests,
        labels=larger.labels,
        constraints=rules,
        eviction=None,
    )


def _in_order(pods: Sequence[Pod], controllers: Controllers) -> Iterator[Wait]:
    """An OrderedReady StatefulSet makes each pod only once the one before it runs."""
    sets: dict[str, list[str]] = {}
    for pod in filter(controllers.makes_in_order, pods):
        sets.setdefault(pod.key.rpartition("-")[0], []).append(pod.key)
    for name, keys in sets.items():
        for earlier, later in itertools.pairwise(sorted(keys, key=natural_order)):
            yield Wait(f"StatefulSet {name}", (later,), (earlier,), spare=0)
