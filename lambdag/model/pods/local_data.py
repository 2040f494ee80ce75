"""The volumes whose data a pod leaves behind when it is evicted."""

from lambdag.model.api import wire
from lambdag.model.pods.mark_keys import EXPENDABLE_VOLUMES
from lambdag.model.values.sharing import shared

UNRECORDED = ("",)  # For a pod whose snapshot does not say of what kinds its volumes are.
_TOKEN_PREFIX = "kube-api-access-"


def local_volumes(pod: wire.Pod) -> tuple[str, ...]:
    """Their names, less those that the pod says may be lost."""
    if not (names := [each.name or "unnamed" for each in pod.spec.volumes if _is_local(each)]):
        return ()
    expendable = _expendable(pod)
    return shared(tuple(name for name in names if name not in expendable))


def may_hide_some(pod: wire.Pod) -> bool:
    """Whether it has a volume with only a name, other than its ServiceAccount's token."""
    return any(
        each == wire.Volume(name=each.name)
        and not each.name.startswith(_TOKEN_PREFIX)
        and each.name not in _expendable(pod)
        for each in pod.spec.volumes
    )


def _is_local(volume: wire.Volume) -> bool:
    if volume.empty_dir is not None:
        return not volume.empty_dir.medium  # Any other medium is memory.
    return volume.host_path is not None or volume.ephemeral is not None


def _expendable(pod: wire.Pod) -> set[str]:
    listed = pod.metadata.annotations.get(EXPENDABLE_VOLUMES, "")
    return {name.strip() for name in listed.split(",")}
