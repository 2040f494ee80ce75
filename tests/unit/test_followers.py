"""A leader goes only where its followers fit, and their room is held until they come."""

import copy
import sys

import pytest

from lambdag.config.network_settings import GangSettings
from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.model import catalog
from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY, TIER_KEY
from lambdag.model.values import times
from lambdag.offline.api_server import reserving
from lambdag.planner import actions, events
from lambdag.planner.daemons import RESERVE_SECONDS
from lambdag.sandbox import manifests
from tests import gpus, jobs
from tests.device_manifests import claim as device_claim
from tests.device_manifests import device_class, from_templates, resource_slice, want
from tests.extended import BACKING, gpu_node
from tests.helpers import GPU
from tests.networks import LEAF, SPINE, WHOLE, filling, in_volcano_group, leaf_nodes, volcano_group
from tests.objects import (
    claim,
    claim_ref,
    claim_spec,
    manifest,
    mounts,
    owned_by,
    pod_term,
    required,
    storage_class,
    volume,
)
from tests.unit import move_harness
from tests.unit.gang_harness import Gangs, placed
from tests.unit.harness import all_holds, gone
from tests.unit.move_harness import World, ours, replica
from tests.unit.test_device_claims import owned
from tests.unit.test_gang_release import controller

HOLD, WAIT = 1800, 120
RACKS = [*leaf_nodes("a", 2), *leaf_nodes("b", 3)]
IN_ONE_LEAF = jobs.template(annotations={TIER_KEY: "1"})


def lws(name="x", size=3, **spec):
    return jobs.leader_worker_set(name, size, startupPolicy="LeaderReady", **spec)


def in_order(name="x"):
    return jobs.job_set(name, jobs.entry("ps", 1, 1), jobs.entry("w", 1, 2), in_order=True)


def ordered(name="x", count=3):
    source = jobs.template(labels={GANG_KEY: name}, annotations={SIZE_KEY: str(count)})
    return jobs.stateful_set(name, count, source)


def with_affinity(job):
    """With the terms that the webhook for an exclusive topology gives each leader."""
    for pod in job.stages[0]:
        pod["metadata"]["labels"]["job-key"] = key = pod["metadata"]["name"]
        others = [{"key": "job-key", "operator": "Exists"}]
        others += [{"key": "job-key", "operator": "NotIn", "values": [key]}]
        term = {"topologyKey": LEAF, "labelSelector": {"matchExpressions": others}}
        own = pod_term({"job-key": key}, LEAF)
        pod["spec"]["affinity"] = required("podAntiAffinity", term) | required("podAffinity", own)
    return job


def volcano_tasks(name):
    tasks = [
        {"name": "ps", "replicas": 1},
        {"name": "w", "replicas": 2, "dependsOn": {"name": ["ps"]}},
    ]
    version, source = "batch.volcano.sh/v1alpha1", jobs.template()
    spec = {"tasks": [each | {"template": source} for each in tasks]}
    stages = [
        [
            jobs.made(
                f"{name}-{each['name']}-{index}",
                source,
                (version, "Job", name),
                {"volcano.sh/job-name": name},
                in_volcano_group(name, each["name"])["annotations"],
            )
            for index in range(each["replicas"])
        ]
        for each in tasks
    ]
    return jobs.Job(manifest(version, "Job", name, "default", spec=spec), stages)


KINDS = {
    "LeaderReady": lws,
    "under Kueue": lambda name: jobs.under_kueue(lws(name)),
    "exclusive group": lambda name: jobs.leader_worker_set(name, 3, exclusive=LEAF),
    "JobSet in order": in_order,
    "dependsOn": lambda name: jobs.job_set(
        name, jobs.entry("ps", 1, 1), jobs.entry("w", 1, 2, ps="Ready")
    ),
    "exclusive Job": lambda name: jobs.job_set(name, jobs.entry("w", 1, 3), exclusive=LEAF),
    "launcher last": lambda name: jobs.mpi_job(name, 2, jobs.template(), is_launcher_last=True),
    "ordered StatefulSet": ordered,
}


def first(job):
    return [job.owner, *job.stages[0]]


def names(pods):
    return [pod["metadata"]["name"] for pod in pods]


def held(gangs):
    return sorted(each.node_name for each in all_holds(gangs.scheduler))


def edited(pod, **spec):
    return pod | {"spec": pod["spec"] | spec}


def services(nodes):
    return [
        pod | {"metadata": pod["metadata"] | owned_by("ReplicaSet", "web")}
        for pod in filling(nodes)
    ]


def in_cloud(nodes):
    """Nodes that an autoscaler could add to."""
    return [node | {"spec": {"providerID": "aws:///i-0"}} for node in nodes]


