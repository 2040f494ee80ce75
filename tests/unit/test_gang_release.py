"""The release of a gang that is stuck: only if it never started, and its pods will come back."""

import random

import pytest

from lambdag.config.config import Config
from lambdag.config.network_settings import GangSettings
from lambdag.kube.watch.kinds import read_pod
from lambdag.model.gangs import sources
from lambdag.model.gangs.jobs import INDEX_FAILURES
from lambdag.model.gangs.sources.volcano import VOLCANO_GROUPS
from lambdag.model.gangs.spec import START_KEY, STARTED
from lambdag.model.pods.pod import REASON_KEY
from lambdag.planner import actions, events, queries
from lambdag.sandbox import manifests
from tests import objects
from tests.networks import WHOLE, filling, in_volcano_group, leaf_nodes, volcano_group
from tests.unit.gang_harness import Gangs
from tests.unit.harness import gone

VERSIONS = {"Job": "batch/v1", "ReplicationController": "v1", "TFJob": "kubeflow.org/v1"}
IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL_ON_42 = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}


def controller(kind="ReplicaSet", count=3, metadata=None, status=None, name="c", **spec):
    spec["parallelism" if kind == "Job" else "replicas"] = count
    version = VERSIONS.get(kind, "apps/v1")
    return objects.manifest(
        version, kind, name, "default", metadata, spec=spec, status=status or {}
    )


def member(name, owner, node="", second=0, role=None, annotations=None, **spec):
    metadata = in_volcano_group("g", role)
    metadata["annotations"] |= annotations or {}
    metadata["creationTimestamp"] = f"2026-01-01T00:{second // 60:02}:{second % 60:02}Z"
    if owner is not None:
        names = dict.fromkeys(("name", "uid"), owner["metadata"]["name"])
        kind = {key: owner[key] for key in ("apiVersion", "kind")}
        metadata["ownerReferences"] = [kind | names | {"controller": True}]
    return manifests.pod(name, WHOLE, metadata, nodeName=node, **spec)


class Story(Gangs):
    """A cluster whose objects outlive its scheduler."""

    def __init__(self, *manifests, **settings):
        self.stored, self._settings = {}, settings
        super().__init__(*manifests, gangs=GangSettings(**settings))

    def add(self, *manifests):
        self.stored |= {each["metadata"]["name"]: each for each in manifests}
        return super().add(*manifests)

    def delete(self, *names):
        for name in names:
            del self.stored[name]
            self.send(events.PendingPodGone(name))
        return super().delete(*names)

    def drain(self, node_name):
        """Takes a node away, with its pods."""
        on_it = [k for k, v in self.stored.items() if v["spec"].get("nodeName") == node_name]
        del self.stored[node_name]
        self.send(events.NodeGone(node_name))
        return self.delete(*on_it)

    def write(self, most=None):
        """Plans, and carries out the marks and at most this many Bindings."""
        self.settle()
        for bind in self.of(actions.Bind)[:most]:
            start = {START_KEY: bind.gang_start} if bind.gang_start else {}
            self._edit(bind.pod, {REASON_KEY: bind.reason} | start, nodeName=bind.node_name)
        for mark in self.of(actions.MarkStarted):
            for pod in mark.pods:
                self._edit(pod, {START_KEY: STARTED})
        return self

    def restarted(self, *more):
        return Story(*self.stored.values(), *more, **self._settings)

    def free_nodes(self):
        taken = {each.get("spec", {}).get("nodeName") for each in self.stored.values()}
        return [v for k, v in self.stored.items() if v["kind"] == "Node" and k not in taken]

    def released(self, after):
        self.plan(after=after)
        return sorted(pod.name for each in self.of(actions.EvictStaleGang) for pod in each.pods)

    def verdict(self):
        """The pods that are released in the end, or else why they are not."""
        self.settle()
        return self.released(after=121) or " ".join(each.message for each in self.of(actions.Warn))

    def _edit(self, pod, annotations, **spec):
        before = self.stored[pod.name]
        annotations = before["metadata"]["annotations"] | annotations
        metadata = before["metadata"] | {"annotations": annotations}
        self.add(before | {"metadata": metadata, "spec": before["spec"] | spec})


