"""What Helm makes of the chart, with no cluster."""

from itertools import product
from typing import get_args

import msgspec
import pytest
import yaml

from charts import generate
from lambdag import __version__
from lambdag.config.network_settings import GangSettings
from lambdag.inputs.config_file import load_config
from lambdag.model import catalog
from tests import chart
from tests.helpers import EXAMPLES

EVERYTHING = chart.MONITORING | chart.REBALANCING | {"webhook": {"certManager": {"enabled": True}}}


def config_of(values, write):
    return load_config(write(chart.render(values)["ConfigMap", "lambda-g"]["data"]["config.yaml"]))


@pytest.mark.parametrize("values", [{}, EVERYTHING, {"mode": "standby-only"}])
def test_it_passes_strict_lint_and_renders_the_same_every_time(values, write):
    result = generate.helm("lint", "--strict", generate.CHART, f"--values={write([values])}")
    assert result.returncode == 0, result.stdout
    assert len({chart.template(values).stdout for _ in range(3)}) == 1
    assert "CustomResourceDefinition" not in {kind for kind, _ in chart.render(values)}
    assert not (generate.CHART / "crds").exists()


def test_the_generated_files_are_current():
    """If not, run `make manifests`."""
    for path, text in generate.from_source().items():
        assert path.read_text() == text, path
    paths = generate.MANIFESTS.rglob("*.*")
    stored = {str(path.relative_to(generate.MANIFESTS)): path.read_text() for path in paths}
    assert stored == generate.manifests()
    assert yaml.safe_load((generate.CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def granted(role):
    return {
        (verb, group, resource)
        for rule in role["rules"]
        for verb, group, resource in product(rule["verbs"], rule["apiGroups"], rule["resources"])
    }


@pytest.mark.parametrize(
    ("holds", "used", "made"),
    [
        (None, ["lambda-g-holds"], ["lambda-g-holds"]),  # As in values from an earlier chart.
        ({"existingNamespace": "empty"}, ["empty"], []),
        ({"enabled": False}, [], []),
    ],
)
def test_pods_may_be_created_only_in_the_namespace_of_the_stand_ins(holds, used, made):
    found = chart.render({"holds": holds})
    roles = (each for each in found.values() if "rules" in each)
    allowing = (each for each in roles if ("create", "", "pods") in granted(each))
    assert [each["metadata"].get("namespace") for each in allowing] == used
    assert [name for kind, name in found if kind == "Namespace"] == made
    flags = chart.pod_spec(found["Deployment", "lambda-g"])["containers"][0]["args"]
    assert [each.partition("=")[2] for each in flags if "--hold-namespace" in each] == used


@pytest.mark.parametrize("off", [None, {"enabled": False}])
def test_only_rebalancing_brings_the_rights_to_evict_and_to_taint(off):
    before, after = chart.render({"rebalance": off}), chart.render(chart.REBALANCING)
    had, has = (
        {right for each in found.values() if "rules" in each for right in granted(each)}
        for found in (before, after)
    )
    assert has - had == {
        ("create", "", "pods/eviction"),
        *((verb, "", "nodes") for verb in ("get", "patch")),
        *((verb, "", "configmaps") for verb in ("get", "list", "watch", "patch")),
    }
    (rule,) = after["Role", "lambda-g-rebalance"]["rules"]
    assert rule["resourceNames"] == ["lambda-g-rebalance"]
    assert before.items() <= after.items()  # So enabling it restarts nothing.


def test_every_watched_kind_may_be_read():
    operator = granted(chart.render()["ClusterRole", "lambda-g"])
    reader = granted(yaml.safe_load((EXAMPLES / "rights" / "reader.yaml").read_text()))
    for kind in catalog.ALL:
        assert {(verb, kind.group, kind.plural) for verb in ("list", "watch")} <= operator
        assert ("list", kind.group, kind.plural) in reader


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("1.34.2", "v1.34.2"),
        ("v1.32.0-eks-4096722", "v1.32.0"),
        ("v1.33.1-gke.100", "v1.33.1"),
        ("v1.34.2+k3s1", "v1.34.2"),
        ("v1.45.0", "v1.45.0"),
    ],
)
def test_the_standby_follows_the_version_of_the_cluster(version, tag):
    standby = chart.render(version=version)["Deployment", "lambda-g-standby"]
    assert chart.pod_spec(standby)["containers"][0]["image"].endswith(f"/kube-scheduler:{tag}")


def test_a_cluster_that_is_too_old_is_refused():
    assert "requires kubeVersion" in chart.template(version="v1.31.9-eks-4096722").stderr


def test_a_pinned_standby_gets_no_tag_that_would_hide_its_lag():
    digest = "sha256:" + "0" * 64
    found = chart.render({"standby": {"image": {"digest": digest}}})
    (container,) = chart.pod_spec(found["Deployment", "lambda-g-standby"])["containers"]
    assert container["image"] == f"registry.k8s.io/kube-scheduler@{digest}"


def test_only_a_release_with_a_standby_has_alerts_for_it():
    def alerts(values):
        found = chart.render(chart.MONITORING | values)["PrometheusRule", "lambda-g"]
        return {each["alert"] for each in found["spec"]["groups"][0]["rules"]}

    lost = alerts({}) - alerts({"standby": {"enabled": False}})
    assert lost == {"LambdagHasNoStandby", "LambdagStandbyIsOfAnotherRelease"}


