"""Finds what keeps a pod off every node: a hard constraint that is invalid or not implemented."""

import itertools
from collections.abc import Iterator
from typing import Any

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs import native
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods import foreign_needs
from lambdag.model.values import selectors, taints

_POLICIES = (None, "Honor", "Ignore")
_MAX_INT32 = 2**31 - 1


def find_unsupported(pod: wire.Pod) -> str | None:
    spec = pod.spec
    fields = [*spec.unknown_constraints, *_unsupported(spec)]
    if fields := [*fields, *foreign_needs.found_in(pod.metadata)]:
        return f"lambdag does not support {', '.join(fields)}"
    problems = itertools.chain(
        _invalid_node_affinity(spec.affinity.node_affinity),
        _invalid_pod_affinity("podAffinity", spec.affinity.pod_affinity),
        _invalid_pod_affinity("podAntiAffinity", spec.affinity.pod_anti_affinity),
        _invalid_spread(spec.topology_spread_constraints),
        _invalid_claims(spec.resource_claims),
    )
    return next(problems, None)


def _unsupported(spec: wire.PodSpec) -> Iterator[str]:
    """A value that we do not know may come from a newer release, so it is not called invalid."""
    for index, toleration in enumerate(spec.tolerations):
        if toleration.operator not in taints.OPERATORS:
            yield f"spec.tolerations[{index}].operator {toleration.operator!r}"
    for index, spread in enumerate(spec.topology_spread_constraints):
        for name, value, known in (
            ("whenUnsatisfiable", spread.when_unsatisfiable, ("DoNotSchedule", "ScheduleAnyway")),
            ("nodeAffinityPolicy", spread.node_affinity_policy, _POLICIES),
            ("nodeTaintsPolicy", spread.node_taints_policy, _POLICIES),
        ):
            if value not in known:
                yield f"spec.topologySpreadConstraints[{index}].{name} {value!r}"


def native_group(
    namespace: str, scheduling_group: Any, workload_ref: Any
) -> tuple[GangId | None, str | None]:
    """The group that these fields of a pod's spec name, or else what is wrong with them."""
    try:
        return native.named_by(namespace, scheduling_group, workload_ref), None
    except BadInput as error:
        return None, str(error)


def _invalid_node_affinity(affinity: wire.NodeAffinity | None) -> Iterator[str]:
    if affinity is None:
        return
    field = "spec.affinity.nodeAffinity"
    for index, term in enumerate(
        affinity.required.node_selector_terms if affinity.required else ()
    ):
        for problem in selectors.node_term_problems(term):
            yield f"{field}.{wire.REQUIRED}.nodeSelectorTerms[{index}].{problem}"
    for index, weighted in enumerate(affinity.preferred):
        yield from _invalid_weight(f"{field}.{wire.PREFERRED}[{index}]", weighted.weight)
        for problem in selectors.node_term_problems(weighted.preference):
            yield f"{field}.{wire.PREFERRED}[{index}].preference.{problem}"


def _invalid_pod_affinity(name: str, affinity: wire.PodAffinity | None) -> Iterator[str]:
    if affinity is None:
        return
    for index, term in enumerate(affinity.required):
        yield from _invalid_pod_term(f"spec.affinity.{name}.{wire.REQUIRED}[{index}]", term)
    for index, weighted in enumerate(affinity.preferred):
        field = f"spec.affinity.{name}.{wire.PREFERRED}[{index}]"
        yield from _invalid_weight(field, weighted.weight)
        yield from _invalid_pod_term(f"{field}.podAffinityTerm", weighted.pod_affinity_term)


def _invalid_pod_term(field: str, term: wire.PodAffinityTerm) -> Iterator[str]:
    if not term.topology_key:
        yield f"{field}.topologyKey is missing"
    yield from _invalid_selector(f"{field}.labelSelector", term.label_selector)
    yield from _invalid_selector(f"{field}.namespaceSelector", term.namespace_selector)


def _invalid_spread(constraints: list[wire.SpreadConstraint]) -> Iterator[str]:
    for index, spread in enumerate(constraints):
        field = f"spec.topologySpreadConstraints[{index}]"
        if not spread.topology_key:
            yield f"{field}.topologyKey is missing"
        for name, number in (("maxSkew", spread.max_skew), ("minDomains", spread.min_domains)):
            if number is not None and not 1 <= number <= _MAX_INT32:
                yield f"{field}.{name} must be from 1 to {_MAX_INT32}"
        yield from _invalid_selector(f"{field}.labelSelector", spread.label_selector)


def _invalid_claims(claims: list[wire.PodClaim]) -> Iterator[str]:
    for index, claim in enumerate(claims):
        if bool(claim.resource_claim_name) == bool(claim.resource_claim_template_name):
            names = "resourceClaimName or resourceClaimTemplateName"
            yield f"spec.resourceClaims[{index}] needs either {names}"


def _invalid_selector(field: str, selector: wire.LabelSelector | None) -> Iterator[str]:
    if problem := selectors.label_selector_problem(field, selector):
        yield problem


def _invalid_weight(field: str, weight: int) -> Iterator[str]:
    if weight not in wire.WEIGHTS:
        yield f"{field}.weight must be from 1 to 100"
