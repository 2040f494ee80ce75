"""Clusters to audit, and short ways to do it."""

import json
import time

from lambdag.config.config import Config
from lambdag.model.prices import DEFAULT_PRICES
from lambdag.offline.audit import auditing, report
from lambdag.sandbox.manifests import node, pod
from tests.helpers import GPU, lambdag

TYPE = "node.kubernetes.io/instance-type"
CORE, GIB, CARD = 34.50, 4.31, 1460
NIC = "rdma/ib"
BASELINES = ("kube-packing", "kube-default")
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


def opposites(**node_fields):
    """One node is out of CPU and one out of memory. Their pods would fit on one."""
    return [*filled("a", 9, 10, **node_fields), *filled("b", 1, 90, **node_fields)]


def half_used_gpus():
    """Two nodes of their own for GPU pods are half used, beside one pod that takes a whole node."""
    taint, anywhere = {"key": GPU, "effect": "NoSchedule"}, [{"operator": "Exists"}]
    for name, count in (("g0", 2), ("g1", 2), ("g2", 4)):
        yield node(name, SIZE | {GPU: 4}, taints=[taint])
        requests = {"cpu": 1, "memory": "1Gi", GPU: count}
        yield pod(f"on-{name}", requests, nodeName=name, tolerations=anywhere)


def audit(snapshot, config=None, prices=DEFAULT_PRICES, baselines=BASELINES, most_pods=15_000):
    auditor = auditing.Auditor(snapshot, config or Config(), prices, time.time())
    found = auditor.findings(report.Thresholds())
    if baselines:
        found.comparison = auditor.comparison("default", baselines, most_pods)
    return found


def as_json(*arguments):
    result = lambdag(*arguments, "-o", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
