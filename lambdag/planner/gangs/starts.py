"""Whether the API server's objects prove that a partly bound gang has never had its minimum.

A note that a gang did start could be lost to a kill, or never written by the standby. So a gang
counts as started unless it provably has lost no member: then it never had more bound than now.
"""

from collections.abc import Sequence

import numpy as np

from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.gangs import Gang
from lambdag.model.gangs import jobs
from lambdag.model.gangs.spec import START_KEY, STARTED, GangSpec
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs import replacements

# A pod made after a longer pause than this may be a replacement. Timestamps are whole seconds.
_PAUSE_SECONDS = 1
_JOB_PAUSE_SECONDS = 8  # A Job backs off for 10 s before it replaces a pod.


def is_marked(pods: Sequence[Pod]) -> bool:
    """Whether one of these members says that its gang has had its minimum."""
    return any(pod.annotations.get(START_KEY) == STARTED for pod in pods)


def never_started(objects: Objects, gang: Gang, spec: GangSpec, members: Sequence[Pod]) -> bool:
    """`members` are all that are waiting, assumed or bound."""
    bound = [pod for pod in members if pod.node_name]
    owners = replacements.by_owner(members)
    controllers = [replacements.controller_of(objects, owner) for owner in owners]
    for controller, own in zip(controllers, owners.values(), strict=True):
        has_ended_pods = isinstance(controller, jobs.Job) and controller.failed + controller.ended
        if controller is not None and (has_ended_pods or len(own) < (controller.wanted or 0)):
            return False
    if all(pod.reason for pod in bound):  # We began it, and its first Bindings list its members.
        digest = spec.digest(pod.uid for pod in members)
        return any(pod.annotations.get(START_KEY) == digest for pod in bound)

    # Another scheduler began it. Its members must be the first that their controllers made.
    if gang.succeeded_count or len(gang.placed_uids) > len(bound) + len(gang.assumed_uids):
        return False
    if any(each is None or each.may_have_shrunk for each in controllers):
        return False
    are_jobs = all(isinstance(each, jobs.Job) for each in controllers)
    return _made_in_one_go(members, _JOB_PAUSE_SECONDS if are_jobs else _PAUSE_SECONDS)


def _made_in_one_go(pods: Sequence[Pod], pause: int) -> bool:
    times = np.array(sorted({pod.created.removesuffix("Z") for pod in pods}), "datetime64[s]")
    return bool((np.diff(times) <= np.timedelta64(pause, "s")).all() and not np.isnat(times[0]))