def begun(job, nodes=RACKS, **config):
    gangs = Gangs(*nodes, **config)
    assert len(placed(gangs.settle(*first(job)))) == len(job.stages[0])
    gangs.bind().plan()
    return gangs


@pytest.mark.parametrize("kind", KINDS)
def test_of_two_jobs_that_do_not_fit_together_one_is_whole_and_the_other_holds_nothing(kind):
    x, y, gangs = KINDS[kind]("x"), KINDS[kind]("y"), Gangs(*leaf_nodes("a", 5))
    outcomes = gangs.settle(*first(x), *first(y))
    assert sorted(placed(outcomes)) == names(x.stages[0])
    message = outcomes[names(y.pods)[0]]
    assert "needs room for 3 pods" in message
    assert "has room for 2." in message
    assert "that its controller has yet to make" in message
    for stage in x.stages[1:]:
        room = held(gangs.bind())
        found = placed(gangs.settle(*stage))
        assert sorted(found) == names(stage)
        assert set(found.values()) <= set(room)
    assert not placed(gangs.bind().settle())
    assert held(gangs) == []
    assert sorted(placed(gangs.delete(*names(x.pods)).settle())) == names(y.stages[0])


@pytest.mark.parametrize(
    "job",
    [KINDS["exclusive group"]("x"), KINDS["exclusive Job"]("x"), lws(worker=IN_ONE_LEAF)],
    ids=["group", "Job", "hard tier"],
)
def test_a_leader_goes_to_the_domain_in_which_its_followers_fit(job):
    gangs = Gangs(*RACKS)
    (leader,) = placed(gangs.settle(*first(job))).values()
    assert sorted([leader, *held(gangs)]) == ["b-0", "b-1", "b-2"]
    workers = [edited(pod, nodeSelector={LEAF: "b"}) for pod in job.stages[1]]
    assert len(placed(gangs.bind().settle(*workers))) == 2


def test_each_exclusive_job_of_a_set_gets_a_domain_to_itself():
    small = jobs.template({GPU: 4})
    job = with_affinity(jobs.job_set("x", jobs.entry("w", 2, 2, small), exclusive=LEAF))
    gangs = Gangs(*RACKS)
    leaders = placed(gangs.settle(*first(job))).values()
    assert sorted(each[0] for each in leaders) == [each[0] for each in held(gangs)] == ["a", "b"]


def test_exclusive_subgroups_with_no_pod_yet_each_get_a_domain():
    job = with_affinity(lws(size=6, worker=jobs.template({GPU: 1})))
    job = jobs.marked(job, {f"{jobs.LWS}/subgroup-index": "0"}, {f"{jobs.LWS}/subgroup-size": "2"})
    job.owner["metadata"]["annotations"] = {f"{jobs.LWS}/subgroup-exclusive-topology": LEAF}
    gangs = Gangs(*RACKS)
    assert not placed(gangs.settle(*first(job)))
    assert placed(gangs.settle(*leaf_nodes("c", 1)))
    holds = all_holds(gangs.scheduler)
    assert {each.node_name[0] for each in holds} == {"a", "b", "c"}
    assert sorted(dict(each.requests)[GPU] for each in holds) == [1, 2, 2]


def test_followers_rules_see_the_labels_that_their_controller_adds():
    term = pod_term({f"{jobs.LWS}/name": "x"}, matchLabelKeys=[f"{jobs.LWS}/group-index"])
    worker = jobs.template(jobs.SMALL, affinity=required("podAntiAffinity", term))
    gangs = Gangs(*leaf_nodes("a", 3))
    for group in range(2):
        job = lws(group=group, leader=jobs.template(jobs.SMALL), worker=worker)
        (leader,) = placed(gangs.settle(*first(job))).values()
        own = [h.node_name for h in all_holds(gangs.scheduler) if h.title.endswith(f"x-{group}")]
        assert sorted([leader, *own]) == ["a-0", "a-1", "a-2"]


def test_the_room_is_held_against_the_same_priority_while_followers_arrive_gated_one_by_one():
    job = lws()
    gangs = begun(job, leaf_nodes("a", 3))
    room, gates = held(gangs), [{"name": f"{jobs.KUEUE}/admission"}]
    message = gangs.settle(manifests.pod("other", WHOLE))["other"]
    assert "is held for the coming pods of gang default/x-0." in message
    for pod in job.stages[1]:
        assert not placed(gangs.settle(edited(pod, schedulingGates=gates)))
    for pod in job.stages[1]:
        assert held(gangs) == room
        metadata = {"uid": pod["metadata"]["name"], "resourceVersion": "2"}
        found = gangs.plan(read_pod(pod | {"metadata": pod["metadata"] | metadata}), after=11)
    assert sorted(placed(found).values()) == room


