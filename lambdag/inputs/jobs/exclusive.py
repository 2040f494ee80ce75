"""The rules that the webhooks of LeaderWorkerSet and JobSet add for an exclusive topology."""

import hashlib
from collections.abc import Mapping

from lambdag.model.api import wire


def group_key(first: str, second: str) -> str:
    """The value that tells a group from all others. It is the webhook's, to match running pods."""
    text = f"{first}/{second}".encode(errors="replace")
    return hashlib.sha1(text, usedforsecurity=False).hexdigest()


def keep_together(pod: wire.Pod, labels: Mapping[str, str], node_label: str) -> None:
    """Requires the domain of the pods with these labels.

    It also stands for a follower's node selector, which is not known until its leader has a node.
    """
    rules = pod.spec.affinity.pod_affinity = pod.spec.affinity.pod_affinity or wire.PodAffinity()
    rules.required.append(wire.PodAffinityTerm(node_label, wire.LabelSelector(dict(labels))))


def make_exclusive(
    pod: wire.Pod, label: str, node_label: str, *, in_any_namespace: bool = False
) -> None:
    """Requires the domain of the pods with its value of `label`, and none with another value."""
    affinity, value = pod.spec.affinity, pod.metadata.labels[label]
    keep_together(pod, {label: value}, node_label)
    others = [wire.Expression(label, "Exists"), wire.Expression(label, "NotIn", [value])]
    affinity.pod_anti_affinity = affinity.pod_anti_affinity or wire.PodAffinity()
    affinity.pod_anti_affinity.required.append(
        wire.PodAffinityTerm(
            node_label,
            wire.LabelSelector(match_expressions=others),
            namespace_selector=wire.LabelSelector() if in_any_namespace else None,
        )
    )
