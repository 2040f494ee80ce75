"""The topology annotations of Kueue and KAI."""

import copy
import json

import pytest

from lambdag.config.config import Config
from lambdag.config.network_settings import GangSettings
from lambdag.inputs.live.trimming import Trimmer
from lambdag.kube.watch.kinds import read_pod
from lambdag.model.api import wire
from lambdag.model.gangs.spec import GANG_KEY, INVALID_GANG, SIZE_KEY, WAITING_FOR_GANG
from lambdag.operator.admission import mutation
from lambdag.sandbox import manifests
from tests import jobs
from tests.jobs import KUEUE, LWS, entry, template
from tests.networks import LEAF, SPINE, WHOLE, in_volcano_group, leaf_nodes, members, volcano_group
from tests.objects import manifest, owned_by
from tests.unit.gang_harness import Gangs, placed
from tests.unit.test_job_kinds import names, resolved
from tests.unit.test_subgroups import CPU_POOL, ON_CPU_POOL, leaf

REQUIRED, PREFERRED = f"{KUEUE}/podset-required-topology", f"{KUEUE}/podset-preferred-topology"
SLICE, SLICE_SIZE = f"{KUEUE}/podset-slice-required-topology", f"{KUEUE}/podset-slice-size"
KAI_REQUIRED = "kai.scheduler/topology-required-placement"
KAI_PREFERRED = "kai.scheduler/topology-preferred-placement"
SEGMENT = "kai.scheduler/segment-topology-required-placement"
SEGMENT_SIZE = "kai.scheduler/segment-size"
either_way = pytest.mark.parametrize("infer", [True, False], ids=["inferring", "not inferring"])


def asking(annotations, **spec):
    return template(annotations=annotations, **spec)


def plain_job(name, count, source, *, is_indexed=True):
    owner = "batch/v1", "Job", name
    spec = {"parallelism": count, "completions": count, "template": source}
    indexes = [{"batch.kubernetes.io/job-completion-index": str(n)} for n in range(count)]
    pods = [
        jobs.made(f"{name}-{n}", source, owner, None, each if is_indexed else None)
        for n, each in enumerate(indexes)
    ]
    return jobs.Job(manifest(*owner, "default", spec=spec), [pods])


def in_group(annotations):
    job = plain_job("x", 4, asking(annotations))
    return jobs.Job(volcano_group("v", 4), jobs.marked(job, **in_volcano_group("v")).stages)


# Each has four pods of one template, from its annotations. They come last.
OF_FOUR = {
    "Job": lambda a: plain_job("x", 4, asking(a)),
    "Job with no index": lambda a: plain_job("x", 4, asking(a), is_indexed=False),
    "labelled Job": lambda a: plain_job("x", 4, asking(a, labels={GANG_KEY: "g"})),
    "PodGroup": in_group,
    "JobSet": lambda a: jobs.job_set("x", entry("a", 4, 1, asking(a))),
    "PyTorchJob": lambda a: jobs.training_job(
        "x", {"Master": (1, ON_CPU_POOL), "Worker": (4, asking(a))}
    ),
    "MPIJob": lambda a: jobs.mpi_job("x", 4, ON_CPU_POOL, asking(a)),
    "RayCluster": lambda a: jobs.ray_cluster("x", 4, asking(a), ON_CPU_POOL),
    "multi-host": lambda a: jobs.ray_cluster("x", 2, asking(a), ON_CPU_POOL, hosts=2),
    "LeaderWorkerSet": lambda a: jobs.leader_worker_set("x", 5, asking(a), ON_CPU_POOL),
}


def cluster(sizes, *others, infer=True):
    nodes = [
        each for name, count in zip("abcd", sizes, strict=False) for each in leaf_nodes(name, count)
    ]
    return Gangs(CPU_POOL, *nodes, *others, gangs=GangSettings(infer=infer))


def leaves(outcomes, pods):
    return [leaf(placed(outcomes).get(pod["metadata"]["name"], "")) for pod in pods]