@pytest.mark.parametrize("cause", ["leader", "owner", "time", "misfit"])
def test_the_room_is_given_back(cause):
    job = lws()
    gangs = begun(job, leaf_nodes("a", 3))
    assert not placed(gangs.settle(manifests.pod("other", WHOLE), after=HOLD - 60))
    if cause == "leader":
        gangs.delete("x-0")
    elif cause == "owner":
        gangs.send(gone(job.owner))
    elif cause == "misfit":
        gangs.add(*(edited(pod, nodeSelector={LEAF: "z"}) for pod in job.stages[1]))
    else:
        assert gangs.scheduler.next_plan() <= gangs.now + 60
    assert list(placed(gangs.settle(after=60 * (cause == "time")))) == ["other"]
    assert held(gangs) == []


def test_a_pod_group_waits_for_room_for_its_later_tasks():
    job, nodes = volcano_tasks("x"), leaf_nodes("a", 3)
    gangs = Gangs(*nodes, *filling(nodes[:1]), volcano_group("x", 3))
    assert not placed(gangs.settle(*first(job)))
    assert list(placed(gangs.delete("on-a-0").settle())) == ["x-ps-0"]
    assert len(held(gangs)) == 2


def test_the_room_is_given_back_when_the_leaders_binding_fails():
    gangs = Gangs(*RACKS, *first(lws()))
    gangs.plan()
    (bind,) = gangs.of(actions.Bind)
    gangs.send(events.BindFailed(bind.pod, "refused"))
    gangs.plan()
    assert held(gangs) == [bind.node_name]
    assert placed(gangs.settle(after=2))
    assert len(held(gangs)) == 2


def test_a_later_stage_whose_binding_fails_leaves_the_next_its_room():
    job = ordered()
    gangs = begun(job, leaf_nodes("a", 3))
    room = held(gangs)
    gangs.add(*job.stages[1]).plan()
    gangs.send(events.BindFailed(gangs.of(actions.Bind)[0].pod, "refused"))
    gangs.plan()
    assert held(gangs) == room
    assert list(placed(gangs.settle(manifests.pod("other", WHOLE)))) == ["x-1"]


def test_followers_keep_their_room_while_their_volumes_are_made():
    job = lws()
    gangs = begun(job, leaf_nodes("a", 3))
    workers = [edited(pod, volumes=mounts(*names([pod]))) for pod in job.stages[1]]
    assert not placed(gangs.settle(manifests.pod("other", WHOLE), *workers))
    gangs.settle(storage_class("fast"), *(claim(each, "fast") for each in names(workers)))
    assert sorted(each.pod.name for each in gangs.of(actions.ClaimVolumes)) == names(workers)


