"""Keys that say which pods are alike, made from the fields that some code declares it reads."""

from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter

from lambdag.model.pods.pod import Pod

# These set every pod apart. Code may read them to look up the pod's own state, or for a message.
IDENTITY = frozenset({"uid", "name"})

Summary = Callable[[Pod], Hashable]
_HASHABLE: dict[str, Summary] = {
    "labels": lambda pod: frozenset(pod.labels.items()),
    "annotations": lambda pod: frozenset(pod.annotations.items()),
    "extended_requests": lambda pod: pod.extended_requests and _beyond_totals(pod),
}


def _beyond_totals(pod: Pod) -> Hashable:
    """How its containers share the amounts in `requests`, if that can change its claim's size."""
    shares = tuple((each.resource, each.amount, each.is_init) for each in pod.extended_requests)
    return shares if any(is_init for *_, is_init in shares) else ()


class Signature:
    """Gives equal keys to the pods that agree in these fields of `Pod`.

    A keyword puts a summary in place of a field's value, for a caller that needs less of it.
    """

    def __init__(self, fields: Iterable[str], **summaries: Summary) -> None:
        self.fields = frozenset(fields) - IDENTITY
        summaries = _HASHABLE | summaries
        self._plain = attrgetter(*sorted(self.fields - summaries.keys()))
        self._summaries = [summaries[name] for name in sorted(self.fields & summaries.keys())]

    def __call__(self, pod: Pod) -> Hashable:
        key: list[Hashable] = [self._plain(pod)]
        for summary in self._summaries:
            key.append(summary(pod))
        return tuple(key)
