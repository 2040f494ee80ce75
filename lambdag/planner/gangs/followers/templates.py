"""What a follower will be like: its template, with what was added to the members that exist."""

import functools
from collections.abc import Hashable, Iterator, Mapping

from msgspec.structs import replace

from lambdag.model.api.wire import Toleration
from lambdag.model.gangs.layout import Layout, PodSet, Template
from lambdag.model.gangs.spec import GangId, SubGroupPolicy
from lambdag.model.node import HOSTNAME
from lambdag.model.pods.inter_pod import AffinityTerm
from lambdag.model.pods.pod import NodeConstraints, Pod, ResourceClaimUse
from lambdag.model.pods.template import unpacked
from lambdag.model.values.selectors import Requirement
from lambdag.model.values.sharing import shared

# Kueue's topology-aware scheduling has chosen the nodes of such pods, and will for their followers.
_KUEUE_GATE, _KUEUE_LABEL = "kueue.x-k8s.io/topology", "kueue.x-k8s.io/tas"
_KUEUE_ANNOTATIONS = tuple(
    f"kueue.x-k8s.io/podset-{each}-topology" for each in ("required", "preferred", "unconstrained")
)
_OWN_LABELS = ("index", "pod-name")  # Labels with such an ending differ from pod to pod.


class Members:
    """A gang's members, as evidence of what controllers and admission add to its templates."""

    def __init__(self, policies: tuple[SubGroupPolicy, ...]) -> None:
        self._policies = policies
        self._made_from: dict[Template, Pod] = {}
        self._of_same_job: dict[Template, Pod] = {}
        self._layouts: set[Layout] = set()
        self._in_subgroup: dict[Hashable, Pod] = {}
        self._claims: dict[str, str] = {}
        self._shared: dict[tuple[GangId | None, str], ResourceClaimUse] = {}

    def add(self, pod: Pod) -> None:
        """Leaders go first, since later pods can be tied to their leader's domain."""
        self._claims |= {use.template: use.key for use in pod.resource_claims if use.key}
        for use in (each for each in pod.resource_claims if each.group):
            # A template names no group if the controller adds that to each pod.
            self._shared[pod.group, use.name] = self._shared[None, use.name] = use
        if pod.stage is None or (own := _templates(pod.stage.layout).get(pod.role)) is None:
            return
        self._made_from.setdefault(own, pod)
        if (layout := pod.stage.layout) not in self._layouts:
            self._layouts.add(layout)
            for template in _templates(layout).values():
                self._of_same_job.setdefault(template, pod)
        for subgroup in self._subgroups(pod.labels).values():
            self._in_subgroup.setdefault(subgroup, pod)

    def claim_from(self, claim_template: str) -> str:
        """The key of a ResourceClaim that was made from it, or an empty string."""
        return self._claims.get(claim_template, "")

    def shared_claim(self, pod: Pod, use: ResourceClaimUse) -> ResourceClaimUse | None:
        """The claim of the pod's PodGroup that it will get for this one, if a member shows it."""
        found = self._shared.get((pod.group, use.name))
        is_same = found and (found.template or found.key) == (use.template or use.key)
        return found if is_same else None

    def made_from(self, template: Template) -> Pod | None:
        return self._made_from.get(template)

    def witness(self, template: Template) -> Pod | None:
        """A member that was made from it, or else one of the same job."""
        return self.made_from(template) or self._of_same_job.get(template)

    def expected(self, pod_set: PodSet) -> Pod | None:
        """A pod of the set, with no name or uid. None if where it could go is not ours to say."""
        template = pod_set.template
        member = self.witness(template)
        if member is None or member.stage is None or not template.packed:
            return None
        own = _templates(member.stage.layout)[member.role]
        if not own.packed or template.scheduler_name not in ("", own.scheduler_name):
            return None
        before = unpacked(own.packed, member.namespace).pod
        labels = _added_labels(member, before, pod_set)
        terms = list(self._exclusive_terms(member, before, labels))
        pod = unpacked(template.packed, member.namespace, tuple(labels.items())).pod
        if pod.node_name or _KUEUE_GATE in pod.gates or _is_placed_by_kueue(member, before):
            return None
        # Sidecars, a runtime's overhead and a LimitRange show only in a pod of the same template.
        like = member.as_new() if own == template else pod
        rules = replace(pod.inter_pod, anti_affinity=(*pod.inter_pod.anti_affinity, *terms))
        return replace(
            pod,
            annotations=member.annotations if own == template else dict(template.annotations),
            controller=member.controller,
            scheduler_name=member.scheduler_name,
            priority=member.priority,
            may_preempt=member.may_preempt,
            priority_class=member.priority_class,
            overridden=member.overridden,
            requests=like.requests,
            extended_requests=like.extended_requests,
            unstated_requests=like.unstated_requests,
            constraints=shared(self._constraints(pod, member, before)),
            inter_pod=shared(rules) if terms else pod.inter_pod,
            gates=(),
        )

    def _constraints(self, pod: Pod, member: Pod, before: Pod) -> NodeConstraints:
        """`before` is the member's template."""
        own, has, had = pod.constraints, member.constraints, before.constraints
        tolerations = [each for each in has.tolerations if each not in had.tolerations]
        # The admission plugin ExtendedResourceToleration may add these, and the member cannot tell.
        extended = [name for name, _ in pod.requests if "/" in name]
        extended = [name for name in extended if name not in dict(before.requests)]
        tolerations += [Toleration(name, "Exists", "", "NoSchedule") for name in extended]
        selector = list(own.selector)
        # Kueue adds a flavor's labels. Pods that need other resources can get another flavor.
        if _kinds_of_resources(pod) == _kinds_of_resources(before):
            others = {each.key for each in selector} | self._subgroups(member.labels).keys()
            selector += [r for r in has.selector if r not in had.selector and r.key not in others]
        all_tolerations = tuple(dict.fromkeys([*own.tolerations, *tolerations]))
        features = own.features | (has.features - had.features)
        return NodeConstraints(all_tolerations, tuple(sorted(selector)), own.affinity, features)

    def _exclusive_terms(
        self, member: Pod, before: Pod, labels: dict[str, str]
    ) -> Iterator[AffinityTerm]:
        """The anti-affinity that keeps a follower's subgroup alone in its domain.

        A webhook gives a leader a term against all other values of one label. Each subgroup has its
        own value, which this puts in `labels`.
        """
        subgroups = self._subgroups(labels)
        for term in member.inter_pod.anti_affinity:
            selector = term.pods.selector
            found = next((each for each in selector if _is_against_others(each, member)), None)
            if found is None or before.labels.get(found.key) or _has_like(before, term):
                continue
            if (subgroup := subgroups.get(term.topology_key)) is None:
                labels.pop(found.key, None)
                continue
            leader = self._in_subgroup.get(subgroup)
            value = leader.labels.get(found.key) if leader else None
            labels[found.key] = value = value or f"{found.values[0]} {subgroup}"
            own = tuple(replace(r, values=(value,)) if r is found else r for r in selector)
            yield replace(term, pods=replace(term.pods, selector=own))

    def _subgroups(self, labels: Mapping[str, str]) -> dict[object, Hashable]:
        """The subgroups that such a pod is in, by the tier or node label that each must keep to."""
        found, policies = dict[object, Hashable](), self._policies
        while policy := next((each for each in policies if each.captures(labels)), None):
            if policy.topology is not None:
                values = [labels[key] for key in policy.keys]
                found[policy.topology.highest_tier] = (policy.name, *values)
            policies = policy.parts
        return found