def with_scratch(volume_count):
    """A job with an ephemeral volume, its pods' claims, and local volumes in the larger rack."""
    scratch = {"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("local")}}}
    job = lws(worker=jobs.template(volumes=[scratch]))
    claims = [
        [claim(f"{name}-v", "local", metadata=owned_by("Pod", name, name)) for name in names(stage)]
        for stage in job.stages
    ]
    volumes = [volume(f"v{n}", "local", at={LEAF: "b"}) for n in range(volume_count)]
    return job, claims, [storage_class("local", "kubernetes.io/no-provisioner"), *volumes]


def test_room_is_held_where_the_followers_ephemeral_volumes_can_be():
    job, claims, storage = with_scratch(3)
    gangs = Gangs(*RACKS, *storage, *first(job), *claims[0])
    gangs.settle()
    assert [name[0] for name in held(gangs)] == ["b", "b"]
    (write,) = gangs.of(actions.ClaimVolumes)
    gangs.send(events.VolumesClaimed(write, {"default/x-0-v": "2"}))
    own = volume("v0", "local", at={LEAF: "b"}, phase="Bound", claimRef=claim_ref("x-0-v"))
    bound = claim("x-0-v", "local", metadata=owned_by("Pod", "x-0", "x-0"), bound_to="v0")
    gangs.having(own, bound, version=3)
    assert list(placed(gangs.settle())) == ["x-0"]
    gangs.bind().settle(*job.stages[1])
    assert len(held(gangs)) == 2
    gangs.settle(*claims[1], after=2)
    assert sorted(each.pod.name for each in gangs.of(actions.ClaimVolumes)) == names(job.stages[1])


def test_a_leader_waits_until_there_are_volumes_for_its_followers():
    job, claims, storage = with_scratch(3)
    gangs = Gangs(*RACKS, *storage[:-1], *first(job), *claims[0])
    gangs.settle()
    assert not gangs.of(actions.ClaimVolumes)
    gangs.settle(storage[-1], after=2)
    assert len(held(gangs)) == 2


@pytest.mark.parametrize("cause", ["gone", "cordoned", "taken"])
def test_room_is_held_elsewhere_when_a_node_is_lost(cause):
    gangs = begun(lws(), leaf_nodes("a", 4))
    lost = held(gangs)[0]
    if cause == "gone":
        gangs.send(events.NodeGone(lost))
    elif cause == "cordoned":
        gangs.add(manifests.node(lost, WHOLE, unschedulable=True))
    else:
        gangs.add(manifests.pod("urgent", WHOLE, nodeName=lost, priority=9))
    assert not placed(gangs.settle(manifests.pod("other", WHOLE)))
    assert len(held(gangs)) == 2
    assert lost not in held(gangs)


@pytest.mark.parametrize("work", [1, 4000])
def test_a_new_leader_holds_the_room_first_and_keeps_to_the_clock(work):
    job, nodes, epoch = lws(), leaf_nodes("a", 3), 1_800_000_000
    scheduled = {"type": "PodScheduled", "status": "True"}
    scheduled["lastTransitionTime"] = times.timestamp(epoch - HOLD + 100)
    leader = edited(job.pods[0], nodeName="a-0") | {"status": {"conditions": [scheduled]}}
    gangs = Gangs()
    gangs.work = work
    new_since = times.timestamp(epoch - RESERVE_SECONDS)
    gangs.send(events.NodesListed([*map(read_node, nodes)], new_since))
    gangs.add(leader, job.owner).send(events.Sync())
    assert not placed(gangs.settle(manifests.pod("other", WHOLE), after=80))
    assert held(gangs) == ["a-1", "a-2"]
    assert list(placed(gangs.settle(after=10))) == ["other"]


def test_no_room_is_held_for_another_schedulers_job():
    job = lws(worker=jobs.template(schedulerName="other", labels={GANG_KEY: "x"}))
    gangs = Gangs(*RACKS, job.owner, edited(job.pods[0], nodeName="a-0"))
    gangs.settle()
    assert held(gangs) == []


def test_a_leader_preempts_for_its_followers_too_and_their_room_is_held_meanwhile():
    nodes, job = leaf_nodes("a", 3), lws(worker=jobs.template(priority=9))
    gangs = Gangs(*nodes, *filling(nodes))
    gangs.settle(*first(job))
    assert gangs.victims() == names(filling(nodes))
    (mark,) = (each for each in gangs.of(actions.MarkUnschedulable) if each.victims)
    assert all(gangs.scheduler.recheck.eviction_holds(mark.pod, each) for each in mark.victims)
    assert held(gangs) == ["a-0", "a-1", "a-2"]
    assert not placed(gangs.delete("on-a-1", "on-a-2").settle(manifests.pod("other", WHOLE)))
    assert list(placed(gangs.delete("on-a-0").settle())) == ["x-0"]
    assert len(placed(gangs.bind().settle(*job.stages[1]))) == 2


def test_nothing_is_held_or_evicted_for_a_leader_that_has_gone_or_cannot_be_whole():
    nodes, urgent = leaf_nodes("a", 3), jobs.template(priority=9)
    gangs = Gangs(*nodes, *filling(nodes))
    gangs.settle(*first(lws("large", 4, worker=urgent)), after=WAIT)
    assert gangs.victims() == []
    gangs.settle(*first(lws(worker=urgent)))
    gangs.send(events.PendingPodGone("x-0"))
    gangs.plan()
    assert held(gangs) == []


@pytest.mark.parametrize(
    "job", [lws(size=4), with_affinity(jobs.leader_worker_set("x", 4, exclusive=LEAF))]
)
def test_a_leader_that_has_waited_long_gets_room_reserved_for_all(job):
    nodes = leaf_nodes("a", 4)
    gangs = Gangs(*nodes, *filling(nodes))
    gangs.settle(*first(job))
    assert "is reserved for it" in gangs.settle(after=7200)["x-0"]
    gangs.delete("on-a-0", "on-a-1", "on-a-2")
    assert not placed(gangs.settle(manifests.pod("other", WHOLE)))
    assert list(placed(gangs.delete("on-a-3").settle())) == ["x-0"]


@pytest.mark.parametrize(
    "spec",
    [
        {"volumes": mounts("missing")},
        {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "unknown"}]},
        {"schedulingGates": [{"name": f"{jobs.KUEUE}/topology"}]},
        {"containers": [{"name": "c", "resources": {"requests": {"cpu": "much"}}}]},
        {"containers": []},
    ],
)
def test_followers_that_cannot_be_judged_do_not_stop_their_leader(spec):
    worker = jobs.template()
    worker["spec"] |= spec
    gangs = begun(lws(leader=jobs.template(), worker=worker), leaf_nodes("a", 1))
    assert held(gangs) == []