def split(owner, *, seconds=(0, 0, 1), annotations=None, **settings):
    """As the standby leaves a gang of three, with room for two."""
    nodes = ("a-0", "a-1", "")
    pods = [member(f"g-{i}", owner, nodes[i], seconds[i], None, annotations) for i in range(3)]
    known = [owner] if owner and owner["kind"] != "TFJob" else []
    return Story(*leaf_nodes("a", 2), volcano_group("g", 3), *known, *pods, **settings)


def waiting(owner, count, minimum, node_count, **settings):
    pods = [member(f"g-{index}", owner) for index in range(count)]
    group = volcano_group("g", minimum)
    return Story(*leaf_nodes("a", node_count), group, owner, *pods, **settings)


def test_a_gang_that_stays_below_its_minimum_is_released():
    story = split(controller())
    assert "needs room for 1 more pod" in story.settle()["g-2"]
    assert (story.released(after=100), story.released(after=10)) == ([], ["g-0", "g-1"])
    assert not split(controller(), release_after_seconds=None).verdict()


def test_a_gang_that_is_completed_in_time_is_not_released():
    story = split(controller())
    story.settle()
    assert not story.add(*leaf_nodes("b", 1)).write().verdict()


def test_a_gang_that_is_winding_down_is_not_released():
    assert not split(controller()).delete("g-2").verdict()


def test_a_gang_whose_room_opens_at_the_last_moment_is_not_released():
    story = split(controller())
    story.settle()
    assert not story.add(*leaf_nodes("b", 1)).released(after=500)
    (bind,) = story.of(actions.Bind)
    assert not story.released(after=500)  # The write, or a volume, is slow.
    story.send(events.BindFailed(bind.pod, "a webhook said no"))
    assert story.released(after=1) == ["g-0", "g-1"]


def test_a_release_is_checked_again_before_it_is_written():
    story = split(controller("Job"))
    story.verdict()
    (release,) = story.of(actions.EvictStaleGang)
    assert queries.write_holds(story.scheduler, release)
    assert not queries.write_holds(story.add(controller("Job", suspend=True)).scheduler, release)


@pytest.mark.parametrize(
    "owner",
    [
        controller("ReplicaSet"),
        controller("ReplicationController"),
        controller("StatefulSet", podManagementPolicy="Parallel"),
        controller("Job"),
        controller("Job", backoffLimit=2),
        controller("Job", backoffLimitPerIndex=1, completions=3),
        controller("Job", backoffLimit=0, podFailurePolicy={"rules": [IGNORE, FAIL_ON_42]}),
    ],
)
def test_pods_that_their_controller_makes_again_are_released(owner):
    assert split(owner).verdict() == ["g-0", "g-1"]


@pytest.mark.parametrize("release_started", [False, True])
@pytest.mark.parametrize(
    ("owner", "why"),
    [
        (None, "the pod g-0 has no controller"),
        (controller("TFJob"), "the TFJob default/c is of a kind that may not"),
        (controller(metadata={"uid": "a later one"}), "is gone"),
        (controller(metadata={"deletionTimestamp": "2026-01-02T00:00:00Z"}), "is being deleted"),
        (controller(count=1), "wants fewer pods"),
        (controller("StatefulSet", podManagementPolicy="OrderedReady"), "one before is ready"),
        (controller("Job", suspend=True), "is suspended"),
        (controller("Job", managedBy="example.com/own"), "is managed by example.com/own"),
        (controller("Job", status={"succeeded": 1}), "wants fewer pods"),
        (controller("Job", status={"conditions": [{"type": "Failed", "status": "True"}]}), "ended"),
        (controller("Job", backoffLimit=1), "would exceed its backoffLimit;"),
        (
            controller("Job", status={"failed": 4, "uncountedTerminatedPods": {"failed": ["x"]}}),
            "would exceed its backoffLimit;",
        ),
        (controller("Job", backoffLimitPerIndex=0), "would exceed its backoffLimitPerIndex"),
        (controller("Job", podFailurePolicy={"rules": [FAIL_ON_42, IGNORE]}), "podFailurePolicy;"),
        (
            controller("Job", podFailurePolicy={"rules": [IGNORE | {"action": "FailIndex"}]}),
            "podFailurePolicy;",
        ),
    ],
)
def test_no_pod_is_deleted_that_might_not_be_made_again(owner, why, release_started):
    assert why in split(owner, release_started=release_started).verdict()