@functools.lru_cache(maxsize=1024)
def _templates(layout: Layout) -> dict[str, Template]:
    """By role."""
    return {each.role: each.template for each in layout.pod_sets}


def _added_labels(member: Pod, before: Pod, pod_set: PodSet) -> dict[str, str]:
    """The labels that name the job are the member's, and those that name a role have the set's."""
    added = {
        key: pod_set.role if member.role and value == member.role else value
        for key, value in member.labels.items()
        if key not in before.labels and not key.endswith(_OWN_LABELS)
    }
    return added | dict(pod_set.labels)


def _is_against_others(requirement: Requirement, pod: Pod) -> bool:
    own = pod.labels.get(requirement.key)
    return requirement.operator == "NotIn" and requirement.values == (own,)


def _has_like(template: Pod, term: AffinityTerm) -> bool:
    """Whether the term is the template's own, to which the API server has added requirements."""
    return any(
        each.topology_key == term.topology_key and {*each.pods.selector} <= {*term.pods.selector}
        for each in template.inter_pod.anti_affinity
    )


def _is_placed_by_kueue(member: Pod, before: Pod) -> bool:
    added = {each.key for each in {*member.constraints.selector} - {*before.constraints.selector}}
    has_asked = any(key in member.annotations for key in _KUEUE_ANNOTATIONS)
    return HOSTNAME in added or _KUEUE_LABEL in member.labels or (has_asked and bool(added))


def _kinds_of_resources(pod: Pod) -> set[str]:
    extended = {name for name, _ in pod.requests if "/" in name}
    return extended | {use.template for use in pod.resource_claims}
