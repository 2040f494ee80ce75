"""A device scenario for 1.34 with its later gates: extended resources and binding conditions."""

from lambdag.sandbox import manifests
from tests.differential.devices import DeviceScenario
from tests.helpers import GPU

NIC = "example.com/nic"
CONDITIONS = {
    "bindingConditions": ["example.com/ready"],
    "bindingFailureConditions": ["example.com/failed"],
}


class LaterDeviceScenario(DeviceScenario):
    """Some nodes offer the extended resources themselves, as a device plugin does.

    No pod asks for a class's implicit name, which kube-scheduler 1.34 takes to fit anywhere.
    """

    def __init__(self, seed):
        super().__init__(seed)
        names = {"gpu": GPU, "nic": NIC}
        for each in self.objects:
            if each["kind"] == "DeviceClass" and (name := names.get(each["metadata"]["name"])):
                each["spec"]["extendedResourceName"] = name
            elif each["kind"] == "Node":
                each["status"]["nodeInfo"] = {"kubeletVersion": "v1.34.3"}
                for name in filter(lambda _: self.sometimes(0.3), names.values()):
                    each["status"]["allocatable"][name] = str(self.chance.randint(0, 2))

    def gpu(self, pool, index):
        made = super().gpu(pool, index)
        return made | CONDITIONS if self.sometimes(0.25) else made

    def probe(self, name):
        pod = super().probe(name)
        if self.sometimes(0.4):
            spec = pod["spec"]
            spec["containers"] += [
                self.container(f"c{i}") for i in range(self.chance.randint(1, 2))
            ]
            if self.sometimes(0.7):
                del spec["resourceClaims"]
        return pod

    def container(self, name):
        chance = self.chance
        names = chance.choice([[GPU]] * 4 + [[NIC], [GPU, NIC]])
        return manifests.container({each: chance.choice([0, 1, 1, 1, 2]) for each in names}, name)
