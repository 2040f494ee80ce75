"""Which new pods are ours to take, and what is changed in them."""

from typing import Any

from lambdag.config.config import Config
from lambdag.model.catalog import STATEFUL_SETS
from lambdag.model.gangs.native import NativeGroup
from lambdag.model.gangs.sources.label import UnlabelledSource
from lambdag.model.node import POOL_KEY
from lambdag.model.pods.opt_in import OWN_PODS
from lambdag.model.pods.pod import Pod
from lambdag.model.values import taints
from lambdag.model.workloads import adapters
from lambdag.operator.admission.gang_marks import declares_a_gang

PROBE_NAME = "lambdag-webhook-probe"  # Of the pod with which the leader tries the webhook.


def is_exempt(pod: Pod, config: Config) -> bool:
    """Whether the pod is left alone, whatever its labels say."""
    return (
        pod.scheduler_name not in ("", "default-scheduler", *config.scheduler_names)
        or bool(pod.node_name)
        or pod.namespace == "kube-system"
        or (pod.controller is not None and pod.controller.kind == "DaemonSet")
        or OWN_PODS in pod.labels.items()
    )


def why_unplaceable(pod: Pod, group: NativeGroup | None) -> str | None:
    """Why the pod would wait for ever, though kube-scheduler runs it."""
    gang, required = pod.gang, [each.annotation for each in pod.closeness if each.is_required]
    is_in_no_gang = pod.group is None or (group is not None and not group.minimum)
    if is_in_no_gang and gang and gang.source == UnlabelledSource.name and gang.run in required:
        found = adapters.job_of(pod)
        if found is None or found[1].kind is STATEFUL_SETS:
            return UnlabelledSource.problem(gang)
    return pod.unsupported or (None if group is None else group.problem)


def needs_strict_name(pod: Pod, group: NativeGroup | None, config: Config) -> bool:
    """Whether the standby could bind the pod, and so split its gang."""
    return (
        pod.scheduler_name == config.scheduler_name
        and pod.needs_node
        and declares_a_gang(pod, group)
    )


def mutate(
    pod: Pod, group: NativeGroup | None, spec: dict[str, Any], config: Config
) -> dict[str, Any]:
    """The fields of the pod's spec to replace."""
    name = config.scheduler_name
    changes: dict[str, Any] = {}
    if pod.scheduler_name not in (config.strict_name, *config.extra_scheduler_names):
        changes["schedulerName"] = config.strict_name if declares_a_gang(pod, group) else name
    if not taints.is_tolerated(config.pool_taint, pod.constraints.tolerations):
        toleration = {"key": POOL_KEY, "operator": "Equal", "value": name, "effect": "NoSchedule"}
        changes["tolerations"] = [*(spec.get("tolerations") or ()), toleration]
    return changes