def test_an_index_that_has_used_its_retries_is_kept():
    job = controller("Job", backoffLimitPerIndex=1)
    assert "PerIndex" in split(job, annotations={INDEX_FAILURES: "1"}).verdict()


def test_the_pods_of_an_owner_that_is_gone_are_kept():
    story = split(owner := controller())
    story.send(gone(owner))
    assert "the ReplicaSet default/c is gone" in story.verdict()


@pytest.mark.parametrize(
    ("odd_one", "why"),
    [
        (member("g-1", None, "a-1"), "g-1 has no controller"),
        (member("g-1", controller(), "a-1", schedulerName="other"), "to the scheduler other"),
    ],
)
def test_one_member_that_must_stay_keeps_all(odd_one, why):
    story = split(controller()).delete("g-1")
    assert why in story.add(odd_one).verdict()


def test_a_gang_that_is_kept_says_so_once_in_a_while():
    story = split(None)
    assert story.verdict() == (
        "Gang default/g stayed below its minimum for 120 s. It is not released, because the pod g-0"
        " has no controller to make it again. Its 2 bound pod(s) keep their nodes until the others"
        " fit, or until you delete them."
    )
    (warning,) = story.of(actions.Warn)
    assert (warning.subject.name, warning.reason) == ("g-2", "GangNotReleased")
    assert not story.verdict()
    assert not story.released(after=1800)
    assert story.of(actions.Warn) == [warning]


def test_an_inferred_gang_is_never_released(monkeypatch):
    monkeypatch.setattr(sources.BY_NAME["Volcano PodGroup"], "is_declared", False)
    assert not split(controller(), release_started=True).verdict()


@pytest.mark.parametrize("restart", ["never", "before", "after"])
@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_gang_that_ran_with_a_spare_survives_a_drain(restart, is_replaced):
    owner = controller(count=4)
    story = waiting(owner, 4, minimum=3, node_count=3).write()
    story.settle()
    story.drain("a-0").add(*[member("new", owner)] * is_replaced)
    if restart == "after":
        story.write()
    story = story if restart == "never" else story.restarted()
    assert "had its minimum before" in story.verdict()
    story.send(events.Reconfigured(Config(gangs=GangSettings(release_started=True))))
    assert len(story.verdict()) == 2


def test_a_gang_whose_minimum_is_raised_is_kept():
    story = waiting(controller(count=4), 4, minimum=3, node_count=3).write()
    assert "may have had its minimum" in story.restarted(volcano_group("g", 4)).verdict()


def test_a_kill_between_the_first_bindings_leaves_a_gang_that_is_released():
    story = waiting(controller(count=4), 4, minimum=3, node_count=3).write(most=2)
    assert len(story.restarted(*filling(story.free_nodes())).verdict()) == 2


def test_a_gang_that_an_earlier_version_bound_is_kept():
    assert "may have had" in split(controller(), annotations={REASON_KEY: "why"}).verdict()


@pytest.mark.parametrize(
    ("owner", "seconds", "is_released"),
    [
        (controller(), (0, 1, 2), True),
        (controller(), (0, 0, 2), False),
        (controller(), (0, 900, 900), False),
        (controller(count=4), (0, 0, 0), False),
        (controller(metadata={"generation": 2}), (0, 0, 0), False),
        (controller("Job"), (0, 4, 8), True),
        (controller("Job"), (0, 0, 10), False),
        (controller("Job", status={"failed": 1}), (0, 0, 0), False),
    ],
)
def test_a_gang_that_the_standby_bound_is_released_only_if_it_has_lost_no_pod(
    owner, seconds, is_released
):
    verdict = split(owner, seconds=seconds).verdict()
    assert verdict == ["g-0", "g-1"] if is_released else "may have had its minimum" in verdict


def test_a_gang_that_the_standby_started_is_marked_once():
    story = split(owner := controller()).delete("g-2").add(*leaf_nodes("b", 1))
    story.add(member("g-2", owner, "b-0")).send(events.Sync())
    story.write().drain("a-0").add(member("new", owner))
    story = story.restarted()
    assert "it has had its minimum before" in story.verdict()
    assert not story.add(*leaf_nodes("c", 1)).write().write().of(actions.MarkStarted)


