"""Kubernetes' own PodGroups and Workloads, in the planner."""

import itertools
import random

import pytest

from lambdag.config.config import Config, GangSettings
from lambdag.kube.watch import kinds
from lambdag.kube.watch.kinds import read_pod
from lambdag.model.dra.claims import MAX_CONSUMERS
from lambdag.model.gangs.native import NativeGroup
from lambdag.model.gangs.sources.native import POD_GROUPS
from lambdag.model.gangs.spec import GANG_KEY
from lambdag.operator.admission import mutation
from lambdag.planner import actions, events, queries
from lambdag.sandbox import manifests
from tests import device_manifests as dra
from tests import jobs
from tests.helpers import GPU
from tests.native_groups import ALL, in_group, in_workload, pod_group, within, workload
from tests.networks import LEAF, SPINE, WHOLE, filling, gang, leaf_nodes, leaves_of, members
from tests.objects import owned_by, priority_class
from tests.unit import invariants
from tests.unit.device_harness import Devices, claimant
from tests.unit.gang_harness import Gangs, placed
from tests.unit.harness import gone, node, pod, seen

URGENT = manifests.pod("urgent", WHOLE, priority=100)


def of(name, count, **spec):
    return members(name, count, {}, **in_group(name), **spec)


def condition(harness, name="g"):
    key = f"default/{name}"
    group = harness.scheduler.cluster.objects.of(POD_GROUPS)[key]
    found = queries.group_condition(harness.scheduler, key, group)
    return found and found[:3]


def seen_in_1_36(group):
    return events.ObjectSeen(POD_GROUPS, *kinds.of(POD_GROUPS.versions[2]).read(group))


def running(group, nodes, **spec):
    """A cluster that the group fills."""
    return Gangs(*nodes, group, *filling(nodes, **in_group("g"), **spec))


def test_a_gang_waits_for_its_group_and_follows_its_minimum():
    harness = Gangs(*leaf_nodes("a", 2))
    assert "its Kubernetes PodGroup, which does not exist" in harness.settle(*of("g", 3))["g-0"]
    assert harness.reasons["g-0"] == "WaitingForGang"
    assert "needs room for 3 pods" in harness.settle(pod_group("g", 3))["g-2"]
    assert condition(harness) == ("PodGroupInitiallyScheduled", "False", "Unschedulable")
    assert len(placed(harness.settle(pod_group("g", 2)))) == 2
    assert condition(harness.bind()) == ("PodGroupInitiallyScheduled", "True", "Scheduled")


def test_a_basic_group_goes_pod_by_pod_once_it_exists():
    harness = Gangs(*leaf_nodes("a", 2))
    assert not placed(harness.settle(*of("g", 3)))
    outcomes = harness.settle(pod_group("g"))
    assert len(placed(outcomes)) == 2
    assert sum(each.startswith("0/2 nodes are available") for each in outcomes.values()) == 1


def test_each_replica_key_is_a_gang():
    harness = Gangs(*leaf_nodes("a", 6), workload("w", workers=2, driver=0))
    outcomes = harness.settle(
        *members("one", 2, {}, **in_workload("w", "workers", "1")),
        *members("two", 1, {}, **in_workload("w", "workers", "2")),
        *members("driver", 1, {}, **in_workload("w", "driver")),
        *members("typo", 1, {}, **in_workload("w", "wrokers")),
    )
    assert placed(outcomes).keys() == {"one-0", "one-1", "driver-0"}
    assert outcomes["two-0"] == "Gang default/w-workers-2 is waiting for its members: it needs 2."
    assert (
        "the entry 'wrokers' in spec.podGroups of the Kubernetes Workload w" in outcomes["typo-0"]
    )