def test_followers_get_what_admission_added_to_their_leader():
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("flavor", GPU)]
    nodes = [manifests.node(f"t-{n}", WHOLE, {"flavor": "h100"}, taints=taints) for n in range(3)]
    worker = jobs.template()
    worker["spec"]["containers"][0]["resources"] = {"limits": {GPU: 8}}
    job = copy.deepcopy(lws(leader=jobs.template(), worker=worker))
    added = {"nodeSelector": {"flavor": "h100"}, "tolerations": [{"operator": "Exists"}]}
    job.pods[0]["spec"] |= added | {"priority": 7}
    gangs = begun(job, [*RACKS, *nodes])
    holds = all_holds(gangs.scheduler)
    assert [(h.node_name[0], h.priority, dict(h.requests)) for h in holds] == [
        ("t", 7, {GPU: 8})
    ] * 2


def test_the_flavor_of_a_leader_with_no_gpu_does_not_bind_its_workers():
    taints = [{"key": GPU, "effect": "NoSchedule"}]
    nodes = [manifests.node(f"gpu-{n}", WHOLE, taints=taints) for n in range(2)]
    job = lws(leader=jobs.template(jobs.SMALL))
    job.pods[0]["spec"]["nodeSelector"] = {"flavor": "cpu"}
    gangs = begun(job, [*nodes, manifests.node("cpu", {"cpu": 4}, {"flavor": "cpu"})])
    assert held(gangs) == ["gpu-0", "gpu-1"]


def test_no_room_is_held_where_kueue_chooses_the_nodes():
    job = lws()
    job.pods[0]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "a-0"}
    assert held(begun(job)) == []


def test_a_leader_waits_for_jobs_to_end_however_long_that_takes():
    gangs = Gangs(*RACKS, *filling(RACKS[2:3]))
    gangs.settle(*first(KINDS["exclusive group"]("x")))
    assert not placed(gangs.settle(after=10 * WAIT))
    assert placed(gangs.delete("on-b-0").settle())["x-0"].startswith("b")


@pytest.mark.parametrize("kind", KINDS)
def test_if_no_jobs_end_would_help_the_first_stage_goes_ahead(kind):
    job, nodes = KINDS[kind]("x"), leaf_nodes("a", 3)
    gangs = Gangs(*in_cloud(nodes), *services(nodes[:1]))
    assert "so it waits only 120 s" in gangs.settle(*first(job))[names(job.pods)[0]]
    assert not placed(gangs.plan(after=WAIT - 12))
    assert gangs.scheduler.next_plan() <= gangs.now + 1
    assert sorted(placed(gangs.plan(after=1))) == names(job.stages[0])
    assert [each.reason for each in gangs.of(actions.Warn)] == ["NoRoomForFollowers"]
    assert held(gangs) == []
    found = {}
    for stage in job.stages[1:]:
        found |= gangs.bind().settle(*stage)
    assert len(placed(found)) == (kind == "ordered StatefulSet")
    assert gangs.reasons[names(job.pods)[-1]] == "Unschedulable"


MAY_RUN_SHORT = {"JobSet in order", "dependsOn", "exclusive Job", "ordered StatefulSet"}


@pytest.mark.parametrize("kind", KINDS)
def test_on_a_cluster_that_cannot_grow_a_useless_first_stage_waits_for_services_too(kind):
    job, nodes = KINDS[kind]("x"), leaf_nodes("a", 3)
    gangs = Gangs(*nodes, *services(nodes[:1]))
    gangs.settle(*first(job))
    assert bool(placed(gangs.settle(after=10 * WAIT))) == (kind in MAY_RUN_SHORT)
    if kind not in MAY_RUN_SHORT:
        assert placed(gangs.settle(*in_cloud(nodes[:1]), after=300))


def test_the_second_of_two_groups_holds_nothing_for_good_on_a_cluster_that_cannot_grow():
    x, y = lws("x"), lws("y")
    for pod in (*x.pods, *y.pods):
        pod["metadata"] |= owned_by("StatefulSet", pod["metadata"]["name"][:3])
    gangs = begun(x, leaf_nodes("a", 5))
    assert not placed(gangs.settle(*first(y)) | gangs.settle(after=2 * WAIT))
    assert len(placed(gangs.settle(*x.stages[1]))) == 2
    assert not placed(gangs.bind().settle(after=10 * HOLD))


@pytest.mark.parametrize("reserve_after", [60, 3600])
@pytest.mark.parametrize("kind", KINDS)
def test_where_nodes_can_be_added_a_first_stage_does_not_wait_for_jobs(kind, reserve_after):
    job, nodes = KINDS[kind]("x"), in_cloud(leaf_nodes("a", 3))
    settings = GangSettings(reserve_after_seconds=reserve_after, reserve_min_members=2)
    gangs = Gangs(*nodes, *filling(nodes[:1]), gangs=settings)
    assert "so it waits only 120 s" in gangs.settle(*first(job))[names(job.pods)[0]]
    assert not placed(gangs.settle(after=60))
    assert sorted(placed(gangs.settle(after=60))) == names(job.stages[0])
    assert "would fit if other jobs ended" in gangs.of(actions.Warn)[0].message
    gangs.bind().delete("on-a-0")
    for stage in job.stages[1:]:
        assert sorted(placed(gangs.bind().settle(*stage))) == names(stage)


