"""The scorers of `kube-default` and `kube-packing` against the points in kube-scheduler's log."""

import itertools
import random
import re
from collections import Counter, defaultdict

import numpy as np

from lambdag.config.config import Config
from lambdag.config.profiles import BY_RELEASE, KUBE_DEFAULT, KUBE_PACKING, Profile, tier
from lambdag.config.scorers import StorageCapacity, name_of
from lambdag.inputs.live.cluster import read_cluster
from lambdag.kube.client.credentials import find_target
from lambdag.kube.watch.kinds import read_pod
from lambdag.offline.api_server.server import NOW, load
from lambdag.planner import events
from lambdag.sandbox.client import PODS, object_path
from lambdag.sandbox.manifests import container, node, packing_profile, pod
from lambdag.sandbox.releases import LATER_GATES
from tests import objects
from tests.helpers import GPU, eventually, term
from tests.objects import HOSTNAME, ZONE, pod_term, preferred, required, spread
from tests.unit.harness import scores_of

PLUGINS = {
    "TaintToleration": ["soft-taints"],
    "NodeAffinity": ["node-affinity"],
    "InterPodAffinity": ["pod-affinity"],
    "PodTopologySpread": ["topology-spread", "replica-spread"],
    "NodeResourcesFit": ["least-allocated", "per-resource"],
    "NodeResourcesBalancedAllocation": ["cpu-memory-balance"],
    "ImageLocality": ["image-locality"],
    "VolumeBinding": ["storage-capacity"],
}
SCORE_LINE = re.compile(
    r'"Plugin scored node for pod" pod="(\S+)" plugin="(\w+)" node="(\w+)" score=(\d+)'
)
APPS = ["web", "db", "cache", "loose"]
IMAGES = {"big:latest": 900 * 2**20, "example.com:5000/small:1": 200 * 2**20}
NODE_NAMES = [f"n{index}" for index in range(15)]
CLASSES = {"local": "local.example.com", "zonal": "zonal.example.com", "plain": "plain.example.com"}
CLAIM_NAMES = [f"c{index}" for index in range(9)]
# Without these two steps it binds a pod at once, and every pod meets the same free volumes.
NO_VOLUME_WRITES = {
    step: {"disabled": [{"name": "VolumeBinding"}]} for step in ("reserve", "preBind")
}
OTHER_GPU, NIC = "amd.com/gpu", "example.com/nic"
VM = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "vm"},
    "handler": "vm",
    "overhead": {"podFixed": {"cpu": "250m", "memory": "160Mi"}},
}
PODS_PER_PROFILE = 120


def kube_scheduler_settings():
    """One kube-scheduler serves both profiles, so each meets nodes that the other has filled."""
    profiles = {KUBE_DEFAULT: {"plugins": {}}, KUBE_PACKING: packing_profile(GPU, OTHER_GPU)}
    return {
        "profiles": [
            each | {"schedulerName": name, "plugins": each["plugins"] | NO_VOLUME_WRITES}
            for name, each in profiles.items()
        ]
    }


def random_node(chance, name):
    labels = chance.choice([{}, *({ZONE: zone} for zone in "aabbc")]) | {
        "rack": chance.choice("123")
    }
    taints = [
        {"key": key, "effect": "PreferNoSchedule"}
        for key in chance.sample("xyz", chance.randrange(3))
    ]
    size = {"cpu": chance.randint(20, 40), "memory": f"{chance.randint(20, 40)}Gi"}
    if chance.random() < 0.2:  # What is assumed for pods with no requests overfills it.
        size = {"cpu": f"{chance.randint(200, 900)}m", "memory": f"{chance.randint(300, 900)}Mi"}
    odds = {GPU: 0.7, OTHER_GPU: 0.5, NIC: 0.6}
    size |= {each: chance.randint(0, 24) for each in odds if chance.random() < odds[each]}
    made = node(name, size, labels, taints=taints)
    held = chance.sample(sorted(IMAGES), chance.randrange(3))
    made["status"]["images"] = [{"names": [each], "sizeBytes": IMAGES[each]} for each in held]
    return made


