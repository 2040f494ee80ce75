"""The schema of the config file."""

import functools
import re
from typing import Any, Literal

import msgspec

from lambdag.model import wire
from lambdag.model.errors import BadInput

API_VERSION = "lambdag.io/v1"
KIND = "SchedulerConfig"
# The key of both the node label and the node taint that make a pool.
POOL_KEY = "lambdag.io/scheduler"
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
)

# It must be valid as a label value, and leave room for the "-strict" suffix.
_SCHEDULER_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,54}[a-z0-9])?")


class Config(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    scheduler_name: str = "lambda-g"
    pool: Literal["shared", "exclusive"] = "shared"
    accelerators: tuple[str, ...] = DEFAULT_ACCELERATORS

    @property
    def scheduler_names(self) -> tuple[str, str]:
        return self.scheduler_name, f"{self.scheduler_name}-strict"

    def is_accelerator(self, resource: str) -> bool:
        return _is_listed(resource, self.accelerators)


@functools.lru_cache(maxsize=1024)
def _is_listed(resource: str, names: tuple[str, ...]) -> bool:
    return any(
        resource.startswith(name[:-1]) if name.endswith("*") else resource == name for name in names
    )


def config_from_document(document: dict[str, Any]) -> Config:
    settings = dict(document)
    for key, expected in (("apiVersion", API_VERSION), ("kind", KIND)):
        if (found := settings.pop(key, None)) != expected:
            raise BadInput(f"{key}: expected {expected}, found {found or 'nothing'}")
    config = wire.decode(settings, Config)
    if not _SCHEDULER_NAME.fullmatch(config.scheduler_name):
        raise BadInput("schedulerName: use up to 56 lower-case letters, digits and inner dashes")
    if config.scheduler_name == "default-scheduler":
        raise BadInput("schedulerName: default-scheduler belongs to kube-scheduler")
    return config