def test_succeeded_members_count():
    done = of("g", 1)[0] | {"status": {"phase": "Succeeded"}}
    harness = Gangs(*leaf_nodes("a", 1)).having(done, pod_group("g", 2))
    assert placed(harness.settle(of("g", 2)[1])) == {"g-1": "a-0"}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"parentCompositePodGroupName": "p"}, "not support spec.parentCompositePodGroupName"),
        ({"colour": "red"}, "not support spec.colour"),
        ({"schedulingPolicy": {"gang": {"minCount": 1, "max": 2}}}, "schedulingPolicy.gang.max"),
        ({"schedulingPolicy": {"basic": {"count": 2}}}, "spec.schedulingPolicy.basic.count"),
        ({"schedulingPolicy": {}}, "spec.schedulingPolicy needs either basic or gang"),
        ({"schedulingPolicy": {"gang": {}}}, "spec.schedulingPolicy.gang.minCount is missing"),
        ({"schedulingPolicy": {"gang": {"minCount": 0}}}, "gang.minCount: Expected `int` >= 1"),
        ({"disruptionMode": {"half": {}}}, "not support spec.disruptionMode.half"),
        (within("no key"), "topology[0].key must be a label's key"),
    ],
)
def test_a_group_that_cannot_be_honoured_is_refused_by_name(spec, words):
    harness = Gangs(*leaf_nodes("a", 1), pod_group("g", **spec))
    assert words in harness.settle(*of("g", 1))["g-0"]
    assert condition(harness)[1:] == ("False", "SchedulerError")


@pytest.mark.parametrize(
    ("group", "odd", "words"),
    [
        (pod_group("g", 2), {"priority": 5}, "differ in spec.priority"),
        (pod_group("g", 0, priority=0), {"priority": 5}, "is 5, and the group's is 0"),
        (pod_group("g", 0), {"preemptionPolicy": "Never"}, "differ in spec.preemptionPolicy"),
        (pod_group("g", 2), {"schedulerName": "x", "nodeName": "a-2"}, "spec.schedulerName"),
    ],
)
def test_members_must_agree(group, odd, words):
    harness = Gangs(*leaf_nodes("a", 3), group)
    outcomes = harness.settle(*of("g", 2), *members("odd", 1, {}, **in_group("g"), **odd))
    assert not placed(outcomes)
    assert words in outcomes["g-1"]
    assert harness.reasons["g-1"] == condition(harness)[2] == "SchedulerError"
    assert placed(harness.delete("odd-0").settle()).keys() == {"g-0", "g-1"}


def test_names_that_need_not_agree():
    nodes = leaf_nodes("a", 4)
    earlier = filling(nodes[:1], **in_group("b"), schedulerName="default-scheduler")
    strict = members("s", 1, {}, **in_group("g"), schedulerName="lambda-g-strict")
    harness = Gangs(*nodes, pod_group("b"), pod_group("g", 2), *earlier)
    assert len(placed(harness.settle(*of("b", 1), *of("g", 1), *strict))) == 3
    assert condition(harness.bind(), "b") is None


@pytest.mark.parametrize("minimum", [0, 2])
def test_in_1_36_a_group_gives_its_pods_its_priority(minimum):
    nodes = leaf_nodes("a", 2)
    harness = Gangs(*nodes, *filling(nodes, priority=5))
    harness.send(seen_in_1_36(pod_group("g", minimum, priority=10)))
    harness.settle(*of("g", minimum or 1))
    assert len(harness.victims()) == (minimum or 1)
    assert condition(harness)[0] == "PodGroupScheduled"


def test_a_groups_class_can_forbid_preemption():
    nodes, polite = leaf_nodes("a", 1), priority_class("polite", 10) | {"preemptionPolicy": "Never"}
    harness = Gangs(*nodes, *filling(nodes), polite)
    harness.send(seen_in_1_36(pod_group("g", 1, priority=10, priorityClassName="polite")))
    assert "needs room" in harness.settle(*of("g", 1))["g-0"]
    assert harness.victims() == []


@pytest.mark.parametrize("minimum", [0, 2])
@pytest.mark.parametrize(
    "spec", [{"priority": 200}, {"priorityClassName": "high"}, {"priority": 200, "colour": "red"}]
)
def test_a_victim_counts_at_its_groups_priority(minimum, spec):
    harness = running(pod_group("g", minimum, **spec), leaf_nodes("a", 2))
    harness.add(priority_class("high", 200)).settle(URGENT)
    assert harness.victims() == []


@pytest.mark.parametrize("minimum", [0, 1, 2])
def test_bound_members_fix_the_topologys_value(minimum):
    nodes = leaf_nodes("a", 2) + leaf_nodes("b", 3)
    first = filling(nodes[:1], **in_group("g"))
    harness = Gangs(*nodes, pod_group("g", minimum, **within(LEAF)), *first)
    outcomes = harness.settle(*of("g", 2))
    assert placed(outcomes) == {"g-0": "a-1"}
    assert LEAF in harness.bind().settle(after=301)["g-1"]


