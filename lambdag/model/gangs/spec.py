"""What a gang is, and what it asks for, whichever project's objects declare it."""

import functools
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, NamedTuple, Protocol, TypeVar

import msgspec

from lambdag.model.errors import BadInput
from lambdag.model.gangs.layout import Layout, PodSet, Stage
from lambdag.model.values import selectors
from lambdag.model.values.settings import Settings

T = TypeVar("T")

GANG_KEY = "lambdag.io/gang"
SIZE_KEY = "lambdag.io/gang-size"
MODE_KEY = "lambdag.io/topology-mode"
TIER_KEY = "lambdag.io/highest-tier"
# We write it on bound members: `GangSpec.digest` with the gang's first Bindings, or `STARTED`.
START_KEY = "lambdag.io/gang-start"
STARTED = "started"
MAX_SIZE = 1_000_000
# The reasons in a member's PodScheduled condition. Autoscalers add no node for them.
WAITING_FOR_GANG = "WaitingForGang"
INVALID_GANG = "InvalidGang"
SCHEDULER_ERROR = "SchedulerError"
# Whether each member may be evicted alone, or only all together. By default, those it can spare.
Disruption = Literal["", "single", "all"]
_NUMBER = re.compile(r"[0-9]{1,9}")


class TopologyConstraint(Settings, frozen=True):
    """How close together a gang must be. The highest tier is a number or a tier's name."""

    mode: Literal["hard", "soft"]
    highest_tier: Annotated[int, msgspec.Meta(ge=0)] | str | None = None


class WithPreference(TopologyConstraint, frozen=True):
    """A hard constraint, and a narrower node label to have one value of if there is room."""

    preferred: str = ""


class LabelKey(str):
    """A name that is known to be a node label's key, even while no node has that label."""


class ExactLabel(LabelKey):
    """A key that stands for one value of that label, even if a tier has the same name."""


def by_labels(required: str | None, preferred: str | None) -> TopologyConstraint | None:
    """The constraint that another project states as node label keys."""
    if required:
        if preferred and preferred != required:
            return WithPreference("hard", LabelKey(required), preferred)
        return TopologyConstraint("hard", LabelKey(required))
    return TopologyConstraint("soft", preferred) if preferred else None


class GangId(NamedTuple):
    """What sets one gang apart from all others, and from earlier runs of the same job."""

    source: str  # The name of a `GangSource`.
    namespace: str
    name: str
    owner: str = ""  # The name of its Job, or the kind and name of another owner.
    owner_uid: str = ""
    run: str = ""  # What else tells it from the owner's other gangs, earlier ones too.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def defined_by(self) -> str:
        """The key of the PodGroup or Job."""
        return f"{self.namespace}/{self.owner or self.name}"


class Closeness(NamedTuple):
    """What an annotation of Kueue's or KAI's asks of a member, and of those with the same."""

    annotation: str
    topology: TopologyConstraint
    among: str = ""  # Names those members. Until the pod is in a gang, "" is its own template.
    size: int | None = None  # If set, it holds for each slice of that many. 0 if none is stated.
    number: int | None = None  # Of the pod's slice, if the pod has an index.
    is_decided: bool = False  # By the pod's nodeSelector, or by the one that Kueue will add.
    problem: str = ""

    @property
    def is_required(self) -> bool:
        return self.topology.mode == "hard" and not self.is_decided


class Membership(msgspec.Struct, frozen=True, gc=False):
    """A pod's place in a gang, and what the pod says about that gang."""

    gang: GangId
    size: int | None = None
    topology: TopologyConstraint | None = None
    role: str = ""
    rank: tuple[int, ...] = ()
    problem: str | None = None
    stage: Stage | None = None  # Set if we know how its controller makes its pods.
    owner_problem: str = ""  # Why we do not, in words that follow the owner's name.
    closeness: tuple[Closeness, ...] = ()
    disruption: Disruption = ""
    conflict: str = ""  # What the pods of its native group must share, and do not.