def test_a_name_that_is_used_again_is_a_new_gang():
    story = waiting(controller(), 3, minimum=3, node_count=3).write()
    story.settle()
    story.drain("a-2").delete(*(name for name in list(story.stored) if name.startswith("g-")))
    story.settle()
    owner = controller(name="again")
    story.add(owner, member("h-0", owner, "a-0"), member("h-1", owner, "a-1"), member("h-2", owner))
    assert story.verdict() == ["h-0", "h-1"]


def test_a_gang_that_lacks_only_a_role_is_released():
    owner, group = controller(), volcano_group("g", 2, minTaskMember={"head": 1})
    pods = member("g-0", owner, "a-0"), member("g-1", owner, "a-1")
    story = Story(*leaf_nodes("a", 2), group, owner, *pods, member("head", owner, role="head"))
    assert story.verdict() == ["g-0", "g-1"]


@pytest.mark.parametrize("seed", range(40))
def test_no_pod_that_ran_in_a_whole_gang_is_ever_released(seed):
    chance = random.Random(seed)
    count = chance.randint(3, 5)
    minimum, owner, ran = chance.randint(2, count), controller(count=count), set()
    story = waiting(owner, count, minimum, node_count=minimum)
    for step in range(1, 13):
        story.write(most=chance.choice([None, 1, 2]))
        pods = {k: v["spec"]["nodeName"] for k, v in story.stored.items() if k.startswith("g-")}
        bound = [name for name, node in pods.items() if node]
        ran.update(bound if len(bound) >= minimum else ())
        if bound and chance.random() < 0.5:  # With its replacement in the very same second.
            story.drain(pods[chance.choice(bound)]).add(member(f"g-new-{step}", owner))
        for node in story.free_nodes() if chance.random() < 0.5 else ():
            story.drain(node["metadata"]["name"])
        story = story.restarted()
        assert ran.isdisjoint(verdict if isinstance(verdict := story.verdict(), list) else ())
        story = story.restarted(*leaf_nodes(f"more{step}", chance.randint(0, 2)))


@pytest.mark.parametrize("roles", [{}, {"head": 1}])
def test_following_a_gang_takes_work_in_proportion_to_its_members(roles):
    class Counting(dict):
        reads = 0

        def __getitem__(self, key):
            Counting.reads += 1
            return super().__getitem__(key)

    def work(count):
        story = Story(*leaf_nodes("a", 1), volcano_group("g", count // 2, minTaskMember=roles))
        scheduler, cluster = story.scheduler, story.scheduler.cluster
        cluster.placed.by_uid = cluster.placements = cluster.gangs.placements = Counting()
        scheduler.queue.entries, Counting.reads = Counting(), 0
        group = cluster.objects.of(VOLCANO_GROUPS)["default/g"]
        pods = [member(f"g-{index}", None) for index in range(count)]
        for pod in pods:
            pod["metadata"]["uid"] = pod["metadata"]["name"]
        bound = [pod | {"spec": pod["spec"] | {"nodeName": "a-0"}} for pod in pods]
        for event in (
            *(events.PendingPodSeen(read_pod(pod)) for pod in pods),
            *(events.BoundPodSeen(read_pod(pod)) for pod in bound),
            *(events.BoundPodGone(pod["metadata"]["uid"]) for pod in pods),
        ):
            story.now += 0.01
            story.send(event)
            story.send(events.Sync())
            scheduler.stale_gangs.take_due(story.now)
            queries.group_progress(scheduler, "default/g", group)
        return Counting.reads

    assert work(1600) < 5 * work(400)


def test_a_hard_gang_that_the_standby_spread_over_two_leaves_is_released():
    owner, hard = controller(), {"mode": "hard", "highestTierAllowed": 1}
    pods = member("g-0", owner, "a-0"), member("g-1", owner, "b-0"), member("g-2", owner)
    group = volcano_group("g", 3, networkTopology=hard)
    story = Story(*leaf_nodes("a", 3), *leaf_nodes("b", 3), group, owner, *pods)
    assert story.verdict() == ["g-0", "g-1"]
