"""Seeded claims, volumes and CSI objects, and the pod volumes that use them."""

import itertools

from lambdag.model.storage import storage
from tests import objects
from tests.objects import DRIVER, HOSTNAME, ZONE

BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
EBS_PLUGIN, EBS_DRIVER = "kubernetes.io/aws-ebs", "ebs.csi.aws.com"
EBS_ZONE = "topology.ebs.csi.aws.com/zone"
SIZED_DRIVER = "sized.example.com"
WAITING_CLASSES = ["local", "local", "local", "zonal", "anywhere", "sized", "sized", "in-tree"]


class RandomStorage:
    """Seeded storage classes, volumes and claims."""

    def __init__(self, chance, node_names):
        self.chance = chance
        self.node_names = node_names
        # Between volumes of one size, kube-scheduler's choice is arbitrary.
        self.sizes = (f"{mebibytes}Mi" for mebibytes in itertools.count(1024, 211))
        self.objects = [
            objects.storage_class("local", objects.NO_PROVISIONER),
            objects.storage_class("zonal", zones=chance.sample("abc", chance.randint(1, 2))),
            objects.storage_class("anywhere"),
            objects.storage_class("sized", SIZED_DRIVER, zones=chance.choice(["", "ab"])),
            objects.storage_class("in-tree", EBS_PLUGIN),
            objects.storage_class("at-once", mode="Immediate"),
            objects.csi_driver(SIZED_DRIVER, reports_capacity=chance.random() < 0.9),
            objects.csi_driver(DRIVER, reports_capacity=False),
        ]
        self.single_pod_claims = set()
        self.bound = [self.add_bound_claim(f"bound{index}") for index in range(14)]
        self.waiting = [self.add_waiting_claim(f"waiting{index}") for index in range(12)]
        self.broken = self.add_broken_claims()
        for index in range(14):
            self.add_free_volume(f"free{index}")
        self.add_csi_objects()

    def place(self):
        chance = self.chance
        zone, host = {ZONE: chance.choice("abc")}, {HOSTNAME: chance.choice(self.node_names)}
        return chance.choice([None, zone, zone, host, zone | {"rack": chance.choice("12")}])

    def add_bound_claim(self, name):
        chance = self.chance
        labels = chance.choice(
            [{}, {}, {}, {ZONE: "a"}, {ZONE: "b__c"}, {BETA_ZONE: "b"}, {REGION: "east", ZONE: "c"}]
        )
        source = chance.choice(
            [{}] * 4
            + [{"awsElasticBlockStore": {"volumeID": f"aws://a/vol-{chance.randrange(6)}"}}] * 2
            + [{"nfs": {"server": "127.0.0.1", "path": "/"}}]
        )
        at, ref = chance.choice([None, self.place()]), objects.claim_ref(name)
        volume = objects.volume(
            name, "", 1, at, {"labels": labels}, "Bound", claimRef=ref, **source
        )
        if at and chance.random() < 0.2:
            by_name = {"key": "metadata.name", "operator": "In", "values": [self.node_names[0]]}
            terms = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
            terms[0]["matchFields"] = [by_name]
        modes = [chance.choice(["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"])]
        if modes == ["ReadWriteOncePod"]:
            self.single_pod_claims.add(name)
        self.objects += [volume, objects.claim(name, bound_to=name, accessModes=modes)]
        return name

    def variety(self):
        return self.chance.choice(
            [{}] * 8
            + [{"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]}] * 2
            + [{"volumeMode": "Block"}, {"volumeAttributesClassName": "fast"}]
        )

    def add_waiting_claim(self, name):
        chance = self.chance
        class_name, annotations = chance.choice(WAITING_CLASSES), {}
        if chance.random() < 0.15:
            annotations[storage.SELECTED_NODE] = chance.choice([*self.node_names, "gone"])
        if chance.random() < 0.1:
            annotations[storage.BETA_CLASS] = chance.choice(WAITING_CLASSES)
        spec = self.variety()
        if chance.random() < 0.2:
            spec["selector"] = {"matchLabels": {"speed": "high"}}
        size = chance.choice([1, 1, 2, 3])
        self.objects.append(
            objects.claim(name, class_name, size, {"annotations": annotations}, **spec)
        )
        return name

    def add_broken_claims(self):
        lost = objects.claim("lost", bound_to="vanished") | {"status": {"phase": "Lost"}}
        leaving = {"finalizers": ["example.com/hold"], "deletionTimestamp": "soon"}
        claims = [
            lost,
            objects.claim("leaving", "anywhere", metadata=leaving),
            objects.claim("orphaned", bound_to="vanished"),
            objects.claim("half-bound", "anywhere", volumeName="free0"),
            objects.claim("classless"),
            objects.claim("immediate", "at-once"),
            objects.claim("misnamed", "no-such-class"),
        ]
        self.objects += claims
        return ["absent", *(each["metadata"]["name"] for each in claims)]

    def add_free_volume(self, name):
        chance = self.chance
        spec = self.variety() | {"capacity": {"storage": next(self.sizes)}}
        # With two volumes reserved for one claim, too, the choice is arbitrary.
        if chance.random() < 0.2 and (index := int(name.removeprefix("free"))) < len(self.waiting):
            spec["claimRef"] = objects.claim_ref(self.waiting[index])
            spec["claimRef"] |= chance.choice([{}, {}, {"uid": "of-an-earlier-claim"}])
        metadata = {"labels": {"speed": chance.choice(["high", "low"])}}
        if chance.random() < 0.1:
            metadata |= {"finalizers": ["example.com/hold"], "deletionTimestamp": "soon"}
        class_name = chance.choice(["local", "local", "local", "zonal", "sized"])
        phase = chance.choice(["Available"] * 7 + ["Released"])
        self.objects.append(
            objects.volume(name, class_name, 0, self.place(), metadata, phase, **spec)
        )

    def add_csi_objects(self):
        chance = self.chance
        for name in self.node_names:
            if chance.random() < 0.85:
                drivers = (DRIVER, SIZED_DRIVER, EBS_DRIVER)
                limits = {driver: chance.choice([None, 0, 1, 1, 2, 3]) for driver in drivers}
                self.objects.append(
                    objects.csi_node(name, limits, chance.choice([[], [EBS_PLUGIN]]))
                )
        for index in range(4):
            node_name, volume_name = chance.choice(self.node_names), chance.choice(self.bound)
            self.objects.append(objects.attachment(f"attachment{index}", node_name, volume_name))
            sizes = {
                field: f"{chance.randint(0, 3)}Gi"
                for field in chance.sample(["capacity", "maximumVolumeSize"], chance.randint(0, 2))
            }
            labels = chance.choice([{}, *(self.place() for _ in range(5))])
            self.objects.append(objects.capacity(f"capacity{index}", "sized", labels, **sizes))

    def inline_disk(self):
        chance = self.chance
        number, mode = chance.randrange(2), {"readOnly": chance.random() < 0.6}
        monitors = chance.sample(
            ["127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"], chance.randint(1, 2)
        )
        iscsi = {"targetPortal": "127.0.0.1", "iqn": f"iqn.2001-04.com.example:d{number}", "lun": 0}
        kind, fields = chance.choice(
            [
                ("awsElasticBlockStore", {"volumeID": f"vol-{number}"}),
                ("gcePersistentDisk", {"pdName": f"d{number}"}),
                ("iscsi", iscsi),
                (
                    "rbd",
                    {"monitors": monitors, "image": "d", "pool": chance.choice(["rbd", "other"])},
                ),
            ]
        )
        return {"name": "inline", kind: fields | mode}

    def ephemeral_claim(self, pod_name):
        """A claim for the pod's volume `scratch`, or none. `OWNER` stands for the pod's uid."""
        chance, name = self.chance, f"{pod_name}-scratch"
        owner = objects.owned_by("Pod", pod_name, chance.choice(["OWNER"] * 7 + ["another"]))
        return chance.choice(
            [[objects.claim(name, chance.choice(WAITING_CLASSES), metadata=owner)]] * 4
            + [
                [
                    objects.claim(
                        name, metadata=owner, bound_to=chance.choice([*self.bound, "vanished"])
                    )
                ]
            ]
            * 3
            + [[]]
        )