def random_storage(chance):
    """A node has at most one capacity of a class, since kube-scheduler takes any of several."""
    for name, driver in CLASSES.items():
        yield objects.storage_class(name, driver)
        yield objects.csi_driver(driver, name != "plain")
    for name in NODE_NAMES:
        sizes = {"capacity": f"{chance.randint(5, 90)}Gi"}
        sizes |= chance.choice([{}, {"maximumVolumeSize": "20Gi"}])
        yield objects.capacity(name, "local", {HOSTNAME: name}, **sizes)
    for zone in "abc":
        yield objects.capacity(zone, "zonal", {ZONE: zone}, capacity=f"{chance.randint(9, 99)}G")
    for index, size in enumerate(chance.sample(range(3, 60), 12)):
        at = {HOSTNAME: chance.choice(NODE_NAMES)}
        yield objects.volume(f"v{index}", chance.choice(list(CLASSES)), size, at)
    sizes = chance.sample(range(1, 13), len(CLAIM_NAMES))
    for name, class_name, size in zip(CLAIM_NAMES, itertools.cycle(CLASSES), sizes):
        yield objects.claim(name, class_name, size)


def random_requests(chance):
    amounts = {
        "cpu": f"{chance.choice([0, 150, 1500, 1500]) * chance.random():.0f}m",
        "memory": f"{chance.choice([0, 150, 1500, 1500]) * chance.random():.0f}Mi",
    }
    requests = dict(chance.sample(sorted(amounts.items()), chance.choice([0, 1, 2, 2, 2])))
    odds = {GPU: 0.2, OTHER_GPU: 0.1, NIC: 0.1}
    return requests | {each: chance.randint(0, 2) for each in odds if chance.random() < odds[each]}


def random_size(chance):
    """The fields of a pod's spec that add up to its request."""

    def containers(prefix, counts, *policies):
        return [
            container(random_requests(chance), f"{prefix}{index}", **chance.choice(policies))
            for index in range(chance.choice(counts))
        ]

    spec = {
        "containers": containers("main", [1, 1, 1, 2], {}),
        "initContainers": containers("init", [0, 0, 0, 1, 2], {}, {"restartPolicy": "Always"}),
    }
    if chance.random() < 0.1:
        spec |= {"runtimeClassName": "vm", "overhead": VM["overhead"]["podFixed"]}
    if chance.random() < 0.1:  # At least the containers' sum. Before 1.34 it is dropped.
        amounts = [("cpu", "6"), ("memory", "6000Mi")]
        spec["resources"] = {"requests": dict(chance.sample(amounts, chance.randint(1, 2)))}
    return spec


def random_pod(chance, name, profile):
    def app():
        return {"app": chance.choice(APPS)}

    def pull():
        return chance.randint(1, 100), pod_term(app(), chance.choice([HOSTNAME, ZONE, "rack"]))

    labels, keys = app(), chance.sample([HOSTNAME, ZONE, "rack"], chance.choice([0, 0, 0, 1, 2]))
    preferences = [
        preferred(
            "nodeAffinity", (30, term(ZONE, "In", "a")), (7, term("rack", "Gt", "1")), (9, {})
        ),
        preferred("podAffinity", pull(), pull()),
        preferred("podAntiAffinity", pull()),
        required("podAffinity", pod_term(labels, ZONE)),
    ]
    made = pod(
        name,
        {},
        {"labels": labels}
        | (objects.owned_by("ReplicaSet", "db") if labels["app"] == "db" else {}),
        schedulerName=profile,
        **random_size(chance),
        tolerations=[{"key": key, "operator": "Exists"} for key in chance.sample("xyz", 1)],
        affinity={
            key: value
            for preference in chance.sample(preferences, chance.randrange(3))
            for key, value in preference.items()
        },
        volumes=objects.mounts(*chance.sample(CLAIM_NAMES, chance.choice([0, 0, 0, 1, 2, 3]))),
        nodeSelector=chance.choice([{}, {}, {}, {"rack": "1"}]),
        topologySpreadConstraints=[
            spread(app(), key, chance.randint(1, 3), "ScheduleAnyway") for key in keys
        ],
    )
    made["spec"]["containers"][0]["image"] = chance.choice(["pause", "big", *IMAGES])
    return made


