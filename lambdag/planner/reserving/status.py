"""The sentence in a pod's status that names its reserved node, for people and for a successor."""

import re

from lambdag.model.pods.pod import Pod

_SENTENCE = " Room that opens on {} is reserved for it."
_PATTERN = re.compile(_SENTENCE.format(r"(\S+)"))


def remark(node_name: str) -> str:
    return _SENTENCE.format(node_name)


def reserved_node(pod: Pod) -> str:
    """The node that the pod's status names, or an empty string."""
    found = pod.failure and _PATTERN.search(pod.failure.message)
    return found[1] if found else ""
