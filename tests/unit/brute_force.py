"""Small random gangs, and whether each can be placed, by trying everything.

It shares no code with the planner: a case is plain data, which `manifests` writes out.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from lambdag.sandbox import manifests
from tests import objects
from tests.helpers import GPU
from tests.networks import LEAF, SPINE, in_volcano_group, volcano_group
from tests.objects import HOSTNAME, ZONE

LIMITS = {1: LEAF, 2: SPINE, ZONE: ZONE}  # Two tiers, and a label that cuts across them.
TAINT = {"key": "special", "effect": "NoSchedule"}


@dataclass(eq=False)
class Host:
    name: str
    size: tuple[int, int]  # CPUs and GPUs.
    labels: dict
    is_tainted: bool = False


@dataclass(eq=False)
class Member:
    name: str
    role: str
    size: tuple[int, int]
    selector: dict = field(default_factory=dict)
    tolerates: bool = False
    port: int = 0
    avoids: tuple = ()  # A topology key, and a role or "any".
    joins: tuple = ()
    policy: str = ""
    subgroup: str = ""
    host: Host | None = None  # If it is bound.

    def is_a(self, role):
        return role in (self.role, "any")


@dataclass
class Policy:
    size: int
    minimum: int
    tier: int | str | None


@dataclass
class Case:
    hosts: list[Host]
    members: list[Member]
    minimum: int
    tier: int | str | None = None
    roles: dict = field(default_factory=dict)
    policies: dict = field(default_factory=dict)

    @property
    def bound(self):
        return {each: each.host for each in self.members if each.host}

    def can_be_placed(self):
        waiting = [each for each in self.members if not each.host]

        def search(at, where):
            if len(where) + len(waiting) - at < self.minimum:
                return False
            if at == len(waiting):
                return self.is_right(where)
            member = waiting[at]
            return any(
                _takes(host, member, where) and search(at + 1, where | {member: host})
                for host in self.hosts
            ) or search(at + 1, where)

        return search(0, self.bound)

    def is_right(self, where):
        """Whether these hosts, by member, start the gang and break no rule."""
        new = [each for each in where if not each.host]
        if not new or len(where) < self.minimum or not self.has_its_groups(where, new):
            return False
        others = {each: {o: host for o, host in where.items() if o is not each} for each in new}
        return (
            all(_takes(where[each], each, others[each]) for each in new)
            and all(_has_partner(where[each], each, others[each]) for each in new)
            and _can_arrive(frozenset(new), where, set())
        )

    def has_its_groups(self, where, new):
        by_role, whole = Counter(each.role for each in where), Counter()
        for name, subgroup in {(each.policy, each.subgroup) for each in where if each.policy}:
            own = [each for each in where if (each.policy, each.subgroup) == (name, subgroup)]
            policy = self.policies[name]
            whole[name] += len(own) >= policy.size
            is_valid = len(own) >= policy.size and _are_close(map(where.get, own), policy.tier)
            if not is_valid and any(each in new for each in own):
                return False
        return (
            _are_close(where.values(), self.tier)
            and all(by_role[role] >= count for role, count in self.roles.items())
            and all(whole[name] >= policy.minimum for name, policy in self.policies.items())
        )

    def manifests(self, **pod_spec):
        spec = _topology(self.tier) | {"minTaskMember": self.roles}
        spec["subGroupPolicy"] = [
            {"name": name, "matchLabelKeys": [name], "subGroupSize": each.size}
            | {"minSubGroups": each.minimum}
            | _topology(each.tier)
            for name, each in self.policies.items()
        ]
        return [
            *map(_node, self.hosts),
            volcano_group("g", self.minimum, **spec),
            *(_pod(each, in_volcano_group("g", each.role), pod_spec) for each in self.members),
        ]


@dataclass
class Branch:
    """A subgroup in a tree. It needs `minimum` of its branches, or else of its members."""

    name: str
    minimum: int
    tier: int | str | None
    branches: list["Branch"] = field(default_factory=list)

    def walk(self):
        return [self, *(each for branch in self.branches for each in branch.walk())]

    def among(self, members):
        return [each for each in members if each.subgroup in (b.name for b in self.walk())]

    def is_whole(self, members):
        has = sum(each.is_whole(members) for each in self.branches)
        return (has if self.branches else len(self.among(members))) >= self.minimum

    def needs(self):
        level = {"topologyConstraint": {"requiredTopologyLevel": LIMITS.get(self.tier, "")}}
        return level | {"minSubGroup" if self.branches else "minMember": self.minimum}


@dataclass
class NestedCase(Case):
    """A gang in a KAI PodGroup."""

    root: Branch | None = None

    def has_its_groups(self, where, new):
        return all(
            each.is_whole(where) and _are_close(map(where.get, each.among(where)), each.tier)
            for each in self.root.walk()
            if each.among(new)
        )

    def manifests(self, **pod_spec):
        subgroups = [
            {"name": each.name, "parent": parent.name or None, **each.needs()}
            for parent in self.root.walk()
            for each in parent.branches
        ]
        spec = self.root.needs() | {"subGroups": subgroups}
        group = objects.manifest(
            "scheduling.run.ai/v2alpha2", "PodGroup", "g", "default", spec=spec
        )
        joining = {"annotations": {"pod-group-name": "g"}}
        return [*map(_node, self.hosts), group, *(_pod(m, joining, pod_spec) for m in self.members)]


def _near(key, host, other):
    return key in host.labels and host.labels[key] == other.labels.get(key)


def _are_close(hosts, tier):
    values = {host.labels.get(LIMITS[tier]) for host in hosts} if tier else {"anywhere"}
    return len(values) == 1 and None not in values


def _takes(host, member, where):
    there = [member, *(each for each in where if where[each] is host)]
    return (
        all(sum(each.size[at] for each in there) <= host.size[at] for at in range(2))
        and member.selector.items() <= host.labels.items()
        and (member.tolerates or not host.is_tainted)
        and not (member.port and any(each.port == member.port for each in there[1:]))
        and not any(
            one.avoids and two.is_a(one.avoids[1]) and _near(one.avoids[0], host, where[other])
            for other in where
            for one, two in [(member, other), (other, member)]
        )
    )


def _has_partner(host, member, where):
    if not member.joins:
        return True
    key, role = member.joins
    partners = [where[each] for each in where if each.is_a(role) and key in where[each].labels]
    is_first = member.is_a(role) and not partners and key in host.labels
    return is_first or any(_near(key, host, each) for each in partners)


def _can_arrive(left, where, seen):
    """Whether there is an order in which each member finds its partner."""
    if not any(each.joins for each in left):
        return True
    if left in seen:
        return False
    seen.add(left)
    there = {each: host for each, host in where.items() if each not in left}
    return any(
        _has_partner(where[each], each, there) and _can_arrive(left - {each}, where, seen)
        for each in left
    )


def _topology(tier):
    key = "highestTierName" if tier == ZONE else "highestTierAllowed"
    return {"networkTopology": {"mode": "hard", key: tier}} if tier else {}


def _amounts(size):
    return {name: amount for name, amount in zip(["cpu", GPU], size, strict=True) if amount}


def _node(host):
    node = manifests.node(host.name, _amounts(host.size), host.labels)
    return node | ({"spec": {"taints": [TAINT]}} if host.is_tainted else {})


def _pod(member, metadata, spec):
    labels = {"any": "yes", member.role: "yes"}
    labels |= {member.policy: member.subgroup} if member.policy else {}
    spec = spec | {"nodeSelector": member.selector, "tolerations": [TAINT] * member.tolerates}
    spec |= {"nodeName": member.host.name} if member.host else {}
    spec["affinity"] = {}
    for kind, term in [("podAntiAffinity", member.avoids), ("podAffinity", member.joins)]:
        if term:
            spec["affinity"] |= objects.required(kind, objects.pod_term({term[1]: "yes"}, term[0]))
    metadata = metadata | {"labels": labels}
    pod = manifests.pod(member.name, _amounts(member.size), metadata, **spec)
    if member.port:
        pod["spec"]["containers"][0]["ports"] = [{"hostPort": member.port}]
    return pod


def random_case(chance):
    """Most are tight: the nodes are cut to the size of some arrangement, which rules may forbid."""
    roles = [f"r{at}" for at in range(chance.randint(1, 4))]
    has_rules, keys = chance.random() < 0.6, [HOSTNAME, HOSTNAME, ZONE, LEAF]

    def sometimes(share, value, otherwise=()):
        return value if chance.random() < share else otherwise

    def term():
        return sometimes(0.25 * has_rules, (chance.choice(keys), chance.choice([*roles, "any"])))

    templates = {
        role: {
            "size": (chance.randint(1, 4), chance.choice([0, 0, 1, 2, 3])),
            "selector": sometimes(0.15, {ZONE: chance.choice("ab")}, {}),
            "tolerates": chance.random() < 0.6,
            "port": sometimes(0.15 * has_rules, 80, 0),
            "avoids": term(),
            "joins": term(),
        }
        for role in roles
    }
    members = [
        Member(f"m{at}", role, **templates[role])
        for at, role in enumerate(chance.choices(roles, k=chance.randint(3, 7)))
    ]
    case = Case(_random_hosts(chance, members), members, len(members))
    if chance.random() < 0.25:
        return NestedCase(case.hosts, members, 1, root=_random_branch(chance, "", members))
    case.tier = sometimes(0.25, chance.choice([1, 2, 2, ZONE]), None)
    if chance.random() < 0.45:
        _add_subgroups(chance, case)
    if chance.random() < 0.4:
        case.minimum -= chance.randint(1, 2)
        counts = Counter(each.role for each in members)
        wanted = {role: chance.randint(0, count) for role, count in counts.items()}
        case.roles = wanted if sum(wanted.values()) <= case.minimum else {}
    for member in members[: sometimes(0.25, min(chance.randint(1, 2), case.minimum - 1), 0)]:
        hosts = [host for host in case.hosts if _takes(host, member, case.bound)]
        member.host = chance.choice(hosts) if hosts else None
    return case


def _random_hosts(chance, members):
    sizes = [
        [chance.choice([0, 0, 1]), chance.choice([0, 0, 1])] for _ in range(chance.randint(2, 5))
    ]
    for member in members:
        size = chance.choice(sizes)
        size[:] = size[0] + member.size[0], size[1] + member.size[1]
    if chance.random() < 0.35:  # Equal nodes, which the search takes to be interchangeable.
        sizes = [sorted(sizes)[-chance.randint(1, 2)]] * len(sizes)
    hosts = []
    for at, size in enumerate(sizes):
        leaf = chance.choice("ppqqr")
        labels = {HOSTNAME: f"n{at}", LEAF: leaf, SPINE: "t" if leaf == "r" else "s"}
        labels |= {ZONE: chance.choice("ab")} if chance.random() < 0.9 else {}
        hosts.append(Host(f"n{at}", tuple(size), labels, chance.random() < 0.1))
    return hosts


def _random_branch(chance, name, members):
    tier = chance.choice([1, 2, ZONE, None, None] if name else [2, None, None])
    if len(members) < 2 or len(name) > 1 or (name and chance.random() < 0.4):
        for member in members:
            member.policy, member.subgroup = "kai.scheduler/subgroup-name", name
        return Branch(name, max(len(members) - (chance.random() < 0.2), 1), tier)
    count = min(chance.randint(2, 3), len(members))
    branches = [_random_branch(chance, name + "xyz"[at], members[at::count]) for at in range(count)]
    return Branch(name, count - (chance.random() < 0.4), tier, branches)


def _add_subgroups(chance, case):
    left = sorted(case.members, key=lambda each: each.role if chance.random() < 0.5 else "")
    for name in ["shard", "stage"][: chance.randint(1, 2)]:
        size, count = chance.randint(1, 3), 0
        for subgroup in itertools.islice("xyz", chance.randint(1, 3)):
            taken = size + (chance.random() < 0.2)
            for member in left[:taken] if len(left) >= taken else ():
                member.policy, member.subgroup = name, subgroup
            count, left = (count + 1, left[taken:]) if len(left) >= taken else (count, left)
        case.policies[name] = Policy(
            size, chance.randint(0, count), chance.choice([1, 1, 2, ZONE, None])
        )
