"""A move breaks no rule that held, and gathers no workload. Checked the slow and obvious way."""

import random
from collections import Counter

import numpy as np
import pytest

from lambdag.model.node import BETA_ZONE
from lambdag.model.values import selectors
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.moves.trial import Change, MoveTrial
from tests import objects
from tests.objects import HOSTNAME, ZONE
from tests.unit import invariants
from tests.unit.harness import Harness, node, pod

APPS = ("a", "b", "c")
RACK = "example.com/rack"
NOW = 1e9


def random_nodes(chance):
    for n in range(chance.randint(3, 6)):
        labels = {"disk": chance.choice(["ssd", "ssd", "hdd"])}
        for key, values in ((chance.choice([ZONE] * 5 + [BETA_ZONE]), "xyz"), (RACK, "pq")):
            labels |= {key: chance.choice(values)} if chance.random() < 0.9 else {}
        yield node(f"n{n}", {"cpu": 100}, labels)


def random_rules(chance):
    def labels():
        return chance.choice([{"app": chance.choice(APPS)}, {"tier": "front"}])

    def key():
        return chance.choice([ZONE, HOSTNAME, RACK])

    spec = {"nodeSelector": {"disk": "ssd"}} if chance.random() < 0.2 else {}
    if chance.random() < 0.4:
        terms = [objects.pod_term(labels(), key()) for _ in range(chance.choice([1, 1, 2]))]
        spec["affinity"] = objects.required("podAffinity", *terms)
    if chance.random() < 0.5:
        spec["topologySpreadConstraints"] = [
            objects.spread(
                labels(), each, chance.randint(1, 2), minDomains=chance.choice([1, 1, 3])
            )
            for each in dict.fromkeys(key() for _ in range(chance.choice([1, 1, 2])))
        ]
    return spec


def random_pods(chance, nodes):
    """The workload `a` is a gang half of the time."""
    for app in APPS:
        spec, count = random_rules(chance), chance.randint(1, 4)
        labels = {"app": app, "tier": chance.choice(["front", "back"])}
        metadata = {"labels": labels, **objects.owned_by("ReplicaSet", app)}
        if is_gang := app == "a" and chance.random() < 0.5:
            labels["lambdag.io/gang"] = "g"
            metadata["annotations"] = {"lambdag.io/gang-size": str(count)}
        for n in range(count):
            is_leaving = not is_gang and chance.random() < 0.1
            own = metadata | ({"deletionTimestamp": "2026-01-01T00:00:00Z"} if is_leaving else {})
            yield pod(f"{app}{n}", metadata=own, nodeName=chance.choice(nodes).name, **spec)


def selects(match, other):
    return selectors.matches(match.selector, other.labels)


def partners(layout):
    """The required affinities that hold, by each reading of several terms."""
    held = set()
    for own, home in layout:
        terms = own.inter_pod.affinity
        for index, term in enumerate(terms):
            domain = home.labels.get(key := term.topology_key)
            near = [p for p, n in layout if p is not own and n.labels.get(key, "") == domain]
            for reading, needed in enumerate((terms, [term])):
                if any(all(selects(each.pods, other) for each in needed) for other in near):
                    held.add((own.name, index, reading))
    return held


def skews(layout, nodes):
    """By pod, constraint and domain: how far it is above the lowest, but at least its maxSkew."""
    found = {}
    for own, _ in layout:
        keys = {each.topology_key for each in own.inter_pod.hard_spread}
        counted = [
            each
            for each in nodes
            if keys <= each.labels.keys()
            and selectors.matches(own.constraints.selector, each.labels)
        ]
        for spread in own.inter_pod.hard_spread:
            key = spread.topology_key
            counts = Counter({each.labels[key]: 0 for each in counted})
            counts.update(
                n.labels[key] for p, n in layout if n in counted and selects(spread.pods, p)
            )
            lowest = min(counts.values()) if len(counts) >= spread.min_domains else 0
            for domain, count in counts.items():
                found[own.name, key, domain] = max(count - lowest, spread.max_skew)
    return found


