"""Clusters to audit, and short ways to do it."""

import json

from lambdag.config.config import Config
from lambdag.model.prices import DEFAULT_PRICES
from lambdag.offline.audit import auditing, report
from lambdag.sandbox.manifests import node, pod
from tests.helpers import GPU, lambdag

TYPE = "node.kubernetes.io/instance-type"
SIZE = {"cpu": 10, "memory": "100Gi"}


def filled(name, cores, gibibytes, gpus=0, size=SIZE, **node_fields):
    """A node, and one pod on it."""
    requests = {"cpu": cores, "memory": f"{gibibytes}Gi"} | ({GPU: gpus} if gpus else {})
    return [node(name, size, **node_fields), pod(f"on-{name}", requests, nodeName=name)]


def worked_example():
    return [
        *filled("even", 5, 50),
        *filled("just-30", 7, 40),
        *filled("leaks-memory", 8, 49, labels={TYPE: "m5.large"}),
        *filled("just-60", 2, 80),
        *filled("starved", 10, 10),
        *filled("gpus-busy", 1, 20, 4, SIZE | {GPU: 4}),
        *filled("gpus-idle", 10, 90, 1, SIZE | {GPU: 4}),
        node("empty", SIZE),
    ]


def audit(snapshot, config=None, prices=DEFAULT_PRICES, **options):
    return auditing.audit(snapshot, config or Config(), prices, report.Thresholds(), **options)


def as_json(*arguments):
    result = lambdag(*arguments, "-o", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
