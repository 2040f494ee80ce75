"""The chart as a dependency of another, and under the rules of managed clusters."""

import json
import shutil

import pytest
import yaml

from charts.generate import CHART
from tests import chart

UID = {"runAsUser": 65532, "runAsGroup": 65532}
POD_SECURITY = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
CONTAINER_SECURITY = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


@pytest.fixture
def parent(tmp_path):
    """Makes a wrapper as `helm create lambda-g` would, with these values for each alias."""

    def make(**values):
        shutil.copytree(CHART, tmp_path / "charts" / CHART.name)
        dependencies = [
            {"name": CHART.name, "version": "*", "alias": alias, "condition": f"{alias}.enabled"}
            for alias in values
        ]
        described = {"apiVersion": "v2", "name": CHART.name, "version": "9.0.0", "appVersion": "9"}
        (tmp_path / "Chart.yaml").write_text(json.dumps(described | {"dependencies": dependencies}))
        (tmp_path / "values.yaml").write_text(json.dumps(values | {"global": {"team": "ml"}}))
        (tmp_path / "templates").mkdir()
        own = ('{{ define "lambda-g.' + each + '" }}parent{{ end }}' for each in ("name", "labels"))
        (tmp_path / "templates" / "_helpers.tpl").write_text("".join(own))
        return tmp_path

    return make


def test_a_subchart_under_an_alias_makes_the_same_objects(parent):
    first = chart.MONITORING | chart.REBALANCING | {"clusterAssignsUid": True}
    second = {"config": {"schedulerName": "research", "gangs": {"releaseAfterSeconds": "never"}}}
    folder = parent(first=first | {"enabled": True}, second=second, third={"enabled": False})
    assert chart.render(folder=folder) == chart.render(first) | chart.render(second)


@pytest.mark.parametrize("others", [{}, {"reserveMinMembers": 8}])
def test_a_null_that_helm_drops_from_a_parents_values_deletes_no_pod(others, parent):
    folder = parent(gpu={"config": {"gangs": {"releaseAfterSeconds": None} | others}})
    result = chart.template(folder=folder)
    assert result.returncode != 0
    assert "config.gangs.releaseAfterSeconds: state it" in result.stderr


def test_a_null_that_reaches_a_subchart_is_kept(parent):
    values = {"gpu": {"config": {"gangs": {"releaseAfterSeconds": None}}}}
    found = chart.render(values, folder=parent(gpu={}))["ConfigMap", "lambda-g"]
    assert yaml.safe_load(found["data"]["config.yaml"])["gangs"] == {"releaseAfterSeconds": None}


@pytest.mark.parametrize(
    ("values", "added"),
    [
        ({"podSecurityContext": None}, UID),  # As in values from an earlier chart.
        ({"clusterAssignsUid": True}, {}),
        ({"podSecurityContext": {"runAsUser": None, "runAsGroup": None}}, {}),
        (
            {"podSecurityContext": {"runAsUser": 1_000_680_000, "runAsGroup": 0}},
            {"runAsUser": 1_000_680_000, "runAsGroup": 0},
        ),
    ],
)
def test_every_pod_has_the_security_contexts_of_the_values(values, added):
    own = {"readOnlyRootFilesystem": False}
    found = chart.render(chart.REBALANCING | values | {"securityContext": own})
    specs = [
        chart.pod_spec(each) for (kind, _), each in found.items() if kind in ("Deployment", "Job")
    ]
    assert [each["securityContext"] for each in specs] == [POD_SECURITY | added] * 3
    containers = [each["securityContext"] for spec in specs for each in spec["containers"]]
    assert containers == [CONTAINER_SECURITY | own] * 3


def test_the_webhook_has_the_annotations_of_the_values_beside_its_own():
    own = {"admissions.enforcer/disabled": "false", "example.com/owner": "ml"}
    found = chart.render({"webhook": {"annotations": own, "certManager": {"enabled": True}}})
    metadata = found["MutatingWebhookConfiguration", "lambda-g-webhook"]["metadata"]
    injected = {"cert-manager.io/inject-ca-from": f"{chart.NAMESPACE}/lambda-g-webhook"}
    assert metadata["annotations"] == own | injected
