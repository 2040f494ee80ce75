"""Whether a replacement will be ours to place: by its template, or because our webhook takes it."""

import enum
import functools

from msgspec.structs import replace

from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.api.wire import Taint, Toleration
from lambdag.model.pods import opt_in
from lambdag.model.pods.pod import KUBE_SCHEDULER, NodeConstraints, Pod
from lambdag.model.values import taints


class Steering(enum.Enum):
    """Who would schedule a template's new pod."""

    NAMES_US = enum.auto()
    OPTED_IN = enum.auto()  # We would, while the webhook is serving.
    NOT_OPTED_IN = enum.auto()  # We would, if its namespace had the label.
    NEVER_OURS = enum.auto()


def steering(cluster: Cluster, template: Pod) -> Steering:
    """This must agree with the webhook, and with the selectors that the chart gives it."""
    if template.scheduler_name in cluster.config.scheduler_names:
        return Steering.NAMES_US
    is_exempt = opt_in.OWN_PODS in template.labels.items()
    if is_exempt or template.scheduler_name not in ("", KUBE_SCHEDULER):
        return Steering.NEVER_OURS
    values = cluster.origin.opt_in_values or opt_in.default_values(cluster.config.scheduler_name)
    if (own := template.labels.get(opt_in.OPT_IN_KEY)) is not None:
        return Steering.OPTED_IN if own in values else Steering.NEVER_OURS
    labels = cluster.objects.of(catalog.NAMESPACES).get(template.namespace, {})
    return Steering.OPTED_IN if labels.get(opt_in.OPT_IN_KEY) in values else Steering.NOT_OPTED_IN


@functools.lru_cache(maxsize=8192)
def tolerating(constraints: NodeConstraints, pool_taint: Taint) -> NodeConstraints:
    """With the toleration that the webhook adds."""
    if taints.is_tolerated(pool_taint, constraints.tolerations):
        return constraints
    added = Toleration(pool_taint.key, "Equal", pool_taint.value, pool_taint.effect)
    return replace(constraints, tolerations=(*constraints.tolerations, added))
