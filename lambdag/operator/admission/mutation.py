"""Which new pods are ours to take, and what is changed in them."""

from typing import Any

from lambdag.config.config import Config
from lambdag.model.node import POOL_KEY
from lambdag.model.pods.pod import Pod
from lambdag.model.values import taints

OPT_IN_KEY = "lambdag.io/schedule"
_OWN_PODS = ("app.kubernetes.io/name", "lambda-g")


def is_exempt(pod: Pod, config: Config) -> bool:
    """Whether the pod is left alone, whatever its labels say."""
    return (
        pod.scheduler_name not in ("", "default-scheduler", *config.scheduler_names)
        or bool(pod.node_name)
        or pod.namespace == "kube-system"
        or (pod.controller is not None and pod.controller.kind == "DaemonSet")
        or _OWN_PODS in pod.labels.items()
    )


def mutate(pod: Pod, spec: dict[str, Any], config: Config) -> dict[str, Any]:
    """The fields of the pod's spec to replace."""
    name, strict = config.scheduler_names
    is_strict = pod.member is not None or pod.scheduler_name == strict
    changes: dict[str, Any] = {"schedulerName": strict if is_strict else name}
    if not taints.is_tolerated(config.pool_taint, pod.constraints.tolerations):
        toleration = {"key": POOL_KEY, "operator": "Equal", "value": name, "effect": "NoSchedule"}
        changes["tolerations"] = [*(spec.get("tolerations") or ()), toleration]
    return changes