def test_leaders_that_wait_for_jobs_go_one_at_a_time_whatever_they_ask_for():
    nodes = in_cloud(leaf_nodes("a", 4))
    x, y = (
        lws(name, 4, worker=jobs.template({GPU: 8, "cpu": n})) for name, n in (("x", 4), ("y", 1))
    )
    gangs = Gangs(*nodes, *filling(nodes[:2]))
    gangs.settle(*first(x), *first(y))
    assert list(placed(gangs.settle(after=WAIT))) == ["x-0"]
    assert not placed(gangs.bind().settle(*x.stages[1]) | gangs.settle(after=2 * HOLD))
    assert sorted(placed(gangs.delete("on-a-0", "on-a-1").settle())) == names(x.stages[1])
    assert list(placed(gangs.bind().settle(in_cloud(leaf_nodes("a", 5))[4]))) == ["y-0"]


def test_a_leader_leaves_a_free_node_to_a_running_job_that_has_lost_members():
    nodes, running = (
        in_cloud(leaf_nodes("a", 4)),
        jobs.training_job("t", {"Master": 1, "Worker": 3}),
    )
    bound = [edited(pod, nodeName=f"a-{n}") for n, pod in enumerate(running.pods[:2])]
    gangs = Gangs(*nodes, *filling(nodes[2:3]), running.owner, *bound, *running.pods[2:])
    gangs.settle(*first(lws()))
    assert not placed(gangs.settle(after=10 * WAIT))
    assert sorted(placed(gangs.delete("on-a-2").settle())) == names(running.pods[2:])


def test_a_leader_that_waits_for_jobs_goes_only_where_its_gang_will_fit_without_new_nodes():
    gangs = Gangs(*in_cloud(RACKS), *filling(RACKS[2:]))
    gangs.settle(*first(KINDS["exclusive group"]("x")))
    assert not placed(gangs.settle(after=10 * WAIT))
    assert placed(gangs.delete("on-b-1").settle()) == {"x-0": "b-1"}


def test_a_leader_waits_for_the_exclusive_job_in_the_one_domain_that_is_large_enough():
    def exclusive(name, size, **spec):
        source = jobs.template(**spec)
        return with_affinity(jobs.job_set(name, jobs.entry("w", 1, size, source), exclusive=LEAF))

    other = exclusive("y", 1, nodeName="b-0", requests={"cpu": 0})
    gangs = Gangs(*RACKS, other.owner, *other.pods)
    gangs.settle(*first(exclusive("x", 3)))
    assert not placed(gangs.settle(after=10 * WAIT))
    assert placed(gangs.delete("y-w-0-0").settle())["x-w-0-0"].startswith("b")


def test_exclusive_jobs_stay_a_gang_while_they_wait_for_others_to_leave_the_domains():
    x, y = (with_affinity(jobs.job_set(n, jobs.entry("w", 2, 2), exclusive=LEAF)) for n in "xy")
    for pod in x.stages[1]:
        pod["metadata"]["labels"]["job-key"] = pod["metadata"]["name"][:-1] + "0"
    gangs = begun(x, RACKS[:4])
    assert len(placed(gangs.settle(*x.stages[1]))) == 2
    gangs.bind().settle(*first(y))
    gangs.settle(after=10 * WAIT)
    assert not gangs.of(actions.Warn)
    assert len(placed(gangs.delete(*names(x.pods)).settle())) == len(held(gangs)) == 2


def test_a_lone_leader_goes_to_the_roomiest_domain_and_room_that_opens_there_is_held():
    gangs = Gangs(*RACKS)
    gangs.settle(*first(jobs.leader_worker_set("x", 4, exclusive=LEAF)))
    assert placed(gangs.settle(after=WAIT))["x-0"].startswith("b")
    gangs.bind().settle(leaf_nodes("b", 4)[-1])
    assert len(held(gangs)) == 3


def test_nodes_may_come_while_a_lone_leader_is_tried_in_one_domain_after_another():
    # Its affinity rules out the roomiest domain, which only a trial finds.
    partner = manifests.pod("partner", {}, {"labels": {"is": "partner"}}, nodeName="a-0")
    leader = jobs.template(affinity=required("podAffinity", pod_term({"is": "partner"}, LEAF)))
    job = jobs.leader_worker_set("x", 4, leader=leader, exclusive=LEAF)
    gangs, binds = Gangs(*RACKS, partner), []
    gangs.settle(*first(job))
    gangs.now += WAIT
    for number in range(100):
        binds += [a for a in gangs.send(events.Plan(1, work=20)) if type(a) is actions.Bind]
        gangs.add(manifests.node(f"small-{number}", {"cpu": 1}, {LEAF: "a", SPINE: "s"}))
    assert [each.node_name[0] for each in binds] == ["a"]