@either_way
@pytest.mark.parametrize("key", [REQUIRED, KAI_REQUIRED])
@pytest.mark.parametrize("kind", OF_FOUR)
def test_a_required_topology_holds_for_its_template_and_is_never_given_up(kind, key, infer):
    job = OF_FOUR[kind]({key: LEAF})
    harness = cluster([3, 3], job.owner, infer=infer)
    assert not placed(harness.settle(*job.pods))
    assert not placed(harness.settle(after=86_400) | harness.settle(after=86_400))
    outcomes = harness.settle(leaf_nodes("b", 4)[3])
    assert sorted(placed(outcomes)) == names(job.pods)
    assert leaves(outcomes, job.pods[-4:]) == ["b"] * 4


@pytest.mark.parametrize("key", [PREFERRED, KAI_PREFERRED])
@pytest.mark.parametrize("kind", OF_FOUR)
def test_a_preferred_topology_is_kept_if_it_can_be(kind, key):
    job = OF_FOUR[kind]({key: LEAF})
    outcomes = cluster([3, 4], job.owner).settle(*job.pods)
    assert leaves(outcomes, job.pods[-4:]) == ["b"] * 4
    outcomes = cluster([3, 1], job.owner).settle(*job.pods)
    assert sorted(placed(outcomes)) == names(job.pods)


@pytest.mark.parametrize(
    "annotations",
    [
        {SLICE: LEAF, SLICE_SIZE: "2"},
        {SEGMENT: LEAF, SEGMENT_SIZE: "2"},
        {f"{SLICE}-constraints": json.dumps([{"topology": LEAF, "size": 2}])},
    ],
    ids=["slice", "segment", "layers"],
)
@pytest.mark.parametrize("kind", OF_FOUR)
def test_each_slice_is_in_one_domain(kind, annotations):
    job = OF_FOUR[kind](annotations)
    if kind == "LeaderWorkerSet":
        job = jobs.marked(job, annotations={f"{LWS}/subgroup-policy-type": "LeaderExcluded"})
    harness = cluster([3, 1], job.owner)
    assert not placed(harness.settle(*job.pods))
    found = leaves(harness.settle(leaf_nodes("b", 2)[1]), job.pods[-4:])
    assert "".join(found) in ("aabb", "bbaa")


@pytest.mark.parametrize("is_indexed", [True, False])
def test_a_replacement_joins_its_slice(is_indexed):
    job = plain_job("x", 4, asking({SLICE: LEAF, SLICE_SIZE: "2"}), is_indexed=is_indexed)
    harness = cluster([2, 2], job.owner)
    node = harness.settle(*job.pods)["x-1"]
    again = copy.deepcopy(job.pods[1])
    again["metadata"]["name"] = "x-z"
    harness.bind().delete("x-1").add(manifests.pod("other", WHOLE, nodeName=node))
    assert not placed(harness.settle(again, *leaf_nodes("c", 2)))
    assert harness.delete("other").settle() == {"x-z": node}


def test_a_slice_of_a_job_set_is_one_job_by_default():
    job = jobs.job_set("x", entry("a", 2, 2, asking({SLICE: LEAF, REQUIRED: SPINE})))
    found = leaves(cluster([3, 1, 2], job.owner).settle(*job.pods), job.pods)
    assert "".join(found) in ("aacc", "ccaa")


def test_the_first_segment_of_a_leader_worker_set_has_its_leader():
    job = jobs.leader_worker_set("x", 5, asking({SEGMENT: LEAF}), template())
    job = jobs.marked(job, annotations={f"{LWS}/subgroup-size": "2"})
    assert "".join(leaves(cluster([2, 1, 3], job.owner).settle(*job.pods), job.pods)) == "cccaa"


