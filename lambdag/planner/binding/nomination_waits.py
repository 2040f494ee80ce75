"""Assumed pods whose nomination is being written.

It tells an autoscaler to keep the node, and a successor where the pod was going. The write moves
the pod's version, so the Binding waits for it.
"""

from collections.abc import Iterator, Sequence

from lambdag.cluster.state import Cluster
from lambdag.planner import actions

# From this release on, a Binding clears the nomination.
_CLEARED_FROM = 35


class NominationWaits:
    """Decides which pods are nominated while they wait, and follows those writes."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waits: dict[str, actions.Nominate] = {}
        self._written: dict[str, None] = {}

    def __contains__(self, uid: str) -> bool:
        return uid in self._waits

    def __iter__(self) -> Iterator[str]:
        return iter(self._waits)

    @property
    def has_unreviewed(self) -> bool:
        return bool(self._written)

    def are_due(self, writes: Sequence[actions.Action]) -> bool:
        """Whether pods that wait for these writes are nominated.

        Before the Binding clears it, that is not worth it for a mere write to a claim that exists.
        """
        is_cleared = self._cluster.server.release >= _CLEARED_FROM
        return any(is_cleared or not _is_brief(each) for each in writes)

    def start(self, nominate: actions.Nominate) -> bool:
        """False if the pod's status says all that already."""
        pod, message = nominate.pod, nominate.message
        is_told = not message or (pod.failure is not None and pod.failure.message == message)
        if is_told and pod.nominated_node == nominate.node_name:
            return False
        self._waits[pod.uid] = nominate
        return True

    def is_for(self, nominate: actions.Nominate) -> bool:
        return self._waits.get(nominate.pod.uid) is nominate

    def note_written(self, nominate: actions.Nominate) -> None:
        if self.is_for(nominate):
            self._written[nominate.pod.uid] = None

    def end(self, uid: str) -> None:
        self._waits.pop(uid, None)
        self._written.pop(uid, None)

    def review(self) -> list[str]:
        """The pods whose write is over. The caller must end their waits."""
        return list(self._written)


def _is_brief(write: actions.Action) -> bool:
    return isinstance(write, actions.ClaimDevices) and all(
        each.claim.exists and each.allocation and each.allocation.is_ready for each in write.choices
    )