def test_a_node_without_the_label_is_in_no_domain_though_a_lower_tier_has_it():
    harness = Gangs(manifests.node("n", WHOLE, {LEAF: "b"}), *leaf_nodes("a", 1))
    harness.add(*filling(leaf_nodes("a", 1)), pod_group("g", 1, **within(SPINE)))
    assert not placed(harness.settle(*of("g", 1)))


@pytest.mark.parametrize(
    ("group", "count"),
    [
        (pod_group("g", 3), 1),
        (pod_group("g", 0), 1),
        (pod_group("g", 0, **within(LEAF)), 1),
        (pod_group("g", 1, **ALL), 3),
        (pod_group("g", 0, **ALL), 3),
        (pod_group("g", 3, disruptionMode="PodGroup"), 3),
        (pod_group("another"), 1),
        (pod_group("g", 3, colour="red"), 1),
        (pod_group("g", 3, colour="red", **ALL), 3),
        (pod_group("g", 3, disruptionMode={"half": {}}), 3),
    ],
)
@pytest.mark.parametrize("preemptor", [[URGENT], gang("urgent", 1, priority=100)])
def test_the_disruption_mode_decides_what_falls(group, count, preemptor):
    harness = running(group, leaf_nodes("a", 3), schedulerName="default-scheduler")
    harness.settle(*preemptor)
    assert len(harness.victims()) == count
    (victims,) = (each.victims for each in harness.of(actions.MarkUnschedulable) if each.victims)
    (together,) = queries.victim_groups(harness.scheduler, list(victims), "reason")
    assert len(together.pods) == count
    assert queries.keeps_a_member(harness.scheduler, victims[0]) == (count == 1)


@pytest.mark.parametrize(("history", "count"), [([True], 3), ([True, False], 1)])
def test_a_group_that_may_not_be_read_falls_whole(history, count):
    harness = running(pod_group("g"), leaf_nodes("a", 3))
    for is_forbidden in history:
        harness.send(events.ObjectsListed(POD_GROUPS, {}, is_forbidden))
    harness.settle(URGENT)
    assert len(harness.victims()) == count


def test_a_declared_gang_stays_whole_when_its_group_goes():
    harness = Gangs(*leaf_nodes("a", 2), group := pod_group("g"))
    harness.settle(*gang("two", 2, **in_group("g")))
    harness.bind().send(gone(group))
    harness.settle(URGENT)
    assert harness.victims() == ["two-0", "two-1"]


@pytest.mark.parametrize(("mode", "is_released"), [({}, False), (ALL, True)])
def test_what_is_left_of_a_single_group_is_not_released(mode, is_released):
    nodes, owner = leaf_nodes("a", 1), owned_by("ReplicaSet", "rs", "rs")
    template = manifests.pod("rs", WHOLE, {"labels": {"app": "rs"}})
    harness = Gangs(*nodes, pod_group("g", 2, **mode), gangs=GangSettings(release_started=True))
    harness.add(manifests.workload("ReplicaSet", template, 2))
    harness.settle(
        manifests.pod("left", WHOLE, owner, nodeName="a-0", **in_group("g")),
        manifests.pod("new", WHOLE, owner, **in_group("g")),
    )
    harness.settle(after=130)
    assert bool(harness.of(actions.EvictStaleGang)) == is_released


@pytest.mark.parametrize("minimum", [0, 1])
@pytest.mark.parametrize("lone_at", [0, 1])
def test_at_equal_priority_a_lone_pod_goes_first(minimum, lone_at):
    nodes = leaf_nodes("a", 2)
    lone, other = nodes[lone_at], nodes[1 - lone_at]
    harness = Gangs(*nodes, pod_group("g", minimum), *filling([other], **in_group("g")))
    harness.settle(*filling([lone]), URGENT)
    assert harness.victims() == [f"on-a-{lone_at}"]


def test_a_lower_priority_still_goes_before_a_lone_pod():
    nodes = leaf_nodes("a", 2)
    harness = Gangs(*nodes, pod_group("g"), *filling(nodes[1:], **in_group("g")))
    harness.settle(*filling(nodes[:1], priority=1), URGENT)
    assert harness.victims() == ["on-a-1"]


