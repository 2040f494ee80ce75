"""A gang that nobody asked for is never worse for its job than to go pod by pod."""

import copy

import pytest
from msgspec import structs

from lambdag.config import profiles
from lambdag.config.network_settings import GangSettings
from lambdag.kube.watch.kinds import read_pod
from lambdag.model.gangs.spec import GANG_KEY, MODE_KEY, TIER_KEY, TopologyConstraint
from lambdag.planner import actions, events
from lambdag.planner.gangs.gang_tree import GangTree
from lambdag.planner.steps import Budget
from lambdag.sandbox import manifests
from tests import jobs
from tests.networks import GPU, LEAF, WHOLE, filling, in_volcano_group, leaf_nodes, volcano_group
from tests.objects import pod_term, required
from tests.unit.gang_harness import Gangs, placed
from tests.unit.harness import gone, seen

NODES = leaf_nodes("a", 3)
SERVICE = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": True}


def torch(workers=3, source=None):
    source = source or jobs.template()
    return jobs.training_job("job", {"Master": (1, source), "Worker": (workers, source)})


def job_set(size=4, source=None):
    return jobs.job_set("job", jobs.entry("node", 1, size, source))


def name_of(pod):
    return pod["metadata"]["name"]


def edited(pod, **spec):
    return pod | {"spec": pod["spec"] | spec}


def warnings(gangs):
    return [each.message for each in gangs.of(actions.Warn)]


def reload(gangs, **settings):
    config = structs.replace(gangs.scheduler.cluster.config, gangs=GangSettings(**settings))
    gangs.send(events.Reconfigured(config))


RACING = [torch(), job_set(), jobs.under_kueue(jobs.leader_worker_set("job", 4))]


@pytest.mark.parametrize("job", RACING)
def test_pods_that_come_before_their_owner_wait_for_it(job):
    gangs = Gangs(*NODES, *job.pods)
    assert gangs.plan() == {}
    outcomes = gangs.settle(job.owner, after=0.5)
    assert len(outcomes) == 4
    assert not placed(outcomes)


def test_no_pod_overtakes_its_owner():
    gangs = Gangs(*NODES, *torch().pods)
    assert gangs.scheduler._cycle.overtaking.take_turns(Budget(10**6), None, gangs.now) == []


def test_the_pods_of_a_new_run_wait_for_the_owner_to_be_replaced():
    job = torch()
    for pod in job.pods:
        pod["metadata"]["ownerReferences"][0]["uid"] = "second"
    gangs = Gangs(*NODES, job.owner, *job.pods)
    assert gangs.plan() == {}
    job.owner["metadata"]["uid"] = "second"
    assert not placed(gangs.settle(job.owner))


def test_a_job_waits_only_once_for_an_owner_that_never_comes():
    first, second, *_ = torch().pods
    gangs = Gangs(*NODES, first)
    assert gangs.plan() == {}
    assert placed(gangs.plan(after=1))
    assert placed(gangs.bind().add(second).plan())


def test_with_inference_off_no_pod_waits_for_its_owner():
    assert len(placed(Gangs(*NODES, *torch().pods, gangs=GangSettings(infer=False)).plan())) == 3


@pytest.mark.parametrize(("mode", "count"), [("preferred", 3), ("required", 0)])
def test_with_inference_off_only_a_required_topology_makes_a_gang(mode, count):
    job = torch(source=jobs.template(annotations={f"{jobs.KUEUE}/podset-{mode}-topology": LEAF}))
    gangs = Gangs(*NODES, job.owner, gangs=GangSettings(infer=False))
    assert len(placed(gangs.settle(*job.pods))) == count


