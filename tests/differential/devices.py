"""A seeded cluster with devices, and probe pods whose claims between them use every feature."""

import random
import uuid

from lambdag.sandbox import manifests
from tests import gpus, objects
from tests.device_manifests import (
    DRIVER,
    claim,
    claiming,
    device,
    device_class,
    resource_slice,
    want,
)
from tests.differential.beta import as_of_release
from tests.differential.scenario import PROBES
from tests.helpers import term
from tests.objects import ZONE

NICS = "nic.example.com"
TAINTS = [
    {"key": "hot", "value": "yes", "effect": "NoSchedule"},
    {"key": "broken", "effect": "NoExecute"},
]
TOLERATIONS = [
    {"key": "hot", "value": "yes"},
    {"key": "hot", "value": "no"},
    {"key": "broken", "operator": "Exists", "effect": "NoSchedule"},
    {"operator": "Exists"},
]
POLICIES = [
    None,
    {"default": "4Gi", "validValues": ["2Gi", "4Gi", "6Gi"]},
    {"default": "2Gi", "validRange": {"min": "2Gi", "max": "6Gi", "step": "2Gi"}},
    {"default": "8Gi", "validRange": {"min": "3Gi"}},
]
_OWN = f'device.attributes["{DRIVER}"]'
_NORMALIZED = f'{_OWN}.version.minor() == semver("v1.02", true).minor()'
_UNSHARED = "!device.allowMultipleAllocations"
SELECTORS = [
    *(gpus.having("model", name) for name in "ab"),
    *map(gpus.at_least, (16, 24)),
    f'device.capacity["{DRIVER}"].memory.isLessThan(quantity("20G").add(1))',
    f'{_OWN}.version.isGreaterThan(semver("1.2.0-rc.2"))',
    _NORMALIZED,
    f'{_OWN}.model.upperAscii().matches("^[AC]$")',
    f"has({_OWN}.fast) && {_OWN}.fast",
    f"{_OWN}.?fast.orValue(true)",
    f'cel.bind(own, {_OWN}, own.model in ["a", "c"] || own.index > 1)',
    f'"unknown.example.com" in device.attributes || {_OWN}.index % 2 == 0',
    '!has(device.attributes["unknown.example.com"].model)',
    _UNSHARED,
]
FIRST_RELEASE = {_NORMALIZED: 34, _UNSHARED: 34}
# For a request's nth device, kube-scheduler 1.34 checks the capacity of the slice's nth too, and
# crashes if there is none. These pass that check, and no class selects them.
DECOYS = [device(f"decoy-{n}", {"memory": "1Ti"}, {"profile": "decoy"}) for n in range(5)]
FAILING = f"{_OWN}.fast"  # Some devices lack it.