def test_a_basic_group_leaves_a_declared_gang_whole_and_adds_its_constraints():
    harness = Gangs(*leaf_nodes("a", 2), *leaf_nodes("b", 1), pod_group("plain"))
    assert not placed(harness.settle(*gang("four", 4, **in_group("plain"))))
    harness.add(pod_group("g", 0, **within(LEAF), **ALL))
    assert not placed(harness.settle(*gang("job", 3, **in_group("g"))))
    harness.delete("job-0", "job-1", "job-2")
    assert leaves_of(harness.settle(*gang("two", 2, size=1, **in_group("g"))), "two") == ["a", "a"]
    harness.bind().settle(*filling(leaf_nodes("b", 1), priority=200), URGENT)
    assert harness.victims() == ["two-0", "two-1"]


def test_gangs_that_would_share_a_constraint_are_refused():
    harness = Gangs(*leaf_nodes("a", 1), *leaf_nodes("b", 1), pod_group("g", 0, **within(LEAF)))
    outcomes = harness.settle(*gang("x", 1, **in_group("g")), *gang("y", 1, **in_group("g")))
    assert all("declare different gangs" in outcomes[name] for name in ("x-0", "y-0"))


def added(harness, job, stage=0):
    return harness.having(job.owner).settle(*job.stages[stage])


def test_a_basic_group_leaves_an_inferred_gang_whole():
    job = jobs.training_job("t", {"Worker": (3, jobs.template(**in_group("g")))})
    outcomes = added(Gangs(*leaf_nodes("a", 2), pod_group("g")), job)
    assert all("needs room for 3 pods" in each for each in outcomes.values())


def test_a_job_set_with_our_label_is_one_gang_within_its_groups_topology():
    source = jobs.template(labels={GANG_KEY: "x"}, **in_group("g"))
    harness = Gangs(*leaf_nodes("a", 1), *leaf_nodes("b", 2), pod_group("g", 0, **within(LEAF)))
    outcomes = added(harness, jobs.job_set("s", jobs.entry("e", 2, 1, source)))
    assert sorted(outcomes.values()) == ["b-0", "b-1"]


def test_a_launcher_is_within_the_topology_too():
    gpus, small = {"cpu": 1, GPU: 8}, {"cpu": 1}
    nodes = [manifests.node(name, size, {LEAF: name}) for name, size in (("a", gpus), ("b", small))]
    launcher, worker = (jobs.template(size, **in_group("g")) for size in (small, gpus))
    job = jobs.mpi_job("m", 1, launcher, worker)
    assert len(placed(added(Gangs(*nodes, pod_group("g", 2)), job))) == 2
    assert not placed(added(Gangs(*nodes, pod_group("g", 2, **within(LEAF))), job))


def test_a_pod_that_has_succeeded_need_not_agree():
    nodes = leaf_nodes("a", 2)
    (earlier,) = filling(nodes[:1], **in_group("g"), schedulerName="default-scheduler")
    harness = Gangs(*nodes, pod_group("g", 1), earlier)
    assert not placed(harness.settle(*of("g", 1)))
    harness.having(earlier | {"status": {"phase": "Succeeded"}}).delete("on-a-0")
    assert placed(harness.settle())


def test_the_policy_gang_wins_over_our_label():
    harness = Gangs(*leaf_nodes("a", 1), pod_group("g", 2))
    assert not placed(harness.settle(*gang("x", 2, size=1, **in_group("g"))))


def test_the_order_of_arrival_does_not_matter():
    plain = of("plain", 1, nodeSelector={LEAF: "a"})
    for seed in range(20):
        chance, nodes = random.Random(seed), leaf_nodes("a", 2) + leaf_nodes("b", 3)
        arrivals = [*of("g", 2), *filling(nodes[2:3], **in_group("g")), *plain]
        arrivals += pod_group("g", chance.choice([0, 3]), **within(LEAF)), pod_group("plain")
        harness = Gangs(*nodes).having(earlier := pod_group("g", 9, priority=3))
        harness.send(gone(earlier))
        for each in chance.sample(arrivals, len(arrivals)):
            invariants.check(harness.add(each).scheduler)
        outcomes = harness.settle()
        assert {outcomes[name][0] for name in ("g-0", "g-1")} == {"b"}
        assert outcomes["plain-0"] in ("a-0", "a-1")
        harness.delete(*harness.manifests)
        assert not harness.scheduler.cluster.native_groups._members


