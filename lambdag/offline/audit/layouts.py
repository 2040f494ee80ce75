"""The cluster's pods in several layouts: as they are, after a plan, and repacked."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from lambdag.filters.static import StaticFilterResult
from lambdag.inputs.progress import Progress
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.errors import LambdagError
from lambdag.model.moves.plan import MovePlan
from lambdag.model.pods.pod import Pod
from lambdag.offline.audit.replay.repack import Repack
from lambdag.offline.audit.samples import SamplePod, commonest, nodes_in_use, sample_pod
from lambdag.offline.audit.today import Today
from lambdag.offline.rebalance.planning import Planned
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler


class Kind(NamedTuple):
    """Pods that are alike, and the sample that measures the room for more of them."""

    sample: SamplePod
    eligible: Mask  # The nodes that its selectors and tolerations allow.
    waiting: Set[str]  # The uids of those that fit nowhere as things are.


class Layout(NamedTuple):
    """How full each node is, with the pods placed in one way."""

    used: Mapping[str, Ints]  # By resource, and then by node.
    slots: Ints  # [kind, node]: how many more such pods fit.
    in_use: Mask
    unplaced: Set[str]  # Uids.


class Layouts(NamedTuple):
    """The layouts that an audit compares."""

    kinds: list[Kind]
    emptied: Layout  # With only the pods that could be nowhere else.
    unmoved: Layout  # Today's, with the waiting pods that fit as things are.
    planned: Layout  # After the plan for the goal `pending`.
    repacked: Layout

    @property
    def samples(self) -> list[SamplePod]:
        """One of each of the commonest kinds."""
        return [each.sample for each in self.kinds if not each.waiting]


def lay_out(today: Today, for_pods: Planned, now: float, progress: Progress) -> Layouts:
    scheduler, resources, waiting = today.scheduler, today.usage.resources, for_pods.loaded.waiting
    placed = {each.uid for clearing in for_pods.unmoved.clearings for each in clearing.placements}
    common = commonest(scheduler, today.snapshot.pods)
    # These count however rare their kind is.
    blocked = commonest(scheduler, (pod for uid, pod in waiting.items() if uid not in placed))
    kinds = [_kind(scheduler, alike, set()) for alike in common]
    kinds += [_kind(scheduler, alike, {pod.uid for pod in alike}) for alike in blocked]

    def after(plan: MovePlan) -> Layout:
        with queries.trial_for_moves(scheduler, now) as trial:
            if why := queries.try_plan(trial, plan, waiting):
                raise LambdagError(f"the plan fails its own check, which is a bug: {why}")
            placements = scheduler.cluster.placements
            trial.transaction.remove([p.pod for p in placements.values() if p.pod.terminating])
            samples = [each.sample for each in kinds]
            return _measure(scheduler, samples, resources, waiting.keys() - placements.keys())

    unmoved, planned = after(for_pods.unmoved), after(for_pods.whole)
    repack = Repack(today)
    samples = [sample_pod(repack.scheduler, alike[0], len(alike)) for alike in common + blocked]
    emptied = _measure(repack.scheduler, samples, resources, set())
    repack.run(progress)
    wanted = {pod.uid for pod in today.snapshot.pods if not pod.terminating and pod.node_name}
    unplaced = (wanted | waiting.keys()) - repack.scheduler.cluster.placements.keys()
    repacked = _measure(repack.scheduler, samples, resources, unplaced)
    return Layouts(kinds, emptied, unmoved, planned, repacked)


def _kind(scheduler: Scheduler, alike: list[Pod], waiting: Set[str]) -> Kind:
    results = queries.static_results(scheduler, alike[0].constraints)
    sample = sample_pod(scheduler, alike[0], len(alike))
    return Kind(sample, results == StaticFilterResult.ELIGIBLE, waiting)


def _measure(
    scheduler: Scheduler, samples: Sequence[SamplePod], resources: list[str], unplaced: Set[str]
) -> Layout:
    cluster, size = scheduler.cluster, len(scheduler.cluster.table)
    cluster.extended.refresh()
    cluster.cards.refresh()
    columns = cluster.tensors.request(tuple((name, 0) for name in resources)).columns
    used = dict(zip(resources, cluster.tensors.used[columns, :size], strict=True))
    slots = np.array([queries.slots(scheduler, each.pod) for each in samples], np.int64)
    return Layout(used, slots.reshape(len(samples), size), nodes_in_use(scheduler), unplaced)
