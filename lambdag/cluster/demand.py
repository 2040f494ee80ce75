"""Which resources the cluster's running and waiting pods ask for."""

from lambdag.model import quantity
from lambdag.model.quantity import Resources


def is_packed(resource: str) -> bool:
    """False for what every node has in plenty, which would swamp a measure of balance."""
    return not (
        resource in (quantity.PODS, quantity.EPHEMERAL_STORAGE)
        or resource.startswith(quantity.HUGEPAGES_PREFIX)
    )


class Demand:
    def __init__(self) -> None:
        self._pod_counts: dict[str, int] = {}

    def add(self, requests: Resources, sign: int) -> None:
        for name, _ in requests:
            self._pod_counts[name] = self._pod_counts.get(name, 0) + sign
            if not self._pod_counts[name]:
                del self._pod_counts[name]

    def packed_resources(self) -> list[str]:
        """The resources that packing scorers count, in a fixed order."""
        return sorted(filter(is_packed, self._pod_counts))
