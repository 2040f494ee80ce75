"""A seeded cluster, and probe pods that between them use every filter."""

import random

from lambdag.model.api import wire
from lambdag.sandbox import manifests
from tests import objects
from tests.differential.storage import BETA_ZONE, EBS_ZONE, REGION, RandomStorage
from tests.helpers import GPU, node_affinity, term
from tests.objects import HOSTNAME, ZONE

PROBES = 50
NAMESPACES = ["default", "blue", "green"]
PRIORITIES = {"low": -5, "middle": 20, "high": 30}
APPS = ["web", "db", "cache"]
KEYS = [HOSTNAME, ZONE, ZONE, "rack"]
TAINTS = [
    {"key": "a", "value": "1", "effect": "NoSchedule"},
    {"key": "b", "effect": "NoExecute"},
    {"key": "c", "effect": "PreferNoSchedule"},
]
TOLERATIONS = [
    {"key": "a", "value": "1"},
    {"key": "a", "value": "2"},
    {"key": "b", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "b", "operator": "Exists"},
    {"operator": "Exists", "effect": "NoSchedule"},
]
NODE_TERMS = [
    term(ZONE, "In", "a", "b"),
    term(ZONE, "NotIn", "a"),
    term("rack", "Gt", "1"),
    term("rack", "Lt", "2"),
    term("rack", "DoesNotExist"),
    term(ZONE, "Gt", "1"),
    {},
]
LEAVING = {"finalizers": ["example.com/hold"], "deletionTimestamp": "soon"}


def priority_classes():
    for name, value in PRIORITIES.items():
        yield objects.priority_class(name, value)
        yield objects.priority_class(f"{name}-polite", value, preemptionPolicy="Never")


