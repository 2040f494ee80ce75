"""The schema of the config file."""

import functools
from typing import Literal

import msgspec

from lambdag.config import profiles, scorers
from lambdag.config.device_settings import DeviceSettings
from lambdag.config.dimensions import Dimension
from lambdag.config.network_settings import GangSettings, TopologySettings
from lambdag.config.profiles import Profile
from lambdag.config.rebalance_settings import RebalanceSettings
from lambdag.model.api import wire
from lambdag.model.api.server import NEWEST_RELEASE
from lambdag.model.dra.devices import accelerator_name
from lambdag.model.errors import BadInput
from lambdag.model.node import POOL_KEY
from lambdag.model.values import selectors, settings
from lambdag.model.values.quantity import DEVICES
from lambdag.model.values.settings import Name, Settings

API_VERSION = "lambdag.io/v1"
KIND = "SchedulerConfig"
# How many waiting pods the planner sees at a time.
DEFAULT_BATCH = 256
DEFAULT_ACCELERATORS = (
    "nvidia.com/gpu*",
    "nvidia.com/mig-*",
    "amd.com/gpu",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
    "habana.ai/gaudi",
    "aws.amazon.com/neuron*",
    "google.com/tpu",
    *map(accelerator_name, ("gpu.*", "gaudi.intel.com", "neuron.aws.com", "tpu.google.com")),
)
# Its devices, one channel and one daemon on every node, only join a pod to an NVLink domain.
_COMPUTE_DOMAIN = accelerator_name("compute-domain.nvidia.com")


class Expression(Settings, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()


class NodeSelector(Settings, frozen=True):
    """Nodes that have all the labels and meet all the expressions."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()

    @property
    def term(self) -> selectors.NodeTerm:
        expressions = (
            selectors.Requirement(each.key, each.operator, each.values)
            for each in self.match_expressions
        )
        return selectors.NodeTerm((*selectors.from_labels(self.match_labels), *expressions))


class Config(Settings, frozen=True):
    """The settings of lambdag."""

    scheduler_name: str = "lambda-g"
    extra_scheduler_names: tuple[str, ...] = ()
    pool: Literal["shared", "exclusive"] = "shared"
    accelerators: tuple[str, ...] = DEFAULT_ACCELERATORS
    prefer: tuple[NodeSelector, ...] = ()
    dimensions: tuple[Dimension, ...] = ()
    devices: DeviceSettings = DeviceSettings()
    topology: TopologySettings = TopologySettings()
    gangs: GangSettings = GangSettings()
    rebalance: RebalanceSettings = RebalanceSettings()
    default_profile: str = "default"
    allowed_profiles: tuple[str, ...] = tuple(profiles.FOR_USE)
    profiles: dict[Name, Profile] = {}

    @property
    def strict_name(self) -> str:
        return f"{self.scheduler_name}-strict"

    @property
    def scheduler_names(self) -> tuple[str, ...]:
        """All that we answer to. The standby serves only the first."""
        return self.scheduler_name, self.strict_name, *self.extra_scheduler_names

    @property
    def pool_taint(self) -> wire.Taint:
        return wire.Taint(POOL_KEY, "NoSchedule", self.scheduler_name)

    @property
    def all_profiles(self) -> dict[str, Profile]:
        return profiles.BUILT_IN | self.profiles

    def profile_named(self, name: str, release: int = NEWEST_RELEASE) -> Profile:
        """The profile for a cluster of that release. One from the config is the same in all."""
        if name in profiles.BY_RELEASE and name not in self.profiles:
            return profiles.BY_RELEASE[name](release)
        if name not in (known := self.all_profiles):
            raise BadInput(f"unknown profile {name!r}; choose from: {', '.join(known)}")
        return known[name]

    def with_default_profile(self, name: str) -> "Config":
        self.profile_named(name)
        return msgspec.structs.replace(self, default_profile=name)

    def is_accelerator(self, resource: str) -> bool:
        return resource == DEVICES or _is_one_of(resource, self.accelerators)

    def names_resource(self, name: str, resource: str) -> bool:
        """For an entry in a scorer's list of resources."""
        if name == scorers.ACCELERATORS:
            return self.is_accelerator(resource)
        return settings.is_listed(resource, name)


@functools.lru_cache(maxsize=1024)
def _is_one_of(resource: str, names: tuple[str, ...]) -> bool:
    if resource == _COMPUTE_DOMAIN:  # Not even `dra:*` takes it for an accelerator.
        return resource in names
    return any(settings.is_listed(resource, name) for name in names)
