"""What each scorer's record declares is true, and a new scorer needs only two pieces."""

import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import lambdag
from lambdag.config import scorers
from lambdag.config.config import NodeSelector
from lambdag.config.device_settings import DeviceSettings
from lambdag.config.dimensions import Dimension
from lambdag.config.network_settings import TopologySettings
from lambdag.config.profiles import PROFILE_KEY
from lambdag.kube.watch.kinds import read_node
from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY
from lambdag.model.pods.pod import Pod
from lambdag.sandbox import manifests
from lambdag.scoring import registry
from lambdag.scoring.plugin import PLUGINS, ByNode, Scope
from tests import objects
from tests.device_manifests import claim, claiming, want
from tests.gpus import at_least, gpus
from tests.helpers import GPU, term
from tests.objects import HOSTNAME, ZONE
from tests.unit import harness
from tests.unit.device_harness import Devices
from tests.unit.harness import pod

FIELDS = frozenset(Pod.__struct_fields__)
IDENTITY = {"uid", "namespace", "name", "node_name"}
WEB = {"labels": {"app": "web"}, "annotations": {"iops": "6"}}
GANG = {"labels": {GANG_KEY: "g"}, "annotations": {SIZE_KEY: "2"}}
ROWS = np.arange(6)
AFFINITY = objects.preferred("podAffinity", (5, objects.pod_term({"app": "web"}, ZONE)))
PLACED = [
    pod("web-0", {"cpu": 2, "memory": "9Gi"}, WEB, nodeName="n0", affinity=AFFINITY),
    pod("web-1", {}, WEB | {"deletionTimestamp": "2026-01-01T00:00:00Z"}, nodeName="n1"),
    pod("web-2", {"cpu": 1}, WEB | {"namespace": "other"}, nodeName="n2"),
    pod("daemon", {"cpu": 1}, objects.owned_by("DaemonSet", "d"), nodeName="n2"),
    pod("static", {}, {"annotations": {"kubernetes.io/config.mirror": "x"}}, nodeName="n5"),
    pod("gpu", {"cpu": 7, GPU: 3}, nodeName="n3", nodeSelector={ZONE: "z0"}),
    pod("claimant", nodeName="n4", nodeSelector={ZONE: "z1"}, resourceClaims=claiming("old")),
    *(pod(f"member-{n}", metadata=GANG, nodeName=f"n{n}") for n in (0, 1)),
]
WAITING = [
    pod("bare", {}),
    pod("replica", {"cpu": 1, "memory": "1Gi"}, WEB | objects.owned_by("ReplicaSet", "web")),
    pod("gpu-user", {"cpu": 1, GPU: 1}, {"annotations": {PROFILE_KEY: "pack"}}, priority=3),
    pod("device-user", resourceClaims=claiming("new")),
    pod("flexible", resourceClaims=claiming("either")),
    pod("disk-user", volumes=objects.mounts("data")),
    pod(
        "choosy",
        metadata=WEB,
        affinity=AFFINITY | objects.preferred("nodeAffinity", (1, term(HOSTNAME, "In", "n1"))),
        topologySpreadConstraints=[objects.spread({"app": "web"}, when="ScheduleAnyway")],
    ),
]
STORAGE = objects.storage_class("s"), objects.claim("data", "s"), objects.volume("v", "s", 2)
every_scorer = pytest.mark.parametrize("kind", scorers.BY_NAME.values(), ids=scorers.BY_NAME)


def cluster_with(placed):
    """One in which every scorer scores some pod of `WAITING`."""
    nodes = []
    for n in ROWS.tolist():
        size = {"cpu": 8 + n, "memory": "32Gi", GPU: 4 * (n % 2)}
        labels = {ZONE: f"z{n % 3}", "half": f"h{n % 3 // 2}", "iops": "10"}
        taints = [{"key": "k", "effect": "PreferNoSchedule"}] * (n == 2)
        made = manifests.node(f"n{n}", size, labels, taints=taints)
        made["status"]["images"] = [{"names": ["pause:latest"], "sizeBytes": 2**29 * (n % 2)}]
        nodes.append(read_node(made))
    return (
        Devices(
            *(gpus(f"n{n}", 2, gibibytes=16 + n) for n in ROWS),
            claim("old"),
            claim("new"),
            claim("either", [want(at_least(18)), want()]),
            objects.service("web", WEB["labels"]),
            nodes=nodes,
            prefer=(NodeSelector({ZONE: "z1"}),),
            dimensions=(Dimension("iops", pod_annotation="iops", node_label="iops"),),
            devices=DeviceSettings(prefer=(at_least(18),)),
            topology=TopologySettings(labels=(ZONE, "half")),
        )
        .having(*STORAGE)
        .running(*placed)
    )


def scores_of(kind, context, rows=ROWS):
    scores = harness.scores_of(kind(), context, rows)
    return None if scores is None else scores.tolist()


