"""The pod that a controller's template describes."""

import functools
import hashlib
from typing import NamedTuple

import msgspec

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.pods import defaults
from lambdag.model.pods.pod import Pod, pod_from_wire


class Template(NamedTuple):
    """A controller's pod template, before admission."""

    pod: Pod
    digest: str


@functools.lru_cache(maxsize=32768)
def unpacked(
    packed: bytes, namespace: str, labels: tuple[tuple[str, str], ...] | None = None
) -> Template:
    """With `labels`, the pod has those too, and its `matchLabelKeys` are applied to them all."""
    found = wire.decode(packed, wire.Pod)
    found.metadata.namespace = namespace
    # A snapshot keeps all that is packed, so it gives the digest that the cluster gives.
    digest = hashlib.blake2b(msgspec.json.encode(found, order="sorted"), digest_size=8).hexdigest()
    try:
        defaults.fill_in(found, {})
        if labels is not None:
            found.metadata.labels = found.metadata.labels | dict(labels)
            defaults.merge_label_keys(found)
        return Template(pod_from_wire(found), digest)
    except BadInput as error:
        return Template(Pod(uid="", namespace=namespace, name="", unsupported=str(error)), digest)