class GangNotReady(Exception):
    """Why a gang cannot be tried. No new node would help, so autoscalers must not hear of it."""

    def __init__(self, reason: str, message: str, cause: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.cause = cause  # What is invalid, or what it waits for.

    @classmethod
    def invalid(cls, gang: GangId, cause: str) -> "GangNotReady":
        return cls(INVALID_GANG, f"Gang {gang} is invalid: {cause}.", cause)

    @classmethod
    def waiting(cls, gang: GangId, what: str) -> "GangNotReady":
        return cls(WAITING_FOR_GANG, f"Gang {gang} is waiting for {what}.", what)

    def adding(self, sentence: str) -> "GangNotReady":
        return GangNotReady(self.reason, f"{self} {sentence}", self.cause)


class Declared(NamedTuple):
    """What a gang's members say about it, where they say anything."""

    size: int | None
    topology: TopologyConstraint | None
    layout: Layout | None = None  # The last member's.
    owner_problem: str = ""
    required: str = ""  # An annotation for whose sake they are a gang.
    disruption: Disruption = ""

    @classmethod
    def by(cls, gang: GangId, members: Sequence[Membership]) -> "Declared":
        """Raises `GangNotReady` if one of them is invalid, or if they disagree."""
        if problem := next((each.problem for each in members if each.problem), None):
            raise GangNotReady.invalid(gang, problem)
        if conflict := next((each.conflict for each in members if each.conflict), None):
            message = f"The {gang.source} {gang} cannot be scheduled: {conflict}."
            raise GangNotReady(SCHEDULER_ERROR, message, conflict)
        return cls(
            agreed(gang, (each.size for each in members), "its size"),
            agreed(gang, (each.topology for each in members), "its topology"),
            next((each.stage.layout for each in reversed(members) if each.stage), None),
            members[-1].owner_problem if members else "",
            next((c.annotation for each in members for c in each.closeness if c.is_required), ""),
            next((each.disruption for each in members if each.disruption), ""),
        )


class Member(Protocol):
    """What a spec reads of a pod."""

    @property
    def labels(self) -> Mapping[str, str]: ...

    @property
    def member(self) -> Membership | None: ...


M = TypeVar("M", bound=Member)


class SubGroupPolicy(msgspec.Struct, frozen=True, cache_hash=True):
    """A rule that cuts the pods that it selects into subgroups, by the values of some labels."""

    name: str
    selector: selectors.Selector
    keys: tuple[str, ...]  # With none, it makes one subgroup.
    size: int  # The pods that each subgroup needs.
    minimum: int  # How many of its subgroups must be complete.
    topology: TopologyConstraint | None
    parts: tuple["SubGroupPolicy", ...] = ()  # They cut each of its subgroups again.
    min_parts: int = 0  # How many of those parts must be complete. One of size 0 does not count.

    def captures(self, labels: Mapping[str, str]) -> bool:
        return all(key in labels for key in self.keys) and selectors.matches(self.selector, labels)

    def walk(self) -> Iterator["SubGroupPolicy"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def relaxed(self) -> "SubGroupPolicy":
        """With its topology, but with no need for any number of pods, at any depth."""
        parts = tuple(each.relaxed() for each in self.parts)
        return msgspec.structs.replace(self, size=1, minimum=0, parts=parts, min_parts=0)


class SubGroup(NamedTuple):
    """The members that one policy puts together."""

    policy: SubGroupPolicy
    values: tuple[str, ...]
    parent: "SubGroup | None" = None


class Census:
    """How many pods each subgroup has, and so which are complete. None stands for the gang."""

    def __init__(self, spec: "GangSpec", pods: Iterable[Member]) -> None:
        self._spec = spec
        self.pods = Counter[SubGroup]()
        for path, count in Counter(map(spec.path, pods)).items():
            self.pods.update(dict.fromkeys(path, count))
        self.complete: set[SubGroup] = set()
        self.by_policy = Counter[tuple[SubGroup | None, SubGroupPolicy]]()  # The complete parts.
        self.parts = Counter[SubGroup | None]()  # Those that count towards `min_parts`.
        for key in reversed(self.pods):  # Each part comes before its parent.
            if self.pods[key] >= key.policy.size and not self.lacking_parts(key):
                self.complete.add(key)
                self.by_policy[key.parent, key.policy] += 1
                self.parts[key.parent] += key.policy.size > 0

    def lacking_parts(self, key: SubGroup | None) -> str | None:
        """The parts that it needs, if it has too few of them."""
        policies, min_parts = self._spec.parts_of(key)
        for each in policies:
            if self.by_policy[key, each] < each.minimum:
                if each.keys:
                    return f"{each.minimum} subgroups {each.name[:80]!r} of {each.size}"
                return f"the subgroup {each.name[:80]!r}, of {each.size}"
        return f"{min_parts} complete subgroups" if self.parts[key] < min_parts else None

    def first_incomplete(self, pod: Member) -> SubGroup | None:
        """The widest of the pod's subgroups that is not complete."""
        return next((key for key in self._spec.path(pod) if key not in self.complete), None)


@dataclass(frozen=True)
class GangSpec:
    """The members that a gang needs before any is bound, and how close they must be."""

    minimum: int
    topology: TopologyConstraint | None = None
    roles: dict[str, int] = field(default_factory=dict)
    policies: tuple[SubGroupPolicy, ...] = ()
    timeout: float | None = None
    # The pods that it also needs, and that are made only once its members are bound or Ready.
    followers: tuple[PodSet, ...] = ()
    # Roles such as a launcher. With no accelerator, their pods need not be in the gang's domain.
    coordinators: frozenset[str] = frozenset()
    survivors: frozenset[str] | None = None  # As in `Layout`. By default it needs its minimum.
    min_parts: int = 0  # As in `SubGroupPolicy`.
    disruption: Disruption = ""
    confines_all: bool = False  # Its topology holds for its job's coordinators too.

    def path(self, pod: Member) -> tuple[SubGroup, ...]:
        """The subgroups that a pod is in, the widest first."""
        if not self.policies:
            return ()
        keys, known = self._paths
        if (path := known.get(stated := tuple(map(pod.labels.get, keys)))) is None:
            path, policies, labels = (), self.policies, pod.labels
            while policy := next((each for each in policies if each.captures(labels)), None):
                values = tuple(labels[key] for key in policy.keys)
                path += (SubGroup(policy, values, path[-1] if path else None),)
                policies = policy.parts
            known[stated] = path
        return path

    @functools.cached_property
    def _paths(self) -> tuple[set[str], dict[tuple[str | None, ...], tuple[SubGroup, ...]]]:
        """The labels that policies read, and the paths that have been found, by their values."""
        policies = [each for top in self.policies for each in top.walk()]
        keys = {key for each in policies for key in (*each.keys, *(r.key for r in each.selector))}
        return keys, {}

    def parts_of(self, key: SubGroup | None) -> tuple[tuple[SubGroupPolicy, ...], int]:
        """The policies and the `min_parts` of a subgroup, or for None, of the gang."""
        return (key.policy.parts, key.policy.min_parts) if key else (self.policies, self.min_parts)

    def counts(self, key: SubGroup) -> bool:
        """Whether it matters how many pods a subgroup has, and not just where they are."""
        policy = key.policy
        needs_parts = policy.min_parts or any(each.minimum for each in policy.parts)
        return bool(
            policy.size > 1 or policy.minimum or needs_parts or self.parts_of(key.parent)[1]
        )

    def subgroups(self, pods: Iterable[M]) -> dict[SubGroup, list[M]]:
        """The pods of each subgroup at any depth. Each comes before its parts."""
        found: defaultdict[SubGroup, list[M]] = defaultdict(list)
        for pod in pods if self.policies else ():
            for key in self.path(pod):
                found[key].append(pod)
        return dict(found)

    def once_running(self, members: Iterable[Member]) -> "GangSpec":
        """What it must keep of these members to go on, which can be less than it takes to start."""
        if self.disruption:
            return GangSpec(MAX_SIZE if self.disruption == "all" else 0, disruption=self.disruption)
        if self.survivors is None:
            return self
        roles = self.survivors.intersection(pod.member.role for pod in members if pod.member)
        return replace(self, minimum=len(roles), roles=dict.fromkeys(sorted(roles), 1))

    def digest(self, uids: Iterable[str]) -> str:
        """A short text that changes if a member comes or goes, or if the minimum changes."""
        policies = [
            (each.name, each.size, each.minimum) for top in self.policies for each in top.walk()
        ]
        stated = self.minimum, sorted(self.roles.items()), policies, sorted(uids)
        return hashlib.blake2b(msgspec.json.encode(stated), digest_size=8).hexdigest()

    def lack(self, pods: Sequence[Member]) -> str | None:
        """What these members are short of, in words that stay true as more of them come."""
        if len(pods) < self.minimum:
            return f"its members: it needs {self.minimum}"
        by_role = Counter(pod.member.role for pod in pods if pod.member) if self.roles else {}
        for role, count in self.roles.items():
            if by_role.get(role, 0) < count:
                return f"its members: it needs {count} with the role {role[:80]!r}"
        needs_parts = self.min_parts or any(each.minimum for each in self.policies)
        wanted = needs_parts and Census(self, pods).lacking_parts(None)
        return f"its members: it needs {wanted}" if wanted else None


def agreed(gang: GangId, values: Iterable[T | None], subject: str) -> T | None:
    """The one value that is stated, if any."""
    stated = {each for each in values if each is not None}
    if len(stated) > 1:
        raise GangNotReady.invalid(gang, f"its members disagree about {subject}")
    return stated.pop() if stated else None


def topology_of(annotations: Mapping[str, str]) -> TopologyConstraint | None:
    """The constraint that annotations state. A tier alone is hard, as in Volcano."""
    mode, tier = annotations.get(MODE_KEY), annotations.get(TIER_KEY)
    if mode is None and tier is None:
        return None
    if mode not in (None, "hard", "soft"):
        raise BadInput(f"the annotation {MODE_KEY} must be hard or soft, not {mode[:40]!r}")
    number = None if tier is None else whole_number(tier)
    return TopologyConstraint(
        "soft" if mode == "soft" else "hard", tier if number is None else number
    )


def whole_number(text: str) -> int | None:
    return int(text) if _NUMBER.fullmatch(text.strip()) else None


def checked_count(field: str, number: int, *, least: int = 0, most: int = MAX_SIZE) -> int:
    if not least <= number <= most:
        raise BadInput(f"{field} must be from {least} to {most}, not {number}")
    return number