@pytest.mark.parametrize(
    ("annotations", "is_shared"),
    [
        ({REQUIRED: LEAF}, False),
        ({REQUIRED: LEAF, f"{KUEUE}/podset-group-name": "g"}, True),
        ({KAI_REQUIRED: LEAF}, True),
    ],
)
def test_whether_two_templates_share_a_domain(annotations, is_shared):
    job = jobs.job_set("x", *(entry(name, 1, 2, asking(annotations)) for name in "pq"))
    assert len(placed(cluster([2, 2], job.owner).settle(*job.pods))) == (0 if is_shared else 4)
    assert len(placed(cluster([2, 4], job.owner).settle(*job.pods))) == 4


@either_way
@pytest.mark.parametrize("kind", ["Job", "labelled Job", "JobSet", "MPIJob", "RayCluster"])
def test_the_owner_may_state_kais_placement(kind, infer):
    job = OF_FOUR[kind]({})
    job.owner["metadata"]["annotations"] = {KAI_REQUIRED: LEAF}
    harness = cluster([3, 3], job.owner, infer=infer)
    assert not placed(harness.settle(*job.pods))
    assert leaves(harness.settle(leaf_nodes("b", 4)[3]), job.pods[-4:]) == ["b"] * 4


def _ready_first(worker, leader=None):
    return jobs.leader_worker_set("x", 3, worker, leader, startupPolicy="LeaderReady")


def _placed_by_owner(job):
    job.owner["metadata"]["annotations"][KAI_REQUIRED] = LEAF
    return job


@pytest.mark.parametrize(
    "job",
    [
        _ready_first(asking({REQUIRED: LEAF, f"{KUEUE}/podset-group-name": "g"})),
        _ready_first(asking({KAI_REQUIRED: LEAF})),
        _ready_first(asking({SEGMENT: LEAF, SEGMENT_SIZE: "3"}), template()),
        _placed_by_owner(_ready_first(template())),
        jobs.job_set("x", entry("w", 1, 3, asking({SLICE: LEAF})), exclusive=SPINE),
    ],
    ids=["group", "placement", "segment", "owner", "slice"],
)
def test_a_leader_that_goes_first_takes_a_domain_in_which_its_followers_fit(job):
    harness = cluster([2, 2], job.owner)
    leader, followers = job.stages
    assert not placed(harness.settle(*leader))
    assert leaves(harness.settle(leaf_nodes("b", 3)[2]), leader) == ["b"]
    assert leaves(harness.bind().settle(*followers), followers) == ["b", "b"]


def test_an_annotation_that_only_some_pods_have_does_not_split_the_job():
    job = OF_FOUR["PyTorchJob"]({})
    for pod in job.pods[1:]:
        pod["metadata"]["annotations"][REQUIRED] = LEAF
    assert leaves(cluster([3, 4], job.owner).settle(*job.pods), job.pods) == ["cpu", *"bbbb"]


@pytest.mark.parametrize("kind", OF_FOUR)
def test_kueues_choice_stands(kind):
    """The nodes lack the label, and the slices are not by rank, so ours would differ."""
    job = OF_FOUR[kind]({REQUIRED: "example.com/block", SLICE: LEAF, SLICE_SIZE: "2"})
    chosen = dict(zip(names(job.pods[-4:]), ["a-0", "b-0", "a-1", "b-1"], strict=True))
    for pod in job.pods[-4:]:
        pod["spec"]["nodeSelector"] = {"kubernetes.io/hostname": chosen[pod["metadata"]["name"]]}
    harness = cluster([2, 2], job.owner)
    assert chosen.items() <= harness.settle(*job.pods).items()
    gang = resolved(harness, next(iter(chosen))).gang
    assert gang is None or gang.source != "workload"