class Scenario:
    """`pods` and then `objects` are to be created. A `deletionTimestamp` asks for a deletion."""

    def __init__(self, seed, release=34):
        self.seed = seed
        self.release = release
        self.chance = chance = random.Random(seed)
        self.namespace_labels = {
            name: {"team": chance.choice(["x", "y", None])} for name in NAMESPACES
        }
        self.node_names = [f"n{index}" for index in range(chance.randint(4, 9))]
        self.taken = set()
        self.storage = RandomStorage(chance, self.node_names)
        self.objects = [*map(self.node, self.node_names), *self.storage.objects]
        self.objects += [self.budget(f"budget{index}") for index in range(3)]
        self.pods = [self.running_pod(index) for index in range(3 * len(self.node_names))]
        self.pods += [self.nominee(f"nominee{index}") for index in range(chance.choice([0, 2, 5]))]
        self.probes = [self.probe(f"probe{index}") for index in range(PROBES)]
        self.pods += self.probes

    def sometimes(self, probability):
        return self.chance.random() < probability

    def node(self, name):
        chance, zone = self.chance, self.chance.choice("abc")
        offered = {ZONE: 0.85, BETA_ZONE: 0.2, EBS_ZONE: 0.7}
        labels = {key: zone for key, probability in offered.items() if self.sometimes(probability)}
        labels |= chance.choice([{}, {"rack": ""}, *[{"rack": chance.choice("123")}] * 6])
        labels |= chance.choice([{}, {REGION: "east"}, {REGION: "west"}]) if labels else {}
        size = {"cpu": chance.randint(3, 8), "memory": f"{chance.randint(4, 8)}Gi"}
        size |= {GPU: chance.randint(0, 2), "pods": chance.choice([3, 9, 9, 9, 9])}
        taints = chance.sample(TAINTS, chance.choice([0, 0, 0, 0, 1, 2]))
        return manifests.node(name, size, labels, taints=taints, unschedulable=self.sometimes(0.08))

    def budget(self, name):
        labels = self.chance.choice([{}, {"tier": "1"}, *({"app": app} for app in APPS)])
        made = objects.budget(name, labels, allowed=self.chance.choice([0, 0, 1, 2]))
        paid_for = self.chance.sample(range(12), self.chance.choice([0, 5]))
        made["status"]["disruptedPods"] = {f"running{i}": "2026-01-01T00:00:00Z" for i in paid_for}
        return made

    def pod(self, name, features, suffix=""):
        chance = self.chance
        labels = {"app": chance.choice(APPS)} | chance.choice([{}, {"tier": chance.choice("12")}])
        metadata = {
            "namespace": chance.choice(["default"] * 3 + NAMESPACES),
            "labels": labels if self.sometimes(0.95) else {},
        }
        requests = {"cpu": f"{chance.randint(0, 1500)}m", "memory": f"{chance.randint(0, 1)}Gi"}
        pod = manifests.pod(
            name, requests, metadata, schedulerName="default-scheduler", affinity={}
        )
        pod["spec"]["priorityClassName"] = chance.choice(list(PRIORITIES)) + suffix
        pod["spec"]["volumes"] = []
        for feature in features:
            feature(pod)
        return pod

    def presence(self):
        """What makes a pod matter to others."""
        odds = {self.ports: 0.3, self.bound_claims: 0.3, self.disk: 0.3, self.repulsion: 0.1}
        odds |= {self.affinity: 0.1, self.large_requests: 0.1, self.waiting_claims: 0.05}
        return [feature for feature, probability in odds.items() if self.sometimes(probability)]

    def running_pod(self, index):
        is_stray = self.sometimes(0.03)
        pod = self.pod(f"running{index}", [self.repulsion] if is_stray else self.presence())
        pod["spec"]["nodeName"] = "gone" if is_stray else self.chance.choice(self.node_names)
        self.make_possible(pod["spec"])
        # Distinct, since kube-scheduler orders equals at random.
        pod["status"] = {"startTime": f"2026-01-01T00:{(index * 37) % 60:02}:00Z"}
        pod["status"]["phase"] = "Succeeded" if self.sometimes(0.05) else "Running"
        if self.sometimes(0.1):
            pod["metadata"] |= LEAVING
            # No victim, for kube-scheduler would take it off spread counts that never held it.
            pod["spec"]["priorityClassName"] = "high"
        return pod

    def make_possible(self, spec):
        """kube-scheduler relies on no two pods having one port or one ReadWriteOncePod claim."""
        for container in spec["containers"] + spec.get("initContainers", []):
            for port in container.get("ports", []):
                place = spec["nodeName"], port["hostIP"] or "0.0.0.0", port.get("protocol")
                while (place, port["hostPort"]) in self.taken:
                    port["hostPort"] += 1
                self.taken.add((place, port["hostPort"]))
        spec["volumes"] = [each for each in spec["volumes"] if each["name"] not in self.taken]
        self.taken |= {each["name"] for each in spec["volumes"]} & self.storage.single_pod_claims

    def nominee(self, name):
        # kube-scheduler leaves the nomination of a pod that cannot preempt as it is.
        pod = self.pod(name, self.presence(), "-polite")
        pod["metadata"]["labels"] |= {"wanted": "yes"}
        return pod | {"status": {"nominatedNodeName": self.chance.choice(self.node_names)}}

    def probe(self, name):
        features = [self.large_requests, self.tolerations, self.node_selection, self.ports]
        features += [self.disk, self.ephemeral_volume, self.bound_claims, self.waiting_claims]
        features += [self.bound_claims, self.waiting_claims, self.affinity, self.anti_affinity]
        features += [self.spread, self.spread, self.affinity, self.anti_affinity]
        features += [self.crowded_spread, self.crowded_spread]
        chosen = dict.fromkeys(self.chance.sample(features, self.chance.choice([1, 1, 2, 2, 3, 4])))
        chosen = [*chosen, self.broken_claim] if self.sometimes(0.06) else chosen
        return self.pod(name, chosen, "-polite" if self.sometimes(0.1) else "")

    def large_requests(self, pod):
        chance, spec = self.chance, pod["spec"]
        requests = {"cpu": chance.randint(1, 4), "memory": f"{chance.randint(0, 4)}Gi"}
        resources = manifests.container(requests | {GPU: chance.randint(0, 1)})["resources"]
        spec["containers"][0]["resources"] = resources
        policy = chance.choice([{}, {"restartPolicy": "Always"}])
        starter = manifests.container({"cpu": chance.randint(0, 3)}, "starter", **policy)
        spec.setdefault("initContainers", []).append(starter)

    def tolerations(self, pod):
        pod["spec"]["tolerations"] = self.chance.sample(TOLERATIONS, self.chance.randint(1, 3))

    def node_selection(self, pod):
        chance, spec = self.chance, pod["spec"]

        def by_name():
            fields = [
                {
                    "key": "metadata.name",
                    "operator": operator,
                    "values": [chance.choice(self.node_names)],
                }
                for operator in chance.choices(["In", "In", "NotIn"], k=chance.choice([1, 1, 2]))
            ]
            return {"matchFields": fields} | chance.choice([{}, *NODE_TERMS[:2]])

        if self.sometimes(0.3):
            spec["nodeSelector"] = {ZONE: chance.choice("abc")}
        terms = [by_name() if self.sometimes(0.4) else chance.choice(NODE_TERMS) for _ in range(2)]
        spec["affinity"] |= node_affinity(*terms[: chance.randint(1, 2)])

    def ports(self, pod):
        chance, spec = self.chance, pod["spec"]
        port = {"containerPort": 80, "hostPort": chance.choice([80, 80, 80, 81])}
        port |= chance.choice([{}, {}, {}, {"protocol": "UDP"}])
        address = chance.choice(["", "", "0.0.0.0", "127.0.0.1", "127.0.0.2", "::"])
        ports = [port | {"hostIP": address}]
        if self.sometimes(0.7):
            spec["containers"][0]["ports"] = ports
        else:
            policy = chance.choice([{}, {"restartPolicy": "Always"}])
            # Before 1.34, kube-scheduler overlooks the ports of sidecars.
            policy = policy if self.release >= 34 else {}
            helper = manifests.container({}, "helper", ports=ports, **policy)
            spec.setdefault("initContainers", []).append(helper)

    def disk(self, pod):
        pod["spec"]["volumes"].append(self.storage.inline_disk())

    def mount(self, pod, claim_names):
        pod["metadata"]["namespace"] = "default"
        for name in claim_names:
            pod["spec"]["volumes"].append(
                {"name": name, "persistentVolumeClaim": {"claimName": name}}
            )

    def bound_claims(self, pod):
        self.mount(pod, self.chance.sample(self.storage.bound, self.chance.choice([1, 1, 2])))

    def waiting_claims(self, pod):
        self.mount(pod, self.chance.sample(self.storage.waiting, self.chance.choice([1, 1, 2, 3])))

    def broken_claim(self, pod):
        self.mount(pod, self.chance.sample(self.storage.broken, self.chance.choice([1, 1, 2])))

    def ephemeral_volume(self, pod):
        pod["metadata"]["namespace"] = "default"
        template = {"volumeClaimTemplate": {"spec": objects.claim_spec("anywhere")}}
        pod["spec"]["volumes"].append({"name": "scratch", "ephemeral": template})
        self.objects += self.storage.ephemeral_claim(pod["metadata"]["name"])

    def selector(self, pod):
        chance, labels = self.chance, pod["metadata"]["labels"]
        return chance.choice(
            [{"matchLabels": {"app": chance.choice(APPS)}}] * 4
            + [{"matchLabels": labels or {"app": "web"}}] * 3
            + [
                term("app", "In", *chance.sample(APPS, 2)),
                term("app", "NotIn", *chance.sample(APPS, 2)),
                term("tier", "Exists") | {"matchLabels": {"app": chance.choice(APPS)}},
                term("tier", "DoesNotExist"),
                None,
            ]
        )

    def pod_term(self, pod, namespace_selectors=()):
        chance = self.chance
        found = {"topologyKey": chance.choice(KEYS)}
        found["labelSelector"] = {} if self.sometimes(0.05) else self.selector(pod)
        if self.sometimes(0.3):
            found["namespaces"] = chance.sample(NAMESPACES, chance.randint(1, 2))
        if self.sometimes(0.35):
            by_team = [{"matchLabels": {"team": "x"}}, term("team", "Exists")]
            found["namespaceSelector"] = chance.choice([{}, *by_team, *namespace_selectors])
        if found["labelSelector"] is not None and "tier" not in str(found) and self.sometimes(0.2):
            found[chance.choice(["matchLabelKeys", "mismatchLabelKeys"])] = ["tier"]
        return found

    def affinity(self, pod):
        if self.sometimes(0.3):  # Often the first of its kind.
            pod["metadata"]["labels"] |= {"group": pod["metadata"]["name"][-1]}
            own = {"group": pod["metadata"]["labels"]["group"]}
            terms = [objects.pod_term(own, key) for key in self.chance.sample(KEYS, 2)]
        elif self.sometimes(0.15):
            terms = [objects.pod_term({"wanted": "yes"}, namespaceSelector={})]
        else:
            terms = [self.pod_term(pod), self.pod_term(pod)]
        pod["spec"]["affinity"]["podAffinity"] = {
            wire.REQUIRED: terms[: self.chance.choice([1, 1, 2])]
        }

    def anti_affinity(self, pod):
        terms = [self.pod_term(pod) for _ in range(self.chance.choice([1, 1, 2]))]
        pod["spec"]["affinity"]["podAntiAffinity"] = {wire.REQUIRED: terms}

    def repulsion(self, pod):
        # On a newcomer's own terms, kube-scheduler takes these to select every namespace.
        negative = [term("team", "NotIn", "x"), term("team", "DoesNotExist")]
        pod["spec"]["affinity"]["podAntiAffinity"] = {wire.REQUIRED: [self.pod_term(pod, negative)]}

    def crowded_spread(self, pod):
        """Most domains hold some of these pods, so it matters which domains exist."""
        chance = self.chance
        pod["metadata"]["namespace"] = "default"
        constraint = objects.spread({}, chance.choice(KEYS), chance.randint(1, 3))
        constraint["labelSelector"] = term("app", "Exists")
        constraint |= chance.choice(
            [
                {"minDomains": chance.randint(3, 4)},
                {"nodeTaintsPolicy": "Honor"},
                {"nodeAffinityPolicy": "Ignore"},
            ]
        )
        pod["spec"]["topologySpreadConstraints"] = [constraint]

    def spread(self, pod):
        chance, constraints = self.chance, []
        for key in chance.sample([HOSTNAME, ZONE, "rack"], chance.choice([1, 1, 2])):
            constraint = objects.spread({}, key, chance.choice([1, 1, 1, 2]))
            # Never {}: kube-scheduler counts no pod for it, except nominees and victims.
            constraint["labelSelector"] = self.selector(pod)
            for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
                constraint[policy] = chance.choice([None, "Honor", "Ignore"])
            if self.sometimes(0.15):
                constraint["whenUnsatisfiable"] = "ScheduleAnyway"
            elif self.sometimes(0.3):
                constraint["minDomains"] = chance.randint(1, 5)
            if (
                constraint["labelSelector"]
                and "tier" not in str(constraint)
                and self.sometimes(0.3)
            ):
                constraint["matchLabelKeys"] = ["tier"]
            constraints.append(constraint)
        pod["spec"]["topologySpreadConstraints"] = constraints
        if self.sometimes(0.3):
            pod["spec"]["nodeSelector"] = chance.choice([{ZONE: "a"}, {REGION: "east"}])
