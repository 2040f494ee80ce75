"""Seeded clusters for preemption, and a slow judge that shares no code with the planner."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass

from lambdag.model.node import HOSTNAME
from lambdag.sandbox import manifests
from tests.helpers import GPU
from tests.networks import LEAF, in_volcano_group, leaf_nodes, volcano_group
from tests.objects import budget, pod_term, required
from tests.unit.gang_harness import Gangs

URGENT = 100
# What a preemptor asks for besides room.
RULES = None, "one per node", "one per leaf", "avoids x", "pairs within a leaf", "uneven"


@dataclass(frozen=True)
class Running:
    name: str
    node: str
    gpus: int
    priority: int
    job: str  # Empty for a lone pod.
    role: str
    app: str  # What a budget selects.


class Case:
    """Nodes of 8 GPUs in two leaves, nearly full, and one preemptor: a lone pod or a gang."""

    def __init__(self, seed, nodes, most_members, sizes=(2, 4, 4, 8, 8), rule=None):
        chance = random.Random(seed)
        self.nodes = leaf_nodes("a", nodes // 2) + leaf_nodes("b", nodes - nodes // 2)
        self.leaf_of = {n["metadata"]["name"]: n["metadata"]["labels"][LEAF] for n in self.nodes}
        self.budgets = {app: chance.randrange(3) for app in "xy" if chance.random() < 0.4}
        jobs = {f"j{n}": chance.choice([0, 0, 0, 1, URGENT]) for n in range(nodes // 2 + 1)}
        self.running = []
        for node in self.leaf_of:
            free = 8
            while (gpus := chance.choice(sizes)) <= free or free == 8:
                job = chance.choice([*jobs, *[""] * (len(jobs) // 2)])
                priority = jobs.get(job, chance.choice([0, 0, 0, 1, URGENT]))
                role, app = chance.choice("vw"), chance.choice("xyzz")
                name = f"p{len(self.running)}"
                self.running.append(Running(name, node, gpus, priority, job, role, app))
                free -= gpus
        self.minimums = {}
        for job in jobs:
            roles = Counter(pod.role for pod in self.running if pod.job == job)
            least = max(roles.total() - chance.choice([0, 0, 1, 2]), 1)
            by_role = {"v": min(roles["v"], least)} if chance.random() < 0.3 and roles["v"] else {}
            self.minimums[job] = least, by_role
        self.is_gang = chance.random() < 0.7
        count = chance.randint(1, most_members) if self.is_gang else 1
        self.wanted = [chance.choice([4, 8, 8])] * count
        self.wanted += [2] * (self.is_gang and chance.random() < 0.3)
        self.in_one_leaf = self.is_gang and chance.random() < 0.4 and rule != "one per leaf"
        self.rule = rule
        if rule == "uneven":
            self.wanted = [chance.randint(1, 6) for _ in self.wanted]
        elif rule == "pairs within a leaf":
            self.is_gang, self.wanted = True, [chance.choice([4, 8])] * 4

    def harness(self):
        pods = []
        for each in self.running:
            metadata = {"labels": {"app": each.app}}
            if each.job:
                metadata = in_volcano_group(each.job, each.role, app=each.app)
            spec = {"nodeName": each.node, "priority": each.priority}
            pods.append(manifests.pod(each.name, {GPU: each.gpus}, metadata, **spec))
        groups = [
            volcano_group(job, least, minTaskMember=by_role)
            for job, (least, by_role) in self.minimums.items()
        ]
        budgets = [budget(app, {"app": app}, allowed=n) for app, n in self.budgets.items()]
        return Gangs(*self.nodes, *groups, *budgets, *pods)

    def preemptor(self):
        term = {
            "one per node": pod_term({"app": "urgent"}, HOSTNAME),
            "one per leaf": pod_term({"app": "urgent"}, LEAF),
            "avoids x": pod_term({"app": "x"}, HOSTNAME),
        }.get(self.rule)
        spec = {"priority": URGENT, "affinity": required("podAntiAffinity", term) if term else {}}
        pods = []
        for at, gpus in enumerate(self.wanted):
            metadata = in_volcano_group("urgent", app="urgent", pair=str(at // 2))
            metadata = metadata if self.is_gang else {"labels": {"app": "urgent"}}
            pods.append(manifests.pod(f"urgent-{at}", {GPU: gpus}, metadata, **spec))
        one_leaf = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
        group = volcano_group("urgent", len(pods), **(one_leaf if self.in_one_leaf else {}))
        if self.rule == "pairs within a leaf":
            policy = {"name": "pair", "matchLabelKeys": ["pair"], "subGroupSize": 2}
            group["spec"]["subGroupPolicy"] = [policy | one_leaf]
        return [group, *pods]

    def fits_without(self, victims):
        free = dict.fromkeys(self.leaf_of, 8)
        for pod in self.running:
            if pod not in victims:
                free[pod.node] -= 8 if self.rule == "avoids x" and pod.app == "x" else pod.gpus
        for leaves in ("a", "b") if self.in_one_leaf else ("ab",):
            room = {node: gpus for node, gpus in free.items() if self.leaf_of[node] in leaves}
            if self._can_place(room, []) if self.rule else self._first_fit(room):
                return True
        return False

    def _first_fit(self, room):
        """Each size divides the one before, so this is exact."""
        for gpus in self.wanted:
            if (node := next((node for node in room if room[node] >= gpus), None)) is None:
                return False
            room[node] -= gpus
        return True

    def _can_place(self, room, chosen):
        if len(chosen) == len(self.wanted):
            return True
        gpus, leaves = self.wanted[len(chosen)], [self.leaf_of[each] for each in chosen]
        for node, leaf in self.leaf_of.items():
            is_ruled_out = {
                "one per node": node in chosen,
                "one per leaf": leaf in leaves,
                "pairs within a leaf": len(chosen) % 2 and leaf != leaves[-1],
            }.get(self.rule)
            left = room.get(node, 0) - gpus
            if (
                left >= 0
                and not is_ruled_out
                and self._can_place(room | {node: left}, [*chosen, node])
            ):
                return True
        return False

    def broken_by(self, victims):
        """The gangs that fall whole. None if one is left running below its minimum."""
        broken = set()
        for job in {pod.job for pod in victims} - {""}:
            left = Counter(p.role for p in self.running if p.job == job and p not in victims)
            least, by_role = self.minimums[job]
            if not left:
                broken.add(job)
            elif left.total() < least or any(left[role] < n for role, n in by_role.items()):
                return None
        return broken

    def harms(self, victims):
        """The harm by the number of victims, and the harm in which spare members come last."""
        broken, apps = self.broken_by(victims), Counter(pod.app for pod in victims)
        violations = sum(max(apps[app] - allowed, 0) for app, allowed in self.budgets.items())
        top = max((pod.priority for pod in victims), default=-1)
        stopped = [pod for pod in victims if not pod.job or pod.job in broken]
        all_, stops = ((len(each), sum(p.priority for p in each)) for each in (victims, stopped))
        return (violations, top, all_, stops, len(broken)), (
            violations,
            top,
            stops,
            all_,
            len(broken),
        )

    def least_harms(self):
        """By brute force: which of the two harms decides, and its least value, if any."""
        lower = [pod for pod in self.running if pod.priority < URGENT]
        subsets = (set(s) for n in range(len(lower) + 1) for s in itertools.combinations(lower, n))
        harms = [
            self.harms(each)
            for each in subsets
            if self.broken_by(each) is not None and self.fits_without(each)
        ]
        if not harms:
            return None
        which = int(min(harms)[0][-1] > 0)
        return which, min(each[which] for each in harms)

    def can_be_put_back(self, victims):
        """A victim, or a whole gang of them, without which the preemptor would still fit."""
        gangs = [{pod for pod in victims if pod.job == job} for job in self.minimums]
        for back in filter(None, [{pod} for pod in victims] + gangs):
            if self.broken_by(victims - back) is not None and self.fits_without(victims - back):
                return back
        return None

    def evicted(self):
        harness = self.harness()
        harness.settle(*self.preemptor())
        names = set(harness.victims())
        return {pod for pod in self.running if pod.name in names}