def test_images_can_be_replaced():
    digest = "sha256:" + "0" * 64
    values = {
        "image": {"repository": "mirror.example/lambdag", "digest": digest},
        "standby": {"image": {"repository": "mirror.example/standby", "tag": "own"}},
        "imagePullSecrets": [{"name": "login"}],
    }
    found = chart.render(values)
    specs = [chart.pod_spec(found["Deployment", f"lambda-g{end}"]) for end in ("", "-standby")]
    assert [each["containers"][0]["image"] for each in specs] == [
        f"mirror.example/lambdag:{__version__}@{digest}",
        "mirror.example/standby:own",
    ]
    assert [each["imagePullSecrets"] for each in specs] == [[{"name": "login"}]] * 2


def test_a_config_file_means_the_same_as_values(write):
    paths = [path for path in EXAMPLES.rglob("*.yaml") if "SchedulerConfig" in path.read_text()]
    assert paths
    for path in paths:
        values = chart.REBALANCING | {"config": yaml.safe_load(path.read_text())}
        assert config_of(values, write) == load_config(path)
    gangs = {"releaseAfterSeconds": None, "reserveForSeconds": 10**9, "reserveMinMembers": 10**7}
    read = config_of({"config": {"gangs": gangs}}, write).gangs
    assert (read.release_after_seconds, read.reserve_for_seconds) == (None, 10**9)
    assert read.reserve_min_members == 10**7


@pytest.mark.parametrize("off", [None, "never"])
def test_every_time_that_can_be_off_is_switched_off_by_never_and_by_null(off, write):
    times = [
        each for each in msgspec.structs.fields(GangSettings) if type(None) in get_args(each.type)
    ]
    assert "releaseAfterSeconds" in [each.encode_name for each in times]
    read = config_of({"config": {"gangs": {each.encode_name: off for each in times}}}, write)
    assert read.gangs == GangSettings(**{each.name: None for each in times})


def test_values_that_tune_gangs_keep_the_other_defaults(write):
    read = config_of({"config": {"gangs": {"reserveMinMembers": 8}}}, write)
    assert read.gangs == GangSettings(reserve_min_members=8)


def test_two_releases_share_no_object():
    first, second = (
        chart.render(EVERYTHING | {"config": {"schedulerName": name}}) for name in ("a", "no")
    )
    assert len(first) == len(second)
    assert not first.keys() & second.keys()


def test_the_off_switch_leaves_only_the_standby_running():
    found = chart.render(chart.MONITORING | {"mode": "standby-only"})
    assert [name for kind, name in found if kind == "Deployment"] == ["lambda-g-standby"]
    assert not {"MutatingWebhookConfiguration", "PrometheusRule"} & {kind for kind, _ in found}
    assert (
        found["Deployment", "lambda-g-standby"] == chart.render()["Deployment", "lambda-g-standby"]
    )


def test_the_webhook_fails_open_and_sees_only_new_pods():
    webhooks = chart.render()["MutatingWebhookConfiguration", "lambda-g-webhook"]["webhooks"]
    assert {(each["failurePolicy"], each["timeoutSeconds"]) for each in webhooks} == {("Ignore", 2)}
    assert [rule["operations"] for each in webhooks for rule in each["rules"]] == [["CREATE"]] * 3


@pytest.mark.parametrize("served", [["v1beta1"], ["v1"], ["v1beta1", "v1"]])
def test_the_policy_for_gangs_is_made_only_where_it_is_served(served):
    apis = [f"admissionregistration.k8s.io/{each}/MutatingAdmissionPolicy" for each in served]
    key = "MutatingAdmissionPolicy", "lambda-g-strict"
    assert chart.render(apis=apis)[key]["apiVersion"].endswith(f"/{served[-1]}")
    assert key not in chart.render() | chart.render({"mode": "standby-only"}, apis=apis)


def test_labels_from_values_cannot_break_a_selector():
    values = {"podLabels": {"app.kubernetes.io/name": "other", "team": "{{ x }}"}}
    spec = chart.render(values)["Deployment", "lambda-g"]["spec"]
    labels = spec["template"]["metadata"]["labels"]
    assert spec["selector"]["matchLabels"].items() | {("team", "{{ x }}")} <= labels.items()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replica": 3}, "replica"),
        ({"mode": "off"}, "mode"),
        ({"enabled": False}, "condition of a parent"),
        ({"config": {"gangs": {}}}, "write never"),  # All that a tool leaves of a null.
        ({"config": {"gangs": {"reserveForSeconds": "never"}}}, "reserveForSeconds"),
        ({"leaseSeconds": 2}, "leaseSeconds"),
        ({"config": {"pools": "exclusive"}}, "pools"),
        ({"config": {"gangs": {"releaseAfterSeconds": "soon"}}}, "releaseAfterSeconds"),
        ({"config": {"schedulerName": "Has Spaces"}}, "schedulerName"),
        ({"config": {"schedulerName": "kube-scheduler"}}, "belongs to Kubernetes"),
        ({"config": {"schedulerName": "lambda-g-strict"}}, "another release"),
        ({"config": {"extraSchedulerNames": ["default-scheduler"]}}, "already has a scheduler"),
        ({"config": {"extraSchedulerNames": ["Volcano"]}}, "extraSchedulerNames"),
        ({"mode": "standby-only", "standby": {"enabled": False}}, "needs standby.enabled"),
        ({"standby": {"takesStrictPods": True}}, "would split gangs"),
        ({"holds": {"existingNamespace": "kube-system"}}, "privileged accounts"),
        ({"holds": {"existingNamespace": chart.NAMESPACE}}, "privileged accounts"),
        ({"config": {"rebalance": {"automatic": ["pending"]}}}, "needs rebalance.enabled"),
        ({"alerts": {"enabled": True}}, "needs serviceMonitor.enabled"),
    ],
)
def test_wrong_values_are_refused_by_name(values, cause):
    result = chart.template(values)
    assert result.returncode != 0
    assert cause in result.stderr
