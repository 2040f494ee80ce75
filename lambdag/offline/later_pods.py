"""Keeps back the pods that a controller creates only once others are placed."""

import itertools
from collections import Counter
from collections.abc import Container, Sequence

from lambdag.inputs.creation_order import Wait
from lambdag.model.pods.pod import Pod


class LaterPods:
    """The pods that these waits are for, until their turn comes."""

    def __init__(self, pods: Sequence[Pod], waits: Sequence[Wait]) -> None:
        self._wait_counts = Counter(key for each in waits for key in each.later)
        self._pods = {pod.key: pod for pod in pods if pod.key in self._wait_counts}
        self.others = [pod for pod in pods if pod.key not in self._pods]
        awaited = {key for each in waits for key in each.earlier}
        self._awaited = {pod.key: pod for pod in pods if pod.key in awaited}
        self._ended: list[Wait] = []
        # A wait is looked at only once it could end, or a long StatefulSet would take n squared.
        self._waits: list[Wait] = []
        self._behind: dict[str, list[Wait]] = {}
        for each in waits:
            absent = (
                None if each.spare else next((k for k in each.earlier if k in self._pods), None)
            )
            (self._waits if absent is None else self._behind.setdefault(absent, [])).append(each)

    def take_created(self, placed: Container[str]) -> list[Pod]:
        """Those whose last wait has ended since the previous call."""
        waits, self._waits, created = self._waits, [], []
        for each in waits:
            if each.is_over(placed):
                self._ended.append(each)
                self._wait_counts.subtract(each.later)
                created += [self._pods[key] for key in each.later if not self._wait_counts[key]]
            else:
                self._waits.append(each)
        self._waits += [each for pod in created for each in self._behind.pop(pod.key, ())]
        return created

    def take_started(self, placed: Container[str]) -> list[Pod]:
        """The placed pods that have ended a wait, and so must be running. Each is given once."""
        ended, self._ended = self._ended, []
        keys = (key for each in ended for key in each.earlier if key in placed)
        return [self._awaited.pop(key) for key in keys if key in self._awaited]

    def messages(self, placed: Container[str]) -> dict[str, str]:
        """Why each of the rest does not exist."""
        found: dict[str, str] = {}
        for each in itertools.chain(self._waits, *self._behind.values()):
            found |= dict.fromkeys(each.later, each.message(placed))
        return found
