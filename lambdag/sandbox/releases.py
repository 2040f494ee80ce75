"""The releases of Kubernetes that the sandbox can run, and what is switched on in each."""

from typing import NamedTuple


def _gates(*names: str) -> str:
    return "--feature-gates=" + ",".join(f"{name}=true" for name in names)


class Release(NamedTuple):
    """A release, with the gates and APIs that give it all of its Dynamic Resource Allocation."""

    name: str
    gates: str
    device_versions: tuple[str, ...]  # Of resource.k8s.io. The first has the claims.

    @property
    def apis(self) -> str:
        return ",".join(f"resource.k8s.io/{each}=true" for each in self.device_versions)


_IN_1_32 = "DynamicResourceAllocation", "DRAAdminAccess"
_FROM_1_33 = "DRAPartitionableDevices", "DRADeviceTaints"
DEFAULT = Release("1.34", _gates(*_FROM_1_33, "DRAConsumableCapacity"), ("v1", "v1alpha3"))
BY_NAME = {
    each.name: each
    for each in (
        Release("1.32", _gates(*_IN_1_32), ("v1beta1",)),
        Release(
            "1.33",
            _gates(*_IN_1_32, *_FROM_1_33, "DRAPrioritizedList"),
            ("v1beta2", "v1beta1", "v1alpha3"),
        ),
        DEFAULT,
    )
}
# A flag for the programs of 1.34: its alpha features that are on by default by 1.37.
LATER_GATES = _gates(
    "DRAExtendedResource",
    "DRADeviceBindingConditions",
    "NominatedNodeNameForExpectation",
    "ClearingNominatedNodeNameAfterBinding",
    "StorageCapacityScoring",
)
