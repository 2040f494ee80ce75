"""Each scorer of `kube-default` against the points that kube-scheduler logs for every node."""

import random
import re
from collections import defaultdict

import numpy as np

from lambdag.config.config import Config
from lambdag.config.profiles import BUILT_IN
from lambdag.inputs.live.cluster import read_cluster
from lambdag.kube.client.credentials import find_target
from lambdag.kube.watch.kinds import read_pod
from lambdag.offline.api_server.server import NOW, load
from lambdag.planner import events
from lambdag.sandbox.client import PODS
from lambdag.sandbox.control_plane import open_sandbox
from lambdag.sandbox.manifests import node, pod
from lambdag.scoring.registry import plugin_of
from tests import objects
from tests.helpers import eventually, term
from tests.objects import HOSTNAME, ZONE, pod_term, preferred, required, spread

PLUGINS = {
    "TaintToleration": ["soft-taints"],
    "NodeAffinity": ["node-affinity"],
    "InterPodAffinity": ["pod-affinity"],
    "PodTopologySpread": ["topology-spread", "replica-spread"],
    "NodeResourcesFit": ["least-allocated"],
    "NodeResourcesBalancedAllocation": ["cpu-memory-balance"],
    "ImageLocality": ["image-locality"],
}
SCORE_LINE = re.compile(
    r'"Plugin scored node for pod" pod="(\S+)" plugin="(\w+)" node="(\w+)" score=(\d+)'
)
APPS = ["web", "db", "cache", "loose"]
IMAGES = {"big:latest": 900 * 2**20, "example.com:5000/small:1": 200 * 2**20}


def random_node(chance, name):
    labels = chance.choice([{}, *({ZONE: zone} for zone in "aabbc")]) | {
        "rack": chance.choice("123")
    }
    taints = [
        {"key": key, "effect": "PreferNoSchedule"}
        for key in chance.sample("xyz", chance.randrange(3))
    ]
    size = {"cpu": chance.randint(20, 40), "memory": f"{chance.randint(20, 40)}Gi"}
    made = node(name, size, labels, taints=taints)
    held = chance.sample(sorted(IMAGES), chance.randrange(3))
    made["status"]["images"] = [{"names": [each], "sizeBytes": IMAGES[each]} for each in held]
    return made


def random_pod(chance, name):
    def app():
        return {"app": chance.choice(APPS)}

    def pull():
        return chance.randint(1, 100), pod_term(app(), chance.choice([HOSTNAME, ZONE, "rack"]))

    labels, keys = app(), chance.sample([HOSTNAME, ZONE, "rack"], chance.choice([0, 0, 0, 1, 2]))
    requests = {"cpu": f"{chance.randint(0, 3000)}m", "memory": f"{chance.randint(0, 3000)}Mi"}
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
        dict(chance.sample(sorted(requests.items()), chance.choice([0, 1, 2, 2, 2]))),
        {"labels": labels}
        | (objects.owned_by("ReplicaSet", "db") if labels["app"] == "db" else {}),
        schedulerName="default-scheduler",
        tolerations=[{"key": key, "operator": "Exists"} for key in chance.sample("xyz", 1)],
        affinity={
            key: value
            for preference in chance.sample(preferences, chance.randrange(3))
            for key, value in preference.items()
        },
        nodeSelector=chance.choice([{}, {}, {}, {"rack": "1"}]),
        topologySpreadConstraints=[
            spread(app(), key, chance.randint(1, 3), "ScheduleAnyway") for key in keys
        ],
    )
    made["spec"]["containers"][0]["image"] = chance.choice(["pause", "big", *IMAGES])
    return made


def test_every_scorer_gives_kube_schedulers_points():
    chance = random.Random(0)
    with open_sandbox() as sandbox:
        client = sandbox.client
        client.create_all(random_node(chance, f"n{index}") for index in range(15))
        client.create(objects.service("web", {"app": "web"}))
        client.create(objects.workload("ReplicaSet", "db", pod("", {}, {"labels": {"app": "db"}})))
        program = sandbox.start_kube_scheduler(None, "--v=10")
        placements = {}
        for index in range(120):  # One at a time, so that the order of its choices is known.
            manifest = client.create(random_pod(chance, f"p{index:03}"))
            eventually(client.all_pods_decided)
            path = f"{PODS}/p{index:03}"
            if not (node_name := client.request("GET", path)["spec"].get("nodeName")):
                client.delete_now(path)
            else:
                placements[manifest["metadata"]["name"]] = manifest, node_name
        logged = defaultdict(dict)
        for key, plugin, node_name, score in SCORE_LINE.findall(program.log.read_text()):
            logged[key, plugin][node_name] = int(score)
        client.delete_now(PODS)
        snapshot = read_cluster(find_target(sandbox.kubeconfig, None))

    (tier,) = BUILT_IN["kube-default"].tiers
    members = {each.__struct_config__.tag: each for each in tier.scorers}
    scheduler = load(snapshot, Config(default_profile="kube-default"))
    names, varied = scheduler.cluster.table.names, defaultdict(int)
    for manifest, node_name in placements.values():
        waiting = read_pod(manifest)
        feasible = scheduler.filters.for_pod(waiting).feasible()
        rows, totals = np.flatnonzero(feasible), defaultdict(int)
        context = scheduler.profiles.context(waiting)
        for plugin, scorers in PLUGINS.items() if len(rows) > 1 else ():
            theirs = [logged[waiting.key, plugin].get(names[row], 0) for row in rows]
            ours = np.zeros(len(rows))
            chosen = [members[name] for name in scorers]
            if any(
                plugin_of(each).score(each, context, rows, each.weight, ours) for each in chosen
            ):
                assert ours.tolist() == theirs, (waiting.key, plugin)
            else:
                assert len(set(theirs)) == 1, (waiting.key, plugin)
            varied[plugin] += len(set(theirs)) > 1
            for row, points in zip(rows, theirs, strict=True):
                totals[names[row]] += points
        best = scheduler.profiles.pipeline(waiting).best(context, feasible).row
        assert totals[names[best]] == totals[node_name]
        bound = manifest | {"spec": manifest["spec"] | {"nodeName": node_name}}
        scheduler.handle(events.BoundPodSeen(read_pod(bound)), NOW)
    assert min(varied.values()) > 20