def gathered(layout):
    found = set()
    for app in APPS:
        homes = [home for each, home in layout if each.labels["app"] == app]
        zones = {home.labels.get(ZONE) or home.labels.get(BETA_ZONE) for home in homes}
        found |= (
            {(app, "node"), (app, "zone")} if len({home.name for home in homes}) == 1 else set()
        )
        found |= {(app, "zone")} if len(zones) == 1 and zones != {None} else set()
    return found


def harms(before, after, nodes, moved):
    """The moved pods' own affinity is left to their filters."""
    earlier = skews(before, nodes)
    found = {
        "affinity": any(name not in moved for name, *_ in partners(before) - partners(after)),
        "maxSkew": any(skew > earlier[key] for key, skew in skews(after, nodes).items()),
        "workload": gathered(after) - gathered(before),
    }
    return {words for words, applies in found.items() if applies}


def judge(scheduler, protections, victims, rows):
    """Moves the pods in a trial, and returns the first harm that the protections name."""
    cluster, found = scheduler.cluster, None
    with MoveTrial(scheduler.filters, scheduler.profiles, protections) as trial:
        placements = [cluster.placements[each.uid] for each in victims]
        for new, victim, row in zip(trial.evict(victims), placements, rows, strict=True):
            everywhere = np.ones(len(cluster.table), np.bool_)
            protections.keep_harmless(new, victim.row, everywhere)
            harm = protections.keep_harmless(new, victim.row, np.arange(len(everywhere)) == row)
            assert everywhere[row] == (harm is None)
            found = found or harm
            trial.add(Change(trial.assign(trial.filters.for_pod(new), row), victim))
    return found


def test_exactly_the_harmful_destinations_are_cleared():
    seen = Counter()
    for seed in range(150):
        chance = random.Random(seed)
        nodes = list(random_nodes(chance))
        scheduler = Harness(*nodes).running(*random_pods(chance, nodes)).scheduler
        protections = Protections(scheduler.cluster, NOW)
        placements = scheduler.cluster.placements.values()
        before = [(each, nodes[row]) for each, row in placements if not each.terminating]
        for victim, _ in before * 2:
            victims = protections.goes_with(victim)
            rows = [chance.randrange(len(nodes)) for _ in victims]
            to = {each.name: nodes[row] for each, row in zip(victims, rows, strict=True)}
            after = [(each, to.get(each.name, home)) for each, home in before]
            expected = harms(before, after, nodes, to)
            harm = judge(scheduler, protections, victims, rows)
            if len(victims) > 1 and harm and "affinity of pod default/a" in harm:
                continue  # A member that was placed earlier, where its own filter would not have.
            assert any(words in harm for words in expected) if harm else not expected, seed
            seen.update((words, len(victims) > 1) for words in expected or ["harmless"])
        invariants.check(scheduler)
    assert len(seen) == 8
    assert min(seen.values()) >= 10


@pytest.mark.parametrize("replicas", [3, 3000])
def test_the_check_looks_at_few_replicas_of_a_large_workload(monkeypatch, replicas):
    nodes = [node(f"n{n}", {"cpu": 4000}, {ZONE: "x"}) for n in range(3)]
    metadata = objects.owned_by("ReplicaSet", "web")
    pods = [pod(f"p{n}", metadata=metadata, nodeName=f"n{n % 3}") for n in range(replicas)]
    scheduler = Harness(*nodes).running(*pods).scheduler
    cluster, looked_at = scheduler.cluster, []
    protections = Protections(cluster, NOW)
    with MoveTrial(scheduler.filters, scheduler.profiles, protections) as trial:
        (new,), uids = trial.evict(pods[:1]), cluster.controlled.uids
        monkeypatch.setattr(
            cluster.controlled,
            "uids",
            lambda owner: (looked_at.append(u) or u for u in uids(owner)),
        )
        assert protections.keep_harmless(new, 0, np.ones(3, np.bool_)) is None
    assert len(looked_at) == 2
