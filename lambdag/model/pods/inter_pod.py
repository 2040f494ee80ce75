"""What a pod asks of other pods' places: affinity, anti-affinity and topology spread."""

import msgspec

from lambdag.model.api import wire
from lambdag.model.values import selectors
from lambdag.model.values.selectors import PodMatch
from lambdag.model.values.sharing import shared


class AffinityTerm(msgspec.Struct, frozen=True, cache_hash=True):
    """Pods to be near or far from. A domain is one value of the node label `topology_key`."""

    topology_key: str
    pods: PodMatch


class Spread(msgspec.Struct, frozen=True, cache_hash=True):
    """A topology spread constraint."""

    topology_key: str
    pods: PodMatch
    max_skew: int
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class InterPodRules(msgspec.Struct, frozen=True, cache_hash=True):
    """A pod's affinity, anti-affinity and spread constraints."""

    affinity: tuple[AffinityTerm, ...] = ()
    anti_affinity: tuple[AffinityTerm, ...] = ()
    preferred: tuple[tuple[int, AffinityTerm], ...] = ()  # Anti-affinity has negative weights.
    hard_spread: tuple[Spread, ...] = ()
    soft_spread: tuple[Spread, ...] = ()

    @property
    def hard_matches(self) -> list[PodMatch]:
        """The pods whose places decide which nodes are feasible for a pod with these rules."""
        return self.counted + [each.pods for each in self.anti_affinity]

    @property
    def counted(self) -> list[PodMatch]:
        """The pods whose going can rule a node out: partners, and those that a spread counts."""
        return [each.pods for each in self.affinity] + [each.pods for each in self.hard_spread]


NO_INTER_POD_RULES = InterPodRules()
_NO_AFFINITY = wire.PodAffinity()


def inter_pod_from_wire(pod: wire.Pod) -> InterPodRules:
    affinity, spreads = pod.spec.affinity, pod.spec.topology_spread_constraints
    if not (affinity.pod_affinity or affinity.pod_anti_affinity or spreads):
        return NO_INTER_POD_RULES
    near, far = affinity.pod_affinity or _NO_AFFINITY, affinity.pod_anti_affinity or _NO_AFFINITY
    owner = pod.metadata
    rules = InterPodRules(
        tuple(_term(term, owner) for term in near.required),
        tuple(_term(term, owner) for term in far.required),
        tuple(
            (sign * each.weight, _term(each.pod_affinity_term, owner))
            for sign, terms in ((+1, near.preferred), (-1, far.preferred))
            for each in terms
            if each.weight in wire.WEIGHTS
        ),
        tuple(_spread(s, owner) for s in spreads if s.when_unsatisfiable != "ScheduleAnyway"),
        tuple(_spread(s, owner) for s in spreads if s.when_unsatisfiable == "ScheduleAnyway"),
    )
    return shared(rules)


def reads_labels(spec: wire.PodSpec) -> bool:
    """Whether the rules depend on the pod's labels. Otherwise its spec and namespace decide."""
    spreads = spec.topology_spread_constraints
    return bool(spreads) and any(each.match_label_keys for each in spreads)


def _term(term: wire.PodAffinityTerm, owner: wire.Metadata) -> AffinityTerm:
    selector = selectors.from_label_selector(term.label_selector)
    if term.namespace_selector is None:
        match = PodMatch(selector, frozenset(term.namespaces or [owner.namespace]))
    else:
        namespace_selector = selectors.from_label_selector(term.namespace_selector)
        match = PodMatch(selector, frozenset(term.namespaces), namespace_selector)
    return AffinityTerm(term.topology_key, match)


def _spread(spread: wire.SpreadConstraint, owner: wire.Metadata) -> Spread:
    own_labels = {key: owner.labels[key] for key in spread.match_label_keys if key in owner.labels}
    selector = selectors.from_label_selector(spread.label_selector)
    selector += selectors.from_labels(own_labels)
    return Spread(
        spread.topology_key,
        # Unlike in affinity, an empty selector counts no pod.
        PodMatch(selector or selectors.NOTHING, frozenset([owner.namespace])),
        spread.max_skew,
        spread.min_domains or 1,
        honors_affinity=spread.node_affinity_policy != "Ignore",
        honors_taints=spread.node_taints_policy == "Honor",
    )