def record(sandbox, seed, flags):
    """The cluster without its pods, each pod with its node, and the points that were logged."""
    chance, client, placements = random.Random(seed), sandbox.client, []
    others = [
        *(random_node(chance, name) for name in NODE_NAMES),
        *random_storage(chance),
        VM,
        objects.service("web", {"app": "web"}),
        objects.workload("ReplicaSet", "db", pod("", {}, {"labels": {"app": "db"}})),
    ]
    client.create_all(others)
    for each in (each for each in others if each["kind"] == "PersistentVolume"):
        client.request("PATCH", f"{object_path(each)}/status", {"status": each["status"]})
    program = sandbox.start_kube_scheduler(kube_scheduler_settings(), "--v=10", *flags)
    # One at a time, so that the order of its choices is known.
    for index, profile in enumerate([*BY_RELEASE] * PODS_PER_PROFILE):
        manifest = client.create(random_pod(chance, f"p{index:03}", profile))
        eventually(client.all_pods_decided)
        path = f"{PODS}/p{index:03}"
        if node_name := client.request("GET", path)["spec"].get("nodeName"):
            placements.append((manifest, node_name))
        else:
            client.delete_now(path)
    program.kill()
    logged = defaultdict(dict)
    for key, plugin, node_name, score in SCORE_LINE.findall(program.log.read_text()):
        logged[key, plugin][node_name] = int(score)
    client.delete_now(PODS)
    snapshot = read_cluster(find_target(sandbox.kubeconfig, None))
    for each in others:
        client.delete_now(object_path(each))
    return snapshot, placements, logged


def compare_scores(sandbox, seeds, flags=()):
    """Returns the disagreements, and by profile and plugin how many pods it told nodes apart for.

    The sandbox must have no nodes or pods, and is left so. `flags` are for kube-scheduler.
    """
    disagreements, varied = [], defaultdict(Counter)
    for seed in seeds:
        snapshot, placements, logged = record(sandbox, seed, flags)
        for profile in BY_RELEASE:
            found = replay(snapshot, profile, flags, placements, logged, varied[profile])
            disagreements += [f"seed {seed}, {profile}, {each}" for each in found]
    return disagreements, varied


def replay(snapshot, profile, flags, placements, logged, varied):
    """Binds every pod as kube-scheduler did, and first scores those of the profile."""
    (scored,) = BY_RELEASE[profile](snapshot.server.release).tiers
    config = Config(default_profile=profile)
    if LATER_GATES in flags:
        scored = tier(*scored.scorers, StorageCapacity())
        config = Config(profiles={"default": Profile((scored,))})
    scheduler = load(snapshot, config)
    for manifest, node_name in placements:
        if manifest["spec"]["schedulerName"] == profile:
            found = differences(scheduler, scored, manifest, node_name, logged, varied)
            yield from (f"{manifest['metadata']['name']}: {each}" for each in found)
        bound = manifest | {"spec": manifest["spec"] | {"nodeName": node_name}}
        scheduler.handle(events.BoundPodSeen(read_pod(bound)), NOW)


def differences(scheduler, scored, manifest, node_name, logged, varied):
    waiting = read_pod(manifest)
    # A bug in kube-scheduler: NodeResourcesFit scores the incoming pod by its containers alone.
    misread = read_pod(manifest | {"spec": manifest["spec"] | {"resources": None}})
    feasible, names = scheduler.filters.for_pod(waiting).feasible(), scheduler.cluster.table.names
    rows, totals = np.flatnonzero(feasible), Counter()
    for plugin, scorers in PLUGINS.items() if len(rows) > 1 else ():
        context = scheduler.profiles.context(misread if plugin == "NodeResourcesFit" else waiting)
        theirs = [logged[waiting.key, plugin].get(names[row], 0) for row in rows]
        chosen = [each for each in scored.scorers if name_of(each) in scorers]
        given = [e.weight * s for e in chosen if (s := scores_of(e, context, rows)) is not None]
        # A scorer that skips the pod says that all nodes are equal.
        ours = sum(given) if given else np.full(len(rows), theirs[0])
        if ours.tolist() != theirs:
            yield f"{plugin} gives {theirs}, and lambdag {ours.tolist()}"
        varied[plugin] += len(set(theirs)) > 1
        totals.update({names[row]: points for row, points in zip(rows, theirs, strict=True)})
    if misread != waiting:
        return
    context = scheduler.profiles.context(waiting)
    best = names[scheduler.profiles.pipeline(waiting).best(context, feasible).row]
    if totals[best] != totals[node_name]:
        yield f"kube-scheduler chooses {node_name}, and lambdag {best}, which has fewer points"
