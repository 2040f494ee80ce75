"""What lambdag has deleted, and whether it should have, from its requests and its Events."""

import json
from collections import defaultdict
from typing import NamedTuple

from lambdag.sandbox.client import PODS
from tests.chaos.verdicts import GANG, job_of, node_of

# A fault can undo a nomination after its victims have gone, and the preemptor then evicts again.
_ROUNDS = 3


def victim_of(request):
    """The uid of the pod that a request deletes in earnest, if it does."""
    if request.command != "DELETE" or not request.path.startswith(f"{PODS}/"):
        return None
    options = json.loads(request.body)
    return None if options["dryRun"] else options["preconditions"]["uid"]


class GangEviction(NamedTuple):
    """The first member that was deleted, and all that were bound at the time."""

    job: str
    first: str
    members: frozenset


class Ledger:
    """Sees each request before it is sent on."""

    def __init__(self, list_pods):
        self._list_pods = list_pods
        self.of_member = {}  # By uid.
        self.stand_ins = 0

    def note(self, request):
        self.stand_ins += request.command == "POST" and request.path.endswith("/pods")
        if (uid := victim_of(request)) and uid not in self.of_member:
            self.note_deletion(uid)

    def note_deletion(self, uid):
        bound = {pod["metadata"]["uid"]: job_of(pod) for pod in self._staying()}
        if job := bound.get(uid):
            members = frozenset(each for each in bound if bound[each] == job)
            self.of_member |= dict.fromkeys(members, GangEviction(job, uid, members))

    def half_evicted(self):
        """Replacements do not count: they would hide that the first members are still there."""
        staying = {pod["metadata"]["uid"] for pod in self._staying()}
        return [
            each
            for each in set(self.of_member.copy().values())
            if each.first not in staying and each.members & staying
        ]

    def _staying(self):
        pods = self._list_pods(labelSelector=GANG)
        return [pod for pod in pods if node_of(pod) and "deletionTimestamp" not in pod["metadata"]]


def preemptions(events):
    """The names of each preemptor's victims."""
    victims = defaultdict(set)
    for event in events:
        if event["reason"] == "Preempted" and (preemptor := event.get("related")):
            victims[preemptor["name"], preemptor["uid"]].add(event["regarding"]["name"])
    return victims


def wrong_victims(events, jobs):
    """A pod's name starts with that of its job in `jobs`."""
    for (preemptor, _), victims in preemptions(events).items():
        own, falls = jobs[preemptor.partition("-")[0]], set()
        for victim in sorted(victims):
            job = victim.partition("-")[0]
            falls.add(job if jobs[job].is_gang else victim)
            if jobs[job].priority >= own.priority:
                yield f"{preemptor} evicted {victim}, whose priority is no lower"
        if len(falls) > _ROUNDS * own.cores + own.gpus:  # Each frees a core at least, or a GPU.
            yield f"{preemptor} evicted {len(falls)} pods or gangs for {own.cores} cores"
