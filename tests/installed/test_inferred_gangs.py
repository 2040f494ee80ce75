"""Inference adds no risk: not in an outage, nor without a definition or a right."""

import contextlib
import json
from functools import partial

from lambdag.model.gangs.spec import GANG_KEY
from tests.cluster.live_cluster import EVENTS
from tests.cluster.release import QUICK
from tests.cluster.test_gangs import install
from tests.helpers import eventually, lambdag
from tests.installed.played import job_set, kubeflow, leader_worker_set, ray
from tests.installed.played.run import node_of, refusal_of, until
from tests.installed.played.stage import Stage
from tests.networks import definition

FORBIDDEN = "may not read a kind; its objects count as absent"


def bound(run):
    return {pod["metadata"]["uid"] for pod in run.pods() if node_of(pod)}


def second_of_two(stage, block, controller, pods=4, **options):
    """Starts a job that fits, and then one for which two GPUs are left. Returns that one."""
    stage.add_block(block)
    first = stage.start(controller, f"{block}-a", block, **options)
    yield from until(lambda: len(bound(first)) == pods)
    second = stage.start(controller, f"{block}-b", block, **options)

    def is_decided(pod):
        return node_of(pod) or refusal_of(pod).get("reason") == "Unschedulable"

    yield from until(lambda: sum(map(bool, map(is_decided, second.pods()))) == pods)
    return second


def test_the_standby_serves_an_inferred_gang_and_lambdag_never_releases_it(cluster, tmp_path):
    split = {}

    def split_by_the_standby(block, controller, **options):
        run = yield from second_of_two(
            stage, block, controller, schedulerName="lambda-g", **options
        )
        yield from until(lambda: len(bound(run)) == 2)
        split[block] = run, bound(run)

    def released():
        events = cluster.client.items(EVENTS)
        return {each["regarding"]["name"] for each in events if each["reason"] == "GangReleased"}

    def until_the_declared_one_is_released():
        run, before = split.pop("declared")
        yield from until(lambda: len(released()) == 2 and not bound(run) & before)

    values = QUICK | {"config": {"gangs": {"releaseAfterSeconds": 1}}}
    installed = definition(*leader_worker_set.KIND), definition(*job_set.KIND)
    with contextlib.closing(Stage(cluster, tmp_path, values, installed)) as stage:
        standby = stage.release.start_standby()
        scripts = {
            "lws": split_by_the_standby("lws", leader_worker_set.play),
            "jobset": split_by_the_standby("jobset", job_set.one_job),
            "declared": split_by_the_standby("declared", job_set.one_job, labels={GANG_KEY: "g"}),
        }
        assert stage.perform(scripts) == {}
        standby.kill()
        stage.release.start_replica()
        assert stage.perform({"declared": until_the_declared_one_is_released()}) == {}
        assert all(name.startswith("declared-b") for name in released())
        for run, before in split.values():
            assert bound(run) == before


def test_a_missing_definition_or_right_costs_only_that_inference(cluster, proxy, tmp_path):
    def holds(count, block, controller, pods=4):
        second = yield from second_of_two(stage, block, controller, pods)
        assert len(bound(second)) == count

    def set_rules(rules):
        cluster.client.request("PATCH", stage.release.path("ClusterRole"), {"rules": rules})

    paths = []
    proxy.handle_request_with = lambda request: paths.append(request.path) or request.forward()
    pytorch = partial(kubeflow.training_job, kind="PyTorchJob")
    installed = definition(kubeflow.VERSION, "PyTorchJob"), definition(*job_set.KIND)
    with contextlib.closing(Stage(cluster, tmp_path, installed=installed)) as stage:
        rules = stage.release.read("ClusterRole")["rules"]
        new = {"kubeflow.org", "leaderworkerset.x-k8s.io"}  # Only the first is installed.
        set_rules([each for each in rules if not new & set(each["apiGroups"])])
        replica = stage.release.start_replica(server=proxy.url)
        stage.release.wait_for_webhook()
        scripts = {
            "forbidden": holds(2, "forbidden", pytorch),
            "allowed": holds(0, "allowed", job_set.plain),
        }
        assert stage.perform(scripts) == {}
        eventually(lambda: replica.logs(FORBIDDEN))
        access = f"--kubeconfig={stage.release.kubeconfig()}"
        unseen = json.loads(lambdag("audit", access, "-o", "json").stdout)["unseen"]
        assert [each["kinds"] for each in unseen] == [["pytorchjobs.kubeflow.org"]]

        set_rules(rules)
        install(cluster, definition(ray.VERSION, "RayCluster"))
        eventually(lambda: replica.logs("may now read a kind"))
        eventually(lambda: any("/rayclusters?watch" in each for each in paths))
        assert sum("/rayclusters?limit" in each for each in paths) == 2  # At start, and just now.
        scripts = {
            "granted": holds(0, "granted", pytorch),
            "installed": holds(0, "installed", ray.cluster, 5),
        }
        assert stage.perform(scripts) == {}
        complaints = [each for each in replica.logs() if each["level"] != "info"]
        assert [(each["event"], each["kind"]) for each in complaints] == [
            (FORBIDDEN, "pytorchjobs")
        ]
        assert replica.status("/readyz") == 200
