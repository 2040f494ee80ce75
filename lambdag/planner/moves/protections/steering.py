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
    if template.scheduler_name in cluster.config.scheduler_names:
        return Steering.NAMES_US
    if template.scheduler_name not in ("", KUBE_SCHEDULER):
        return Steering.NEVER_OURS
    return by_webhook(cluster, template)


def by_webhook(cluster: Cluster, template: Pod) -> Steering:
    """What its labels and namespace say. This must agree with the chart's webhook selectors."""
    if opt_in.OWN_PODS in template.labels.items():
        return Steering.NEVER_OURS
    values = cluster.origin.opt_in_values or opt_in.default_values(cluster.config.scheduler_name)
    if (own := template.labels.get(opt_in.OPT_IN_KEY)) is not None:
        return Steering.OPTED_IN if own in values else Steering.NEVER_OURS
    labels = cluster.objects.of(catalog.NAMESPACES).get(template.namespace, {})
    return Steering.OPTED_IN if labels.get(opt_in.OPT_IN_KEY) in values else Steering.NOT_OPTED_IN


@functools.lru_cache(maxsize=8192)
def with_pool(constraints: NodeConstraints, taint: Taint, tolerates: bool) -> NodeConstraints:
    """With or without the toleration for our pool's taint, which the webhook adds."""
    if taints.is_tolerated(taint, constraints.tolerations) == tolerates:
        return constraints
    added = Toleration(taint.key, "Equal", taint.value, taint.effect)
    others = tuple(each for each in constraints.tolerations if each != added)
    return replace(constraints, tolerations=(*others, added) if tolerates else others)