@pytest.mark.parametrize("seed", range(12))
def test_random_histories_keep_every_groups_rules(seed):
    chance, numbers = random.Random(seed), itertools.count()
    harness = Gangs(*leaf_nodes("a", 3), *leaf_nodes("b", 3))
    cluster, extras = harness.scheduler.cluster, [{}, ALL, within(LEAF), ALL | within(LEAF)]
    groups = {
        name: pod_group(name, chance.choice([0, 2]), **chance.choice(extras)) for name in "xyz"
    }
    for _ in range(60):
        name, step = chance.choice("xyz"), chance.random()
        if step < 0.15:
            harness.add(groups[name])
        elif step < 0.2:
            harness.send(gone(groups[name]))
        elif step < 0.3 and cluster.placements:
            harness.delete(chance.choice(sorted(cluster.placements)))
        elif step < 0.6:
            spec = in_group(name) | {"priority": ord(name)}
            harness.add(manifests.pod(f"{name}-{next(numbers)}", WHOLE, **spec))
        else:  # A small budget leaves attempts suspended.
            harness.now += 1
            harness.actions = harness.send(events.Plan(100, work=chance.choice([20, 10_000])))
            victims = set(harness.victims())
            for uid in victims:
                if "disruptionMode" in groups[uid[0]]["spec"]:
                    placed_too = {u for u in harness.scheduler.cache.assumed if u[0] == uid[0]}
                    bound = (p.uid for p, _ in cluster.placements.values() if p.node_name)
                    assert {u for u in bound if u[0] == uid[0]} | placed_too <= victims
            harness.delete(*victims)
            if binds := [each.pod.name for each in harness.of(actions.Bind)]:
                harness.bind(*(each for each in binds if each in harness.scheduler.cache.assumed))
        invariants.check(harness.scheduler)
        for name in (n for n, each in groups.items() if "schedulingConstraints" in each["spec"]):
            bound = (p for p, _ in cluster.placements.values() if p.node_name and p.uid[0] == name)
            assert len({each.node_name[0] for each in bound}) <= 1


def sharing(minimum, **config):
    group = pod_group("g", minimum, resourceClaims=dra.claiming("shared"))
    slices = dra.resource_slice("n", [dra.device("gpu")])
    return Devices(slices, group, dra.claim("shared"), **config)


def sharers(count, requests=None):
    return [claimant(f"g-{n}", "shared", requests=requests, **in_group("g")) for n in range(count)]


@pytest.mark.parametrize("minimum", [0, MAX_CONSUMERS + 2])
def test_a_shared_claim_is_reserved_once_for_any_number_of_pods(minimum):
    harness = sharing(minimum, nodes=[node("n", {"cpu": 500, "pods": 500})])
    assert set(harness.settle(*sharers(MAX_CONSUMERS + 2)).values()) == {"n"}
    assert harness.claim("shared").consumers == (("g", "g", "podgroups", "scheduling.k8s.io"),)


def test_binding_conditions_hold_for_the_group():
    device = dra.device("gpu", bindingConditions=["Ready"], bindingFailureConditions=["Failed"])
    group = pod_group("g", 2, resourceClaims=dra.claiming("shared"))
    harness = Devices(dra.resource_slice("n", [device]), group, dra.claim("shared"))
    assert harness.settle(*sharers(2)) == {"g-0": "n", "g-1": "n"}


@pytest.mark.parametrize("in_template", [{}, in_group("g")])
def test_followers_will_share_the_claim_too(in_template):
    entries, made = {"resourceClaims": dra.from_templates("t")}, dra.claim("made")
    made["metadata"] |= owned_by("PodGroup", "g", "g")
    source = jobs.template(jobs.SMALL, **entries, **in_template)
    job = jobs.leader_worker_set("x", 3, source, startupPolicy="LeaderReady")
    (leader,) = job.stages[0]
    leader["spec"] |= in_group("g")  # As its controller's webhook does.
    leader["status"] = {"resourceClaimStatuses": [{"name": "t", "resourceClaimName": "made"}]}
    devices = dra.device_class(), dra.resource_slice("n", [dra.device("gpu")]), made
    harness = Gangs(manifests.node("n", {"cpu": 8}), *devices, pod_group("g", 3, **entries))
    harness.settle(job.owner, leader)
    assert [each.pod.name for each in harness.of(actions.ClaimDevices)] == ["x-0"]
    assert len(harness.scheduler.cluster.reservations.by_uid) == 2