def bad_jobs(source=None):
    newer = jobs.leader_worker_set("job", 4, source, startupPolicy="LeaderWarm")
    malformed = torch(source=source)
    malformed.owner["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = "three"
    return [(newer, "'LeaderWarm'"), (malformed, "replicas")]


def contradicting_jobs():
    beyond, differing = (jobs.leader_worker_set("job", 4) for _ in range(2))
    beyond.pods[3]["metadata"]["labels"][f"{jobs.LWS}/worker-index"] = "7"
    differing.pods[3]["metadata"]["annotations"][f"{jobs.LWS}/size"] = "5"
    return [(beyond, "the group's size is 4"), (differing, "disagree about its size")]


@pytest.mark.parametrize(("job", "cause"), bad_jobs() + contradicting_jobs())
def test_bad_input_sends_only_its_own_job_singly_at_once(job, cause):
    sound = jobs.training_job("sound", {"Worker": 4})
    gangs = Gangs(*NODES, sound.owner, *sound.pods, job.owner, *job.pods)
    outcomes = placed(gangs.plan())
    assert len(outcomes) == 3
    assert all(name.startswith("job") for name in outcomes)
    (warning,) = warnings(gangs)
    assert cause in warning


def test_a_corrected_owner_makes_a_gang_again():
    job, _ = bad_jobs()[1]
    gangs = Gangs(job.owner, *job.pods)
    gangs.settle()
    assert not placed(gangs.settle(torch().owner, *NODES))


@pytest.mark.parametrize(
    "stated",
    [
        {"labels": {GANG_KEY: "job"}},
        {"labels": {GANG_KEY: "job"}, "annotations": {"lambdag.io/gang-size": "4"}},
        in_volcano_group("group"),
    ],
)
def test_a_gang_that_was_asked_for_names_what_is_wrong_with_its_owner(stated):
    for job, cause in bad_jobs(jobs.template(**stated)):
        gangs = Gangs(*NODES, volcano_group("group", 4), job.owner)
        (message,) = gangs.settle(job.pods[0]).values()
        assert message.count(cause) == 1
        assert not placed(gangs.plan(after=1000))


def test_a_pod_group_does_not_wait_for_the_pods_that_a_ray_head_will_ask_for():
    job = jobs.marked(jobs.ray_cluster("job", 1, autoscaling_from=1), **in_volcano_group("group"))
    assert len(placed(Gangs(*NODES, volcano_group("group", 4), job.owner).settle(*job.pods))) == 2


def test_an_incomplete_gang_is_given_up_a_while_after_its_last_member_came():
    job = torch()
    gangs = Gangs(*NODES, job.owner)
    (message,) = gangs.settle(job.pods[0]).values()
    assert message.endswith("it needs 4. After 120 s with no new member, its pods go singly.")
    gangs.now += 100
    assert not placed(gangs.add(job.pods[1]).plan() | gangs.plan(after=119))
    assert gangs.scheduler.next_plan() == gangs.now + 1
    assert len(placed(gangs.plan(after=1))) == 2
    assert warnings(gangs) == [
        "The pods of the PyTorchJob job are scheduled singly, not as a gang:"
        " it has waited 120 s for its members: it needs 4."
    ]

    assert placed(gangs.bind().add(job.pods[2]).plan())
    assert not warnings(gangs)
    gangs.bind().delete(*map(name_of, job.pods)).plan()
    assert not gangs.scheduler.cluster.owners._jobs
    assert not placed(gangs.settle(*job.pods))


def test_a_new_run_is_a_gang_though_the_last_was_given_up():
    job = torch()
    gangs = Gangs(*NODES, job.owner)
    gangs.settle(job.pods[0])
    assert placed(gangs.plan(after=120))
    gangs.bind().send(gone(job.owner))
    assert not placed(gangs.settle(job.owner, *job.pods[1:]))


def test_a_member_that_is_made_again_starts_a_new_wait():
    job = torch()
    gangs = Gangs(*NODES, job.owner)
    gangs.settle(*job.pods[:3])
    gangs.settle(job.pods[3])
    gangs.plan(after=1000)
    assert not placed(gangs.delete(name_of(job.pods[3])).settle())


def test_gated_members_start_the_clock_only_once_one_is_ungated():
    job = torch()
    gated = [edited(pod, schedulingGates=[{"name": f"{jobs.KUEUE}/admission"}]) for pod in job.pods]
    gangs = Gangs(*NODES, job.owner, *gated)
    assert gangs.settle() | gangs.plan(after=1000) == {}
    ungated = copy.deepcopy(job.pods[0])
    ungated["metadata"] |= {"uid": name_of(ungated), "resourceVersion": "2"}
    assert not placed(gangs.plan(read_pod(ungated)) | gangs.plan(after=119))
    assert placed(gangs.plan(after=1))


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (jobs.template(), GangSettings(inferred_wait_seconds=None)),
        (jobs.template(labels={GANG_KEY: "job"}), GangSettings()),
        (jobs.template(annotations={MODE_KEY: "hard", TIER_KEY: "1"}), GangSettings()),
    ],
)
@pytest.mark.parametrize("count", [2, 4])
def test_these_are_never_given_up(source, settings, count):
    job = job_set(4, source)
    gangs = Gangs(*NODES, job.owner, *job.pods[:count], gangs=settings)
    outcomes = gangs.settle() | gangs.plan(after=1000) | gangs.plan(after=1000)
    assert len(outcomes) == count
    assert not any("singly" in each or " " not in each for each in outcomes.values())


def apart(key):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": "job"}}}
    rules = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return jobs.template(jobs.SMALL, {"app": "job"}, affinity=rules)


def with_one_member(**spec):
    job = job_set(3)
    job.pods[0]["spec"] |= spec
    return job