@pytest.mark.parametrize("owner", [{}, owned_by("ReplicaSet", "r", "r")], ids=["bare", "replica"])
@pytest.mark.parametrize("key", [REQUIRED, KAI_REQUIRED, SLICE, SEGMENT])
def test_a_pod_with_no_gang_is_refused_by_name_and_not_opted_in(key, owner):
    (pod,) = members("p", 1, owner | {"annotations": {key: LEAF}})
    saved = {"kind": "Pod"} | Trimmer(Config()).trimmed(pod, wire.Pod)
    harness = cluster([1])
    assert key in harness.settle(saved)["p-0"]
    assert harness.reasons == {"p-0": INVALID_GANG}
    assert key in mutation.why_unplaceable(read_pod(pod), None)
    (of_a_job,) = plain_job("x", 1, asking({key: LEAF})).pods
    assert not mutation.why_unplaceable(read_pod(of_a_job), None)


@pytest.mark.parametrize(
    ("annotations", "spec"),
    [
        ({PREFERRED: LEAF}, {}),
        ({KAI_PREFERRED: "not a label"}, {}),
        ({f"{KUEUE}/podset-unconstrained-topology": "true"}, {}),
        ({REQUIRED: LEAF}, {"nodeSelector": {LEAF: "a"}}),
    ],
)
def test_a_pod_with_no_gang_runs_if_nothing_is_left_to_honour(annotations, spec):
    pods = members("p", 1, {"annotations": annotations}, **spec)
    assert cluster([1]).settle(*pods) == {"p-0": "a-0"}


def test_a_missing_request_comes_before_a_missing_gang():
    pods = members("p", 1, {"annotations": {"gpu-fraction": "0.5", KAI_REQUIRED: "rack"}})
    assert "gpu-fraction" in cluster([1]).settle(*pods)["p-0"]


@pytest.mark.parametrize("kind", ["Job", "JobSet", "LeaderWorkerSet"])
def test_a_required_topology_waits_for_a_missing_owner_by_name(kind):
    job, harness = OF_FOUR[kind]({REQUIRED: LEAF}), cluster([4])
    last = job.pods[-1]["metadata"]["name"]
    assert REQUIRED in harness.settle(*job.pods[-4:])[last]
    assert harness.reasons[last] == WAITING_FOR_GANG
    assert len(placed(harness.settle(job.owner, *job.pods[:-4]))) == len(job.pods)


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({REQUIRED: "not a label"}, f"{REQUIRED} must name a node label"),
        ({SLICE: LEAF}, f"{SLICE} needs a size"),
        ({SEGMENT: LEAF, SEGMENT_SIZE: "0"}, f"{SEGMENT_SIZE} must be 1 or more"),
        ({f"{SLICE}-constraints": "["}, "must list each layer's topology and size"),
        ({SLICE: LEAF, SLICE_SIZE: "2", SEGMENT: LEAF, SEGMENT_SIZE: "3"}, "cuts across"),
    ],
)
def test_a_required_topology_that_makes_no_sense_names_the_cause(annotations, cause):
    job = OF_FOUR["Job"](annotations)
    harness = cluster([4], job.owner)
    assert cause in harness.settle(*job.pods)["x-0"]
    assert set(harness.reasons.values()) == {INVALID_GANG}


def test_a_required_label_that_no_node_has_waits_for_an_autoscaler():
    job = OF_FOUR["Job"]({KAI_REQUIRED: "rack"})
    harness = cluster([4], job.owner)
    assert "of rack, but no node has that label" in harness.settle(*job.pods)["x-0"]
    assert set(harness.reasons.values()) == {"Unschedulable"}


def test_a_label_key_may_be_longer_than_other_values():
    key = f"{'network.' * 10}example.com/rack"
    nodes = leaf_nodes("a", 3)
    for node, rack in zip(nodes, "xyx", strict=True):
        node["metadata"]["labels"][key] = rack
    stated = {"labels": {GANG_KEY: "g"}, "annotations": {SIZE_KEY: "2", REQUIRED: key}}
    pods = members("p", 2, stated)
    assert sorted(Gangs(*nodes).settle(*pods).values()) == ["a-0", "a-2"]
    assert read_pod(pods[0]).annotations[REQUIRED] == key