def test_only_an_equal_entry_is_shared():
    harness = sharing(0)
    renamed = [{"name": "other", "resourceClaimName": "shared"}]
    harness.settle(pod("p", resourceClaims=renamed, **in_group("g")))
    assert [each.resource for each in harness.claim("shared").consumers] == ["pods"]


def test_evicting_members_would_not_free_a_shared_claim():
    harness = sharing(0)
    harness.settle(*sharers(1))
    assert "cannot allocate all claims" in harness.ask("urgent", priority=100)
    assert not any(each.victims for each in harness.of_type(actions.MarkUnschedulable))
    harness.leave("g-0")
    assert harness.devices("shared") == ["n/gpu"]


def test_a_shared_claim_is_released_only_when_no_member_has_a_node():
    harness = sharing(0)
    harness.settle(*sharers(2, {"cpu": 40}))
    assert not harness.of_type(actions.ReleaseDevices)
    harness.running(pod("filler", {"cpu": 30}, nodeName="n")).leave("g-0")
    harness.plan(after=301)
    (release,) = (each for each in harness.actions if type(each) is actions.ReleaseDevices)
    # A sibling that trusted the reservation would be bound, and then lose its devices.
    assert "giving back" in harness.outcome(sharers(3)[2])
    harness.carry_out(release)
    assert (harness.claim("shared").allocation, harness.claim("shared").consumers) == (None, ())
    assert harness.settle(after=11)["g-2"] == "n"


def test_a_generated_claim_must_be_the_groups():
    entries, made = dra.from_templates("t"), dra.claim("made")
    made["metadata"] |= owned_by("PodGroup", "g", "g")
    harness = Devices(dra.resource_slice("n", [dra.device("gpu")]), made)
    harness.having(pod_group("g", resourceClaims=entries), pod_group("h", resourceClaims=entries))
    status = {"resourceClaimStatuses": [{"name": "t", "resourceClaimName": "made"}]}
    pods = (pod(n, status=status, resourceClaims=entries, **in_group(n)) for n in "gh")
    outcomes = harness.settle(*pods)
    assert outcomes["g"] == "n"
    assert "was not created for pod" in outcomes["h"]


@pytest.mark.parametrize(
    ("group", "labels", "name"),
    [
        (None, {}, "lambda-g-strict"),
        (pod_group("g", 2), {}, "lambda-g-strict"),
        (pod_group("g", 0, **within(LEAF)), {}, "lambda-g-strict"),
        (pod_group("g"), {GANG_KEY: "x"}, "lambda-g-strict"),
        (pod_group("g"), {}, "lambda-g"),
    ],
)
def test_the_standby_gets_only_pods_that_it_cannot_misplace(group, labels, name):
    member = read_pod(manifests.pod("p", WHOLE, {"labels": labels}, **in_group("g")))
    found = group and seen(group).value
    assert mutation.mutate(member, found, {}, Config())["schedulerName"] == name
    assert mutation.needs_strict_name(member, found, Config()) == (name != "lambda-g")
    assert mutation.why_unplaceable(member, found) is None


@pytest.mark.parametrize(
    ("minimum", "earlier", "why"),
    [
        (2, "default-scheduler", "its Kubernetes PodGroup has pods of default-scheduler"),
        (2, "lambda-g-strict", None),
        (0, "default-scheduler", None),
    ],
)
def test_the_webhook_leaves_a_running_gang_to_its_scheduler(minimum, earlier, why):
    harness = running(pod_group("g", minimum), leaf_nodes("a", 1), schedulerName=earlier)
    new = read_pod(of("g", 1, schedulerName="default-scheduler")[0])
    group = harness.scheduler.cluster.native_groups.find_for_new(new)
    assert mutation.why_unplaceable(new, group) == why


def test_the_webhook_takes_no_pod_whose_group_is_refused():
    member = read_pod(of("g", 1)[0])
    assert mutation.why_unplaceable(member, NativeGroup(problem="why")) == "why"
