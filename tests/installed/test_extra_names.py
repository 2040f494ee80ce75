"""Pods that a controller has given another scheduler's name."""

import yaml

from lambdag.sandbox.client import PODS, object_path
from lambdag.sandbox.manifests import node, pod
from tests import networks, objects
from tests.cluster.release import Release, opted_in, pool_node
from tests.cluster.test_gangs import GROUPS, install
from tests.helpers import eventually
from tests.installed.played.run import under

VOLCANO = {"schedulerName": "volcano"}
WARNING = "another scheduler serves one of our names"


def test_names_that_are_listed_and_taken_out_while_it_runs(cluster):
    def answer_to(*names):
        path, before = release.config_file(), len(replica.logs("config reloaded"))
        config = yaml.safe_load(path.read_text()) | {"extraSchedulerNames": list(names)}
        path.write_text(yaml.safe_dump(config))
        eventually(lambda: len(replica.logs("config reloaded")) > before)

    def bind_as_volcano(name):
        binding = {"metadata": {"name": name}, "target": {"name": "shared"}}
        cluster.client.request("POST", f"{PODS}/{name}/binding", binding)

    install(cluster, GROUPS, networks.definition("kubeflow.org/v1", "PyTorchJob"))
    cluster.create(pool_node("pool", {"cpu": 2}), node("shared", {"cpu": "500m"}))
    cluster.create(pod("early", {"cpu": "100m"}, **VOLCANO))
    release = Release(cluster, {"config": {"extraSchedulerNames": ["kai-scheduler"]}})
    assert "kai" not in str(release.objects["ConfigMap", "lambda-g-standby"])
    replica = release.start_replica()
    release.wait_for_webhook()
    cluster.create(pod("kai", {}, schedulerName="kai-scheduler"))
    assert cluster.wait_for_node("kai") == "shared"
    assert "early" not in cluster.placements()

    answer_to("volcano")
    assert cluster.wait_for_node("early") == "shared"

    # Kubeflow makes no pod until the group has a phase, and then writes `volcano` on each.
    replicas = {"Worker": {"replicas": 2, "template": {"spec": {"containers": []}}}}
    job = objects.manifest(
        "kubeflow.org/v1", "PyTorchJob", "job", "default", spec={"pytorchReplicaSpecs": replicas}
    )
    owner = {key: job[key] for key in ("apiVersion", "kind")} | {"name": "job"}
    owner["uid"] = cluster.client.create(job)["metadata"]["uid"]
    cluster.create(group := networks.volcano_group("job", 2, {"ownerReferences": [owner]}))
    eventually(lambda: "status" in cluster.client.request("GET", object_path(group)))
    in_group = {"annotations": networks.in_volcano_group("job")["annotations"]}
    for name in ("job-0", "job-1"):
        cluster.create(opted_in(name, metadata=in_group, **VOLCANO))
        assert cluster.pod(name)["spec"]["schedulerName"] == "volcano"
    assert cluster.wait_for_node("job-0") == cluster.wait_for_node("job-1") == "pool"

    cluster.create(pod("pinned", {}, nodeName="shared", **VOLCANO))
    for name in ("taken", "taken-too", "left"):
        cluster.create(pod(name, {"cpu": 4}, **VOLCANO))
        cluster.wait_for_refusal(name)
    bind_as_volcano("taken"), bind_as_volcano("taken-too")
    eventually(lambda: replica.metric("scheduler_pending_pods") == 1)

    # Once the name is not ours, no gang is inferred. Its first pod alone would fit.
    keys = {"job-name": "job", "operator-name": "pytorchjob-controller", "replica-type": "worker"}
    inferred = {"labels": under("training.kubeflow.org", keys)}
    cluster.create(node("small", {"cpu": "400m"}))
    cluster.create(*(pod(f"half-{n}", {"cpu": "300m"}, inferred, **VOLCANO) for n in range(2)))
    cluster.wait_for_refusal("half-0", "has room for 1")

    answer_to()
    eventually(lambda: replica.metric("scheduler_pending_pods") == 0)
    assert [each["pod"] for each in replica.logs(WARNING)] == ["default/taken"]
    cluster.create(node("more", {"cpu": 16}), pod("late", {}, **VOLCANO), pod("ours", {"cpu": 1}))
    assert cluster.wait_for_node("ours") == "more"
    assert not {"left", "late", "half-0", "half-1"} & cluster.placements().keys()
