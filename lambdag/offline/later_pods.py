"""Keeps back the pods that a controller creates only once others are placed."""

from collections import Counter
from collections.abc import Container, Sequence

from lambdag.inputs.creation_order import Wait
from lambdag.model.pods.pod import Pod


class LaterPods:
    """The pods that these waits are for, until their turn comes."""

    def __init__(self, pods: Sequence[Pod], waits: Sequence[Wait]) -> None:
        self._waits = list(waits)
        self._wait_counts = Counter(key for each in waits for key in each.later)
        self._pods = {pod.key: pod for pod in pods if pod.key in self._wait_counts}
        self.others = [pod for pod in pods if pod.key not in self._pods]

    def take_created(self, placed: Container[str]) -> list[Pod]:
        """Those whose last wait has ended since the previous call."""
        waits, self._waits, created = self._waits, [], []
        for each in waits:
            if each.is_over(placed):
                self._wait_counts.subtract(each.later)
                created += [self._pods[key] for key in each.later if not self._wait_counts[key]]
            else:
                self._waits.append(each)
        return created

    def messages(self, placed: Container[str]) -> dict[str, str]:
        """Why each of the rest does not exist."""
        found: dict[str, str] = {}
        for each in self._waits:
            found |= dict.fromkeys(each.later, each.message(placed))
        return found