@pytest.mark.parametrize(
    ("job", "others", "count"),
    [
        (job_set(), [], 3),
        (jobs.ray_cluster("job", 4), [], 3),
        (jobs.training_job("job", {"PS": 2, "Worker": 2}, "TFJob"), [], 3),
        (
            job_set(3),
            [manifests.pod("web", WHOLE, {"ownerReferences": [SERVICE]}, nodeName="a-0")],
            2,
        ),
        (job_set(2, apart(LEAF)), [], 1),
        (
            with_one_member(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "no"}}]),
            [],
            2,
        ),
    ],
)
def test_a_job_that_can_never_fit_runs_short(job, others, count):
    gangs = Gangs(*NODES, *others, job.owner)
    outcomes = gangs.settle(*job.pods)
    assert all(each.endswith("after 120 s, its pods go singly.") for each in outcomes.values())
    assert not placed(gangs.plan(after=108))
    assert len(placed(gangs.plan(after=1))) == count
    assert "could not have fitted" in warnings(gangs)[0]


@pytest.mark.parametrize(
    ("job", "others"),
    [
        (torch(), []),
        (job_set(3), filling(NODES[:1])),
        (job_set(3), filling(NODES[:1], priority=1000)),
        (
            job_set(2, apart("kubernetes.io/hostname")),
            [
                manifests.pod(f"o{n}", {}, {"labels": {"app": "job"}}, nodeName=f"a-{n}")
                for n in (0, 1)
            ],
        ),
    ],
)
def test_a_gang_is_kept_if_a_part_is_useless_or_other_jobs_will_make_room(job, others):
    gangs = Gangs(*NODES, *others, job.owner)
    outcomes = gangs.settle(*job.pods) | gangs.plan(after=1000) | gangs.plan(after=1000)
    assert not any("singly" in each or " " not in each for each in outcomes.values())


@pytest.mark.parametrize("is_service", [False, True])
@pytest.mark.parametrize("holder", ["gang", "other", "both"])
def test_only_pods_that_stay_keep_a_gang_out_of_their_rack(holder, is_service):
    def rules(app, holders):
        own = required("podAntiAffinity", pod_term({"app": app}, LEAF))
        return {"affinity": own} if holder in holders else {}

    job = job_set(3, jobs.template(labels={"app": "job"}, **rules("other", ("gang", "both"))))
    metadata = {"labels": {"app": "other"}, "ownerReferences": [SERVICE] * is_service}
    other = manifests.pod("other", {}, metadata, nodeName="a-0", **rules("job", ("other", "both")))
    gangs = Gangs(*NODES, *leaf_nodes("b", 1), other, job.owner)
    outcomes = gangs.settle(*job.pods) | gangs.plan(after=1000)
    assert len(placed(outcomes)) == is_service


def test_a_gang_is_kept_if_it_could_preempt_the_service_in_its_way():
    job = job_set(3, jobs.template(priority=10))
    service = manifests.pod("web", WHOLE, {"ownerReferences": [SERVICE]}, nodeName="a-0")
    gangs = Gangs(*NODES, service, *filling(NODES[1:2], priority=10), job.owner)
    outcomes = gangs.settle(*job.pods) | gangs.plan(after=1000)
    assert not any("singly" in each or " " not in each for each in outcomes.values())


def test_a_first_stage_goes_ahead_if_mixed_sizes_never_leave_room_for_the_next():
    half = jobs.template({GPU: 4})
    job = jobs.job_set("job", jobs.entry("a", 1, 3), jobs.entry("b", 1, 1, half), in_order=True)
    gangs = Gangs(*NODES, job.owner)
    assert not placed(gangs.settle(*job.stages[0]))
    assert len(placed(gangs.plan(after=120))) == 3


def test_a_suspended_trial_on_idle_nodes_does_not_wake_its_own_gang():
    first = jobs.entry("a", 1, 1, jobs.template({GPU: 4}))
    job = jobs.job_set("job", first, jobs.entry("b", 1, 2), in_order=True)
    gangs = Gangs(*NODES, *filling(NODES[:1]), job.owner)
    gangs.settle(*job.stages[0])
    gangs.now += 120
    for _ in range(500):
        gangs.send(events.Plan(1, work=1))
    assert gangs.scheduler.queue.entries["job-a-0-0"].attempts == 2


def test_single_pods_cannot_starve_a_small_inferred_gang():
    job = torch(1)
    gangs = Gangs(*NODES, *filling(NODES), job.owner, gangs=GangSettings(reserve_after_seconds=60))
    gangs.settle(*job.pods)
    gangs.settle(after=60)
    assert not placed(gangs.delete("on-a-0").settle(manifests.pod("late", WHOLE)))
    assert len(placed(gangs.delete("on-a-1").settle())) == 2


