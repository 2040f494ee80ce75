"""Renders the chart."""

import json

import yaml

from charts.generate import CHART, KUBERNETES_VERSION, helm

NAMESPACE = "scheduling"
MONITORING = {name: {"enabled": True} for name in ("serviceMonitor", "alerts", "dashboard")}
REBALANCING = {"rebalance": {"enabled": True}}


def template(values=None, version=KUBERNETES_VERSION, apis=(), folder=CHART):
    flags = f"--namespace={NAMESPACE}", f"--kube-version={version}", "--values=-"
    flags += tuple(f"--api-versions={each}" for each in apis)
    return helm("template", "any", folder, *flags, stdin=json.dumps(values or {}))


def render(values=None, **options):
    """By kind and name."""
    result = template(values, **options)
    assert result.returncode == 0, result.stderr
    found = list(filter(None, yaml.load_all(result.stdout, yaml.CSafeLoader)))
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in found}
    assert len(by_name) == len(found)
    return by_name


def pod_spec(deployment):
    return deployment["spec"]["template"]["spec"]
