"""The pod that a controller makes in place of an evicted one, judged by its template."""

import functools

from msgspec.structs import replace

from lambdag.model.dra import extended
from lambdag.model.pods.inter_pod import AffinityTerm, Spread
from lambdag.model.pods.opt_in import OPT_IN_KEY
from lambdag.model.pods.pod import Pod
from lambdag.model.values import selectors
from lambdag.model.values.quantity import Resources
from lambdag.model.values.sharing import shared


def why_not_placeable(template: Pod) -> str | None:
    """Why no node can be promised to its pods, in words that follow "its template"."""
    if template.node_name:
        return "names a node"
    if template.gates:
        return "has scheduling gates"
    return template.unsupported and f"cannot be scheduled: {template.unsupported}"


def difference(template: Pod, pod: Pod) -> str | None:
    """A field in which the template asks for what the pod does not, and that can rule out a node.

    Admission adds to a pod, so whatever only the pod has is expected of its replacement too.
    """
    wanted, has = template.constraints, pod.constraints
    new, old = template.inter_pod, pod.inter_pod
    labels = (item for item in template.labels.items() if item[0] != OPT_IN_KEY)
    if any(pod.labels.get(key, value) != value for key, value in labels):
        return "labels"
    if wanted.selector and not set(wanted.selector) <= set(has.selector):
        return "nodeSelector"
    if wanted.affinity is not None and not _is_within(has.affinity, wanted.affinity):
        return "node affinity"
    if not wanted.features <= has.features:
        return "required features"
    if new is not old and not (
        _has_all(old.affinity, new.affinity)
        and _has_all(old.anti_affinity, new.anti_affinity)
        and _has_all(old.hard_spread, new.hard_spread)
    ):
        return "rules about other pods"
    if template.priority_class not in ("", pod.own_priority.class_name):
        return "priorityClassName"
    if template.ports.holds and not set(template.ports.holds) <= set(pod.ports.holds):
        return "host ports"
    if (template.pvcs or template.disks.holds) and not _storage(template) <= _storage(pod):
        return "volumes"
    if template.resource_claims and not _claims(template) <= _claims(pod):
        return "resourceClaims"
    return None


def updated(pod: Pod, template: Pod) -> Pod:
    """The pod with its template's scheduler, any new labels, and the larger of their requests."""
    requests = _larger(pod.requests, template.requests)
    has_labels = template.labels.items() <= pod.labels.items()
    asks_more = template.extended_requests and any(
        extended.is_extended(name) for name, _ in set(requests) - set(pod.requests)
    )
    return replace(
        pod,
        requests=pod.requests if requests == pod.requests else requests,
        extended_requests=extended.of_one_container(requests)
        if asks_more
        else pod.extended_requests,
        labels=pod.labels if has_labels else pod.labels | template.labels,
        scheduler_name=template.scheduler_name,
    )


@functools.lru_cache(maxsize=8192)
def _larger(first: Resources, second: Resources) -> Resources:
    amounts = dict(first)
    amounts |= {name: amount for name, amount in second if amount > amounts.get(name, 0)}
    return shared(tuple(sorted(amounts.items())))


def _is_within(terms: selectors.NodeTerms, wider: tuple[selectors.NodeTerm, ...]) -> bool:
    return terms is not None and all(
        any({*each.labels, *each.name} <= {*term.labels, *term.name} for each in wider)
        for term in terms
    )


def _has_all(
    rules: tuple[AffinityTerm | Spread, ...], wanted: tuple[AffinityTerm | Spread, ...]
) -> bool:
    """The API server adds the requirements of `matchLabelKeys` to a pod's selectors."""
    return all(
        any(
            replace(rule, pods=replace(rule.pods, selector=each.pods.selector)) == each
            and set(each.pods.selector) <= {*rule.pods.selector, *selectors.NOTHING}
            for rule in rules
        )
        for each in wanted
    )


def _storage(pod: Pod) -> set[object]:
    return {*(use for use in pod.pvcs if not use.ephemeral), *pod.disks.holds}


def _claims(pod: Pod) -> set[str]:
    return {use.template or use.key for use in pod.resource_claims}