def test_followers_whose_limit_makes_no_sense_do_not_stop_their_leader():
    stated = {
        f"{jobs.LWS}/subgroup-size": "2",
        f"{jobs.LWS}/subgroup-policy-type": "LeaderExcluded",
    }
    job = jobs.marked(lws(worker=jobs.template(labels={GANG_KEY: "x"})), annotations=stated)
    job.owner["metadata"]["annotations"] = {f"{jobs.LWS}/subgroup-exclusive-topology": "no key"}
    assert placed(Gangs(*RACKS).settle(*first(job)))


def test_lone_leaders_go_one_at_a_time():
    groups, nodes = [lws(group=number) for number in range(3)], in_cloud(leaf_nodes("a", 4))
    gangs = Gangs(*nodes[:2])
    gangs.settle(*(each for group in groups for each in first(group)))
    outcomes = gangs.settle(after=WAIT)
    assert list(placed(outcomes)) == ["x-0"]
    assert "leaves the room that opens to gang default/x-0" in outcomes["x-1"]
    assert not placed(gangs.bind().settle(*groups[0].stages[1], after=2 * HOLD))
    assert sorted(placed(gangs.settle(nodes[2]))) == names(groups[0].stages[1])
    assert list(placed(gangs.bind().settle(nodes[3]))) == ["x-1"]


def test_with_no_limit_on_the_wait_a_leader_never_goes_alone():
    gangs = Gangs(*leaf_nodes("a", 2), gangs=GangSettings(inferred_wait_seconds=None))
    gangs.settle(*first(lws()))
    assert not placed(gangs.settle(after=10 * HOLD))


def test_the_work_for_a_follower_does_not_grow_with_an_exclusive_job_set():
    def calls_per_pod(job_count):
        job = jobs.job_set("x", jobs.entry("w", job_count, 4), exclusive=LEAF)
        gangs = begun(job, [node for n in range(30) for node in leaf_nodes(f"l{n}", 4)])
        room, found, calls = held(gangs), {}, []
        sys.setprofile(lambda _, event, __: calls.append(event == "call"))
        try:
            for pod in job.stages[1]:
                found |= gangs.add(pod).plan(after=0.1)
                gangs.bind()
        finally:
            sys.setprofile(None)
        assert sorted(found.values()) == room
        assert held(gangs) == []
        return sum(calls) / len(found)

    assert calls_per_pod(30) < 1.1 * calls_per_pod(5)


@pytest.mark.parametrize("cause", ["misfit", "lost node"])
def test_the_holds_that_a_stage_leaves_follow_later_changes(cause):
    job = ordered(count=4)
    gangs = begun(job, leaf_nodes("a", 5))
    assert placed(gangs.settle(*job.stages[1]))
    lost, _ = held(gangs.bind())
    if cause == "misfit":
        gangs.settle(edited(job.pods[2], nodeSelector={LEAF: "z"}))
    else:
        gangs.send(events.NodeGone(lost))
        gangs.settle()
    assert len(held(gangs)) == (0 if cause == "misfit" else 2)
    assert lost not in held(gangs)


def test_room_is_held_again_for_a_stage_that_goes_as_soon_as_it_is_assumed():
    job = ordered()
    gangs = begun(job, leaf_nodes("a", 3))
    room = held(gangs)
    gangs.add(*job.stages[1]).now += 1
    assert [type(each) for each in gangs.send(events.Plan(1))] == [actions.Bind]
    gangs.delete("x-1").settle()
    assert held(gangs) == room


def test_a_stage_does_not_take_held_room_that_has_left_its_domain():
    job = KINDS["exclusive Job"]("x")
    gangs = begun(job)
    moved = manifests.node(held(gangs)[0], WHOLE, {LEAF: "a", SPINE: "s"})
    assert not placed(gangs.settle(moved, *job.stages[1]))


def test_a_job_whose_stages_all_exist_is_one_gang():
    job = lws()
    gangs = Gangs(*RACKS)
    assert len(placed(gangs.settle(job.owner, *job.pods))) == 3
    assert held(gangs) == []


