"""Gives a hand-written pod what the API server would add to it."""

from collections import defaultdict

import msgspec

from lambdag.inputs.files import kinds
from lambdag.inputs.files.objects import Manifests
from lambdag.model.api import wire
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.pods import defaults
from lambdag.model.pods.pod import Pod, pod_from_wire
from lambdag.model.pods.priority import WirePriorityClass
from lambdag.model.values import quantity

_SYSTEM_PRIORITIES = {
    "system-cluster-critical": WirePriorityClass(value=2_000_000_000),
    "system-node-critical": WirePriorityClass(value=2_000_001_000),
}
_DEFAULT_TOLERATIONS = [
    wire.Toleration(key=f"node.kubernetes.io/{state}", operator="Exists", effect="NoExecute")
    for state in ("not-ready", "unreachable")
]


class Admission:
    """Applies the defaults, and the input's PriorityClasses, RuntimeClasses and LimitRanges."""

    def __init__(self, objects: Manifests) -> None:
        classes = [each for _, each in objects.of(WirePriorityClass)]
        default = min(
            (each for each in classes if each.global_default),
            key=lambda each: each.value,
            default=WirePriorityClass(),
        )
        self._priorities = {"": default, **_SYSTEM_PRIORITIES}
        self._priorities |= {each.metadata.name: each for each in classes}

        self._runtimes: dict[str, kinds.RuntimeClass] = {}
        for place, runtime in objects.of(kinds.RuntimeClass):
            with errors_at(place):
                quantity.parse_resource_list(runtime.overhead.pod_fixed, "overhead.podFixed")
            self._runtimes[runtime.metadata.name] = runtime

        self._default_requests: defaultdict[str, wire.Quantities] = defaultdict(dict)
        for place, limit_range in objects.of(kinds.LimitRange):
            with errors_at(place):
                self._add_limit_range(limit_range)

    def admit(self, pod: wire.Pod) -> Pod:
        """Fills in `pod` and converts it. One that the API server would reject is unsupported."""
        if not pod.spec.containers:
            raise BadInput("spec.containers: missing")
        # The API server sets both. A pod from a dump was admitted under the rules of its day.
        is_new = not pod.metadata.uid or pod.spec.priority is None
        defaults.fill_in(pod, self._default_requests[pod.metadata.namespace] if is_new else {})
        problems = []
        if is_new:
            defaults.merge_label_keys(pod)
            pod.spec.tolerations += _DEFAULT_TOLERATIONS
            problems = [self._apply_runtime(pod.spec), self._apply_priority(pod.spec)]
        admitted = pod_from_wire(pod)
        unsupported = next(filter(None, problems), admitted.unsupported)
        evictable = admitted.evictable and pod.spec.priority is not None  # Else it is not known.
        # Copied and edited manifests can share a uid, but not a name.
        return msgspec.structs.replace(
            admitted, uid=admitted.key, unsupported=unsupported, evictable=evictable
        )

    def _add_limit_range(self, limit_range: kinds.LimitRange) -> None:
        for index, limit in enumerate(limit_range.spec.limits):
            if limit.type == "Container":
                amounts = limit.min | limit.max | limit.default | limit.default_request
                quantity.parse_resource_list(amounts, f"spec.limits[{index}]")
                namespace = limit_range.metadata.namespace
                self._default_requests[namespace] = amounts | self._default_requests[namespace]

    def _apply_priority(self, spec: wire.PodSpec) -> str | None:
        name = spec.priority_class_name
        if (found := self._priorities.get(name)) is None:
            missing = f"spec.priorityClassName: the input has no PriorityClass {name}"
            return missing if spec.priority is None else None
        spec.priority = found.value if spec.priority is None else spec.priority
        spec.preemption_policy = spec.preemption_policy or found.preemption_policy
        return None

    def _apply_runtime(self, spec: wire.PodSpec) -> str | None:
        name = spec.runtime_class_name
        if name not in self._runtimes:
            if not name or spec.overhead:
                return None
            return f"spec.runtimeClassName: the input has no RuntimeClass {name}"
        runtime = self._runtimes[name]
        spec.overhead = spec.overhead or runtime.overhead.pod_fixed
        spec.tolerations += runtime.scheduling.tolerations
        for key, value in runtime.scheduling.node_selector.items():
            if spec.node_selector.setdefault(key, value) != value:
                return f"spec.nodeSelector.{key} conflicts with RuntimeClass {name}"
        return None
