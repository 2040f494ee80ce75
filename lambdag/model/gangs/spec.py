"""What a gang is, and what it asks for, whichever project's objects declare it."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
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
_NUMBER = re.compile(r"[0-9]{1,9}")


class TopologyConstraint(Settings, frozen=True):
    """How close together a gang must be. The highest tier is a number or a tier's name."""

    mode: Literal["hard", "soft"]
    highest_tier: Annotated[int, msgspec.Meta(ge=0)] | str | None = None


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


class GangNotReady(Exception):
    """Why a gang cannot be tried. No new node would help, so autoscalers must not hear of it."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    @classmethod
    def invalid(cls, gang: GangId, cause: str) -> "GangNotReady":
        return cls(INVALID_GANG, f"Gang {gang} is invalid: {cause}.")

    @classmethod
    def waiting(cls, gang: GangId, what: str) -> "GangNotReady":
        return cls(WAITING_FOR_GANG, f"Gang {gang} is waiting for {what}.")


class Declared(NamedTuple):
    """What a gang's members say about it, where they say anything."""

    size: int | None
    topology: TopologyConstraint | None
    layout: Layout | None = None  # The last member's.
    owner_problem: str = ""

    @classmethod
    def by(cls, gang: GangId, members: Sequence[Membership]) -> "Declared":
        """Raises `GangNotReady` if one of them is invalid, or if they disagree."""
        if problem := next((each.problem for each in members if each.problem), None):
            raise GangNotReady.invalid(gang, problem)
        return cls(
            agreed(gang, (each.size for each in members), "its size"),
            agreed(gang, (each.topology for each in members), "its topology"),
            next((each.stage.layout for each in reversed(members) if each.stage), None),
            members[-1].owner_problem if members else "",
        )


class Member(Protocol):
    """What a spec reads of a pod."""

    @property
    def labels(self) -> Mapping[str, str]: ...

    @property
    def member(self) -> Membership | None: ...


M = TypeVar("M", bound=Member)


class SubGroupPolicy(msgspec.Struct, frozen=True):
    """A rule that cuts a gang into subgroups, one for each value of some labels."""

    name: str
    selector: selectors.Selector
    keys: tuple[str, ...]
    size: int
    minimum: int
    topology: TopologyConstraint | None
    parts: tuple["SubGroupPolicy", ...] = ()  # They cut each of its subgroups again.

    def captures(self, labels: Mapping[str, str]) -> bool:
        has_keys = bool(self.keys) and all(key in labels for key in self.keys)
        return has_keys and selectors.matches(self.selector, labels)


class SubGroup(NamedTuple):
    """The members that one policy puts together."""

    policy: SubGroupPolicy
    values: tuple[str, ...]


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

    def subgroups(self, pods: Iterable[M]) -> dict[SubGroup | None, list[M]]:
        found: defaultdict[SubGroup | None, list[M]] = defaultdict(list)
        for pod in pods:
            policy = next((each for each in self.policies if each.captures(pod.labels)), None)
            values = tuple(pod.labels[key] for key in policy.keys) if policy else ()
            found[SubGroup(policy, values) if policy else None].append(pod)
        return found

    def digest(self, uids: Iterable[str]) -> str:
        """A short text that changes if a member comes or goes, or if the minimum changes."""
        policies = [(each.name, each.size, each.minimum) for each in self.policies]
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
        groups = self.subgroups(pods) if self.policies else {}
        whole = Counter(
            key.policy for key, own in groups.items() if key and len(own) >= key.policy.size
        )
        for each in self.policies:
            if whole[each] < each.minimum:
                wanted = f"{each.minimum} subgroups {each.name[:80]!r} of {each.size}"
                return f"its members: it needs {wanted}"
        return None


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