class DeviceScenario:
    """Each node has one slice of each driver: kube-scheduler meets several in random order."""

    def __init__(self, seed, release=34):
        self.seed = seed
        self.release = release
        # What each release has with all its gates on.
        self.has_partitions = self.has_taints = self.has_alternatives = release >= 33
        self.has_shares = release >= 34
        self.selectors = [each for each in SELECTORS if release >= FIRST_RELEASE.get(each, 32)]
        self.chance = chance = random.Random(seed)
        domain = "k8s.io" if release == 33 else "kubernetes.io"
        self.namespace_labels = {"default": {f"resource.{domain}/admin-access": "true"}}
        self.node_names = [f"n{index}" for index in range(chance.randint(3, 6))]
        self.objects = [
            device_class("gpu", f'device.driver == "{DRIVER}"', f"!has({_OWN}.profile)"),
            device_class("mig", f'device.driver == "{DRIVER}" && has({_OWN}.parent)'),
            device_class("nic", f'device.driver == "{NICS}"'),
            *(
                manifests.node(n, {"cpu": chance.choice([1, 4, 4])}, {ZONE: chance.choice("ab")})
                for n in self.node_names
            ),
        ]
        self.taken = []
        self.slices = [*map(self.node_slice, self.node_names), self.network_slice()]
        self.objects += [*self.slices, *self.taken]
        self.objects += [self.taint_rule()] if self.has_taints else []
        self.pods = self.probes = [self.probe(f"probe{index}") for index in range(PROBES)]
        self.objects = [as_of_release(each, release) for each in self.objects]

    def sometimes(self, probability):
        return self.chance.random() < probability

    def take(self, pool, name, **result):
        wanted = claim(f"taken{len(self.taken)}")
        made = gpus.allocated(wanted, pool, name, pod=str(uuid.UUID(int=len(self.taken))), **result)
        del made["metadata"]["finalizers"]
        self.taken.append(made)

    def node_slice(self, name):
        chance = self.chance
        if self.has_partitions and self.sometimes(0.25):
            made = gpus.a100s(name, chance.randint(1, 2))
            for partition in chance.sample(
                ["1g5gb-0", "2g10gb-2", "3g20gb-4"], chance.randint(0, 3)
            ):
                self.take(name, f"gpu-0-{partition}")
            return made
        own = [self.gpu(name, index) for index in range(chance.choice([0, 2, 3, 4, 5, 5]))]
        return resource_slice(name, DECOYS + own)

    def gpu(self, pool, index):
        chance, name = self.chance, f"gpu-{index}"
        attributes = {"model": chance.choice("abc"), "index": index}
        attributes["version"] = {"version": chance.choice(["1.2.0-rc.10", "1.2.0-a", "1.10.0+b"])}
        attributes |= {"fast": self.sometimes(0.5)} if self.sometimes(0.85) else {}
        attributes |= {"root": chance.choice(["0", "1", 1])} if self.sometimes(0.9) else {}
        if self.has_shares and self.sometimes(0.3):
            made = gpus.shared(name, chance.choice([8, 16]), chance.choice(POLICIES), **attributes)
            if self.sometimes(0.6):
                share = {"memory": f"{chance.choice([2, 4, 6])}Gi"}
                self.take(pool, name, shareID=str(uuid.UUID(int=index)), consumedCapacity=share)
        else:
            made = gpus.gpu(name, chance.choice([8, 16, 24]), **attributes)
            if self.sometimes(0.25):
                self.take(pool, name)
            elif self.sometimes(0.1):
                self.take(pool, name, adminAccess=True)
        return made | {"taints": chance.sample(TAINTS, chance.choice([0] * 8 + [1, 2]))}

    def network_slice(self):
        chance = self.chance
        places = [
            {"allNodes": True},
            {"nodeSelector": {"nodeSelectorTerms": [term(ZONE, "In", chance.choice("ab"))]}},
            {"nodeName": chance.choice(self.node_names)},
        ]
        nics = [device(f"nic-{i}", {}, {gpus.ROOT_KEY: chance.choice("01")}) for i in range(3)]
        if not self.has_partitions or self.sometimes(0.5):
            return resource_slice("", nics, "network", driver=NICS, **chance.choice(places))
        nics = [each | chance.choice(places) for each in nics]
        return resource_slice("", nics, "network", driver=NICS, perDeviceNodeSelection=True)

    def taint_rule(self):
        which = self.chance.choice(
            [
                {"pool": self.chance.choice(self.node_names)},
                {"driver": DRIVER, "device": "gpu-1"},
                {"deviceClassName": "gpu", "selectors": [{"cel": {"expression": SELECTORS[0]}}]},
            ]
        )
        spec = {"deviceSelector": which, "taint": TAINTS[0]}
        return objects.manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", "rule", spec=spec)

    def want(self, position=None):
        """`position` is its place among alternatives."""
        chance, kind = self.chance, self.chance.choice(["gpu"] * 6 + ["mig", "mig", "nic"])
        selectors, fields = [], {"deviceClassName": kind}
        if kind == "mig":
            selectors = [gpus.having("profile", chance.choice(list(gpus.MIG)))]
        elif kind == "gpu":
            selectors = chance.sample(self.selectors, chance.choice([0, 0, 1, 1, 2]))
            selectors += [FAILING] * self.sometimes(0.05)
            if self.has_shares and self.sometimes(0.3):
                name = "memory" if self.sometimes(0.95) else "other"
                fields["share"] = {name: f"{chance.choice([1, 3, 5, 7, 12])}Gi"}
        # For All, kube-scheduler 1.34 mixes a later alternative up with the first.
        if self.sometimes(0.12) and not position:
            fields["allocationMode"] = "All"
        else:
            fields["count"] = chance.choice([1, 1, 1, 1, 1, 2, 2, 3])
        if position is None and self.sometimes(0.1):
            fields["adminAccess"] = True
        fields["tolerations"] = chance.sample(TOLERATIONS, chance.choice([0, 0, 1, 2]))
        return want(*selectors, **fields)

    def claim(self, name):
        chance = self.chance
        requests = [
            [self.want(position) for position in range(chance.randint(1, 3))]
            if self.has_alternatives and self.sometimes(0.25)
            else self.want()
            for _ in range(chance.choice([1, 1, 1, 2, 2, 3]))
        ]
        names = [
            f"r{i}/a0" if isinstance(r, list) and self.sometimes(0.5) else f"r{i}"
            for i, r in enumerate(requests)
        ]
        # kube-scheduler 1.34 does not enforce distinctAttribute.
        attributes = [gpus.ROOT_KEY, gpus.ROOT_KEY, f"{DRIVER}/model", f"{DRIVER}/parent"]
        constraints = [
            {
                "matchAttribute": chance.choice(attributes),
                "requests": chance.sample(names, chance.randint(0, len(names))),
            }
            for _ in range(chance.choice([0, 0, 0, 1, 1, 2]))
        ]
        return claim(name, *requests, constraints=constraints)

    def probe(self, name):
        claims = [
            self.claim(f"{name}-{index}") for index in range(self.chance.choice([1, 1, 1, 2]))
        ]
        if self.release < 34:
            self.avoid_older_bugs(claims)
        self.objects += claims
        if self.taken and self.sometimes(0.1):
            claims.append(self.chance.choice(self.taken))
        names = claiming(*(each["metadata"]["name"] for each in claims))
        requests = {"cpu": self.chance.choice([1, 1, 2])}
        return manifests.pod(
            name, requests, schedulerName="default-scheduler", resourceClaims=names
        )

    def avoid_older_bugs(self, claims):
        """Leaves `All` and `adminAccess` only where kube-scheduler had them right before 1.34."""
        requests = [each for claim in claims for each in claim["spec"]["devices"]["requests"]]
        for position, request in enumerate(requests):
            for wanted in request.get("firstAvailable") or [request["exactly"]]:
                # It does not take `All` back to try another way, and 1.32 lets no device be all.
                if position or "exactly" not in request or self.release == 32:
                    wanted.pop("allocationMode", None)
                # It gives one device twice.
                if len(requests) > 1 or wanted.get("count", 1) > 1:
                    wanted.pop("adminAccess", None)