def test_devices_are_held_if_a_members_claim_shows_what_the_template_asks_for():
    nodes = [manifests.node(f"n{number}", {"cpu": 8}) for number in range(4)]
    slices = [resource_slice(f"n{number}", [gpus.gpu("g")]) for number in range(4)]
    source = jobs.template(jobs.SMALL, resourceClaims=from_templates("gpu"))
    gangs = Gangs(*nodes, device_class(), *slices)

    def with_claims(pods):
        for pod, name in zip(pods, names(pods), strict=True):
            yield owned(device_claim(name, want()), name)
            made = [{"name": "gpu", "resourceClaimName": name}]
            yield pod | {"status": {"resourceClaimStatuses": made}}

    def claimed():
        return sorted(each.pod.name for each in gangs.of(actions.ClaimDevices))

    x, y = lws("x", worker=source), lws("y", worker=source)
    outcomes = gangs.settle(x.owner, y.owner, *with_claims([x.pods[0], y.pods[0]]))
    assert claimed() == ["x-0"]
    assert "needs room for 3 pods" in outcomes["y-0"]
    (write,) = gangs.of(actions.ClaimDevices)
    for event in reserving.reserve(write, gangs.scheduler.cluster):
        gangs.send(event)
    gangs.plan()
    claims = {k: v for k, v in gangs.scheduler.cluster.allocations.claims.items() if "~" not in k}
    gangs.bind().send(events.ObjectsListed(catalog.RESOURCE_CLAIMS, claims))
    others = [manifests.pod(name, {}, resourceClaims=from_templates("gpu")) for name in "pq"]
    gangs.settle(*with_claims(others))
    assert claimed() == ["p"]
    gangs.settle(*with_claims(x.stages[1]))
    assert claimed() == names(x.stages[1])
    gangs.delete(*names(x.pods), "y-0").settle()
    assert not [key for key in gangs.scheduler.cluster.allocations.claims if "~" in key]


def test_a_leader_is_not_placed_by_an_affinity_that_only_its_followers_meet():
    leader = jobs.template(affinity=required("podAffinity", pod_term({"is": "worker"}, LEAF)))
    gangs = Gangs(*RACKS)
    job = lws(leader=leader, worker=jobs.template(labels={"is": "worker"}))
    assert not placed(gangs.settle(*first(job)))


def test_a_gang_between_stages_is_not_released():
    job = jobs.marked(in_order(), {GANG_KEY: "x"})
    job.pods[0]["metadata"]["ownerReferences"][0]["uid"] = "x-ps-0"
    gangs = begun(job, leaf_nodes("a", 3), gangs=GangSettings(release_started=True))
    gangs.add(controller("Job", 1, name="x-ps-0"))
    gangs.settle(*(edited(pod, nodeSelector={LEAF: "z"}) for pod in job.stages[1]))
    gangs.settle(after=WAIT)
    assert not gangs.of(actions.EvictStaleGang)
    (warning,) = gangs.of(actions.Warn)
    assert "were made after the bound ones had started" in warning.message


def moving(job, *pods, **cpus):
    world = World(move_harness.nodes(**cpus), *pods, manifests=[job.owner], automatic=("pending",))
    world.put(read_pod(job.pods[0] | {"metadata": job.pods[0]["metadata"] | {"uid": "x-0"}}))
    return world


def test_no_pod_is_moved_into_held_room_even_if_it_outranks_the_hold():
    pods = [replica(f"w{name}-0", 3, name, priority=5) for name in "cd"]
    world = moving(lws(size=2, worker=jobs.template({"cpu": 4})), *pods, a=4, b=4, c=5, d=5).run(1)
    assert world.node_of("x-0")
    world.put(ours("large", 5))
    assert not world.run(30).evicted


def test_pods_are_moved_for_a_leader_only_once_it_may_go_alone():
    pods = [replica(f"w{name}-0", 2, name) for name in "ab"]
    world = moving(lws(size=3, worker=jobs.template({"cpu": 4})), *pods, a=4, b=4)
    assert not world.run(WAIT - 5, tick=5).evicted
    world.run_until(lambda: world.node_of("x-0"), seconds=400)
    assert len(world.evicted) == 1


def test_the_devices_behind_an_extended_resource_are_held():
    gangs = Gangs(BACKING, *(each for n in range(4) for each in gpu_node(f"n{n}", 2, is_dra=True)))

    def claimed():
        return sorted(each.pod.name for each in gangs.of(actions.ClaimDevices))

    x, y = (lws(name, worker=jobs.template({GPU: 2})) for name in "xy")
    assert "needs room for 3 pods" in gangs.settle(x.owner, y.owner, x.pods[0], y.pods[0])["y-0"]
    (write,) = gangs.of(actions.ClaimDevices)
    for event in reserving.reserve(write, gangs.scheduler.cluster):
        gangs.send(event)
    gangs.plan()
    gangs.bind().settle(*(manifests.pod(name, {GPU: 1}) for name in "pqr"))
    assert claimed() == ["p", "q"]
    gangs.settle(*x.stages[1])
    assert claimed() == names(x.stages[1])