def test_a_started_job_does_not_hold_its_room_for_ever_for_a_later_stage():
    job = jobs.job_set("job", jobs.entry("a", 1, 1), jobs.entry("b", 1, 2), in_order=True)
    first = edited(job.pods[0], nodeName="a-0")
    gangs = Gangs(*NODES, *filling(NODES[1:2]), job.owner, first)
    assert not placed(gangs.settle(*job.stages[1]))
    assert len(placed(gangs.plan(after=120))) == 1
    assert "it has started" in warnings(gangs)[0]


def test_a_member_that_keeps_failing_to_bind_does_not_hold_the_others_back():
    job = job_set(3)
    gangs = Gangs(*NODES, job.owner, *job.pods)
    gangs.plan()
    for _ in range(14):
        for bind in gangs.of(actions.Bind):
            gangs.send(events.BindFailed(bind.pod, "denied"))
        gangs.plan(after=10)
        if warnings(gangs):
            break
    assert "failing to bind" in warnings(gangs)[0]
    assert [each.pod.gang for each in gangs.of(actions.Bind)] == [None] * 3


def test_a_profile_keeps_an_inferred_gang_close_but_not_pending():
    profile = structs.replace(profiles.BUILT_IN["default"], topology=TopologyConstraint("hard", 1))
    nodes = leaf_nodes("a", 2) + leaf_nodes("b", 3)
    for size, leaves in ((3, {"b"}), (4, {"a", "b"})):
        job = torch(size - 1)
        outcomes = placed(Gangs(*nodes, job.owner, profile=profile).settle(*job.pods))
        assert {node[0] for node in outcomes.values()} == leaves


@pytest.mark.parametrize("is_in_template", [True, False])
def test_workers_do_not_preempt_with_the_priority_of_their_head(is_in_template):
    head = jobs.template(jobs.SMALL, **({"priorityClassName": "high"} if is_in_template else {}))
    job = jobs.ray_cluster("job", 3, head=head)
    job.pods[0]["spec"]["priority"] = 100
    gangs = Gangs(*NODES, *filling(NODES[:1], priority=50), job.owner)
    outcomes = placed(gangs.settle(*job.pods))
    assert gangs.victims() == []
    # The workers of one template are still a gang.
    assert len(outcomes) == (1 if is_in_template else 2)


def test_a_reload_moves_waiting_assumed_and_bound_pods_out_of_their_gangs_and_back():
    fitting, waiting = jobs.training_job("fits", {"Worker": 2}), torch()
    gangs = Gangs(*NODES, fitting.owner, waiting.owner)
    assert len(placed(gangs.settle(*fitting.pods, *waiting.pods))) == 2
    gangs.bind("fits-worker-0")
    cluster = gangs.scheduler.cluster

    reload(gangs, infer=False)
    assert len(placed(gangs.plan())) == 1
    gangs.bind()
    assert not cluster.gangs._gangs

    reload(gangs)
    sizes = [(len(g.bound_uids), len(g.waiting_uids)) for g in cluster.gangs._gangs.values()]
    assert sorted(sizes) == [(1, 3), (2, 0)]


def test_a_reload_changes_the_wait():
    job = torch()
    gangs = Gangs(*NODES, job.owner, gangs=GangSettings(inferred_wait_seconds=None))
    gangs.settle(*job.pods[:2])
    reload(gangs, inferred_wait_seconds=5)
    gangs.plan()
    assert len(placed(gangs.plan(after=5))) == 2


def test_the_edits_of_an_autoscaler_do_not_touch_the_running_pods():
    before, after = (jobs.ray_cluster("job", n, autoscaling_from=2).owner for n in (2, 50))
    assert seen(before).value == seen(after).value


@pytest.mark.parametrize("kind", ["JobSet", "RayCluster"])
def test_the_work_for_an_arrival_does_not_grow_with_the_job(kind, monkeypatch):
    visited, create = [], GangTree.__init__

    def count(tree, cluster, gang, *others):
        visited.append(len(gang.waiting_uids) + len(gang.placed_uids))
        create(tree, cluster, gang, *others)

    monkeypatch.setattr(GangTree, "__init__", count)
    small = jobs.template({"cpu": "10m"})
    job = job_set(101, small)
    if kind == "RayCluster":
        job = jobs.ray_cluster("job", 100, small, autoscaling_from=2)
    gangs = Gangs(*NODES, job.owner)
    for pod in job.pods:
        gangs.add(pod).plan(after=0.1)
        gangs.bind()
    (gang,) = gangs.scheduler.cluster.gangs._gangs.values()
    assert len(gang.bound_uids) == 101
    assert sum(visited) <= 101