def all_scores(kind, placed, rows=ROWS):
    scheduler = cluster_with(placed).scheduler
    for each in WAITING:
        scheduler.cluster.demand.add_waiting(each, +1)
    return [scores_of(kind, scheduler.profiles.context(each), rows) for each in WAITING]


def recording(original, reads):
    class Recording(Pod, frozen=True):
        def __getattribute__(self, name):
            reads.update(FIELDS & {name})
            return object.__getattribute__(self, name)

    return Recording(**{name: getattr(original, name) for name in FIELDS})


def test_every_scorer_has_a_record_that_names_real_fields():
    assert set(PLUGINS) == set(scorers.BY_NAME.values())
    assert registry.READS | registry.READS_OF_OTHERS <= FIELDS
    assert all(PLUGINS[kind].term for kind in PLUGINS if kind.packs)


@every_scorer
def test_a_scorer_reads_only_the_fields_that_it_declares(kind):
    scheduler, scored = cluster_with(PLACED).scheduler, []
    for each in WAITING:
        scheduler.cluster.demand.add_waiting(each, +1)
        context = scheduler.profiles.context(recording(each, reads := set()))
        assert reads <= {"uid", *registry.PIPELINE_READS}
        reads.clear()
        scored.append(scores_of(kind, context))
        assert reads <= {"uid", *PLUGINS[kind].reads}
    assert any(scored)


@every_scorer
def test_no_score_rests_on_an_undeclared_field_of_a_placed_pod(kind):
    kept = {*IDENTITY, *registry.PIPELINE_READS_OF_OTHERS, *PLUGINS[kind].reads_of_others}
    stripped = [Pod(**{name: getattr(each, name) for name in kept}) for each in PLACED]
    assert all_scores(kind, stripped) == all_scores(kind, PLACED)


def kept_scores(placed, scope, rows):
    """The raw scores of that scope, by scorer and pod."""
    scheduler, found = cluster_with(placed).scheduler, {}
    for each in WAITING:
        scheduler.cluster.demand.add_waiting(each, +1)
    for each, (kind, plugin) in itertools.product(WAITING, PLUGINS.items()):
        score = plugin.prepare(kind(), context := scheduler.profiles.context(each))
        if isinstance(score, ByNode) and score.scope is scope:
            found[kind, each.name] = score.score(context, np.array(rows)).tolist()
    return found


@pytest.mark.parametrize("scope", [Scope.STATIC, Scope.USAGE])
def test_a_score_that_is_kept_rests_neither_on_other_candidates_nor_on_their_pods(scope):
    whole = kept_scores(PLACED, scope, ROWS)
    assert len({kind for kind, _ in whole}) >= 5
    for row in ROWS.tolist():
        # The others go to one node, and so still count as demand.
        elsewhere = f"n{(row + 1) % len(ROWS)}"
        stays = {f"n{row}"} if scope is Scope.USAGE else ()
        moved = [e if e.node_name in stays else replace(e, node_name=elsewhere) for e in PLACED]
        assert kept_scores(moved, scope, [row]) == {key: [s[row]] for key, s in whole.items()}


NEW_SETTINGS = '''

class LongNames(Scorer, frozen=True):
    """Nodes with longer names."""

    per_letter: float = 1
'''
NEW_PLUGIN = """
from lambdag.config import scorers
from lambdag.scoring.plugin import ByNode, Scope, scorer

@scorer(scorers.LongNames, reads=("gates",))
def long_names(settings, context):
    names = context.cluster.table.names
    return ByNode(lambda _, rows: [settings.per_letter * len(names[r]) for r in rows], Scope.STATIC)
"""
USE_OF_IT = """
from lambdag.config import document
from lambdag.scoring.registry import READS
from tests.unit.harness import Harness, node, pod

tiers = [{"scorers": [{"name": "long-names", "perLetter": 2}]}]
config = document.config_from_document(document.HEADER | {"profiles": {"own": {"tiers": tiers}}})
harness = Harness(node("a"), node("longest"), node("long"), profile=config.profiles["own"])
print(*harness.plan(*(pod(f"p{n}") for n in range(5))).values())
print("gates" in READS, "LongNames" in document.json_schema()["$defs"])
"""


def test_a_new_scorer_needs_only_its_settings_and_its_plugin(tmp_path):
    source, copy = Path(lambdag.__file__).parent, tmp_path / "lambdag"
    copy.mkdir()
    (tmp_path / "tests").symlink_to(Path(__file__).parents[1])
    for each in source.iterdir():
        if each.name in ("config", "scoring"):
            shutil.copytree(each, copy / each.name)
        else:  # Linked, so that the compiled kernels are found.
            (copy / each.name).symlink_to(each)
    with (copy / "config/scorers.py").open("a") as file:
        file.write(NEW_SETTINGS)
    (copy / "scoring/plugins/long_names.py").write_text(NEW_PLUGIN)
    output = subprocess.check_output([sys.executable, "-c", USE_OF_IT], cwd=tmp_path, text=True)
    assert output.split() == ["longest"] * 4 + ["long", "True", "True"]
