"""Checks placements from raw API objects. It must import nothing from lambdag."""

import re
from collections import Counter, defaultdict
from fractions import Fraction

UNITS = {"": 1, "m": Fraction(1, 1000), "k": 10**3, "M": 10**6, "G": 10**9}
UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
ZONE = "topology.kubernetes.io/zone"


def value(quantity):
    number, unit = re.fullmatch(r"([0-9.]+)([A-Za-z]*)", quantity).groups()
    return Fraction(number) * UNITS[unit]


def requests_of(container):
    requests = container.get("resources", {}).get("requests", {})
    return Counter({name: value(quantity) for name, quantity in requests.items()})


def peak_need(spec):
    """Plays the pod's start-up, moment by moment."""
    running, peak = Counter(), Counter()
    for container in spec.get("initContainers", []):
        peak |= running + requests_of(container)
        if container.get("restartPolicy") == "Always":
            running += requests_of(container)
    for container in spec["containers"]:
        running += requests_of(container)
    return peak | running | Counter(pods=1)


def overcommitments(nodes, pods):
    """One line for each resource of each node that is promised more than it has."""
    needs = defaultdict(Counter)
    for pod in pods:
        finished = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
        if pod["spec"].get("nodeName") and not finished:
            needs[pod["spec"]["nodeName"]] += peak_need(pod["spec"])
    capacities = {node["metadata"]["name"]: node["status"]["allocatable"] for node in nodes}
    return [
        f"{node}: {resource} {float(need)} > {capacity}"
        for node, node_needs in needs.items()
        for resource, need in node_needs.items()
        if need > value(capacity := capacities.get(node, {}).get(resource, "0"))
    ]


def untolerated(nodes, pods):
    """One line for each pod on a node with a taint whose key it does not tolerate."""
    taints = {node["metadata"]["name"]: node["spec"].get("taints", []) for node in nodes}
    return [
        f"{pod['metadata']['name']} does not tolerate {taint['key']}"
        for pod in pods
        for taint in taints.get(pod["spec"].get("nodeName"), [])
        if taint["key"] not in {each.get("key") for each in pod["spec"].get("tolerations", [])}
    ]


def crowded_replicas(nodes, pods, label, may_share=False):
    """One line for each value of `label` whose pods share a node, or differ by 2 between zones."""
    zones = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in nodes}
    hosts = defaultdict(list)
    for pod in pods:
        if "nodeName" in pod["spec"] and label in pod["metadata"].get("labels", {}):
            hosts[pod["metadata"]["labels"][label]].append(pod["spec"]["nodeName"])
    problems = []
    for group, names in hosts.items():
        per_zone = [sum(zones[name] == zone for name in names) for zone in set(zones.values())]
        if (len(set(names)) < len(names) and not may_share) or max(per_zone) - min(per_zone) > 1:
            problems.append(
                f"{group}: {len(names)} pods on {len(set(names))} nodes, {sorted(per_zone)} by zone"
            )
    return problems
