"""Short ways to write gangs and the network."""

from lambdag.model.gangs.spec import GANG_KEY, MODE_KEY, SIZE_KEY, TIER_KEY
from lambdag.sandbox import manifests
from tests.helpers import GPU
from tests.objects import manifest

LEAF, SPINE = "example.com/leaf", "example.com/spine"
WHOLE = {"cpu": 8, GPU: 8}
VOLCANO = "scheduling.volcano.sh/v1beta1"
PLUGINS = "scheduling.x-k8s.io/v1alpha1"


def leaf_nodes(leaf, count, spine="s"):
    labels = {LEAF: leaf, SPINE: spine}
    return [manifests.node(f"{leaf}-{index}", WHOLE, labels) for index in range(count)]


def filling(nodes, **spec):
    names = (each["metadata"]["name"] for each in nodes)
    return [manifests.pod(f"on-{name}", WHOLE, nodeName=name, **spec) for name in names]


def members(name, count, metadata, requests=WHOLE, **spec):
    return [manifests.pod(f"{name}-{index}", requests, metadata, **spec) for index in range(count)]


def gang(name, count, mode=None, tier=None, size=None, requests=WHOLE, **spec):
    stated = {
        SIZE_KEY: count if size is None else size,
        MODE_KEY: mode,
        TIER_KEY: tier,
    }
    annotations = {key: str(value) for key, value in stated.items() if value is not None}
    metadata = {"labels": {GANG_KEY: name}, "annotations": annotations}
    return members(name, count, metadata, requests, **spec)


def in_volcano_group(name, role=None, **labels):
    annotations = {"scheduling.k8s.io/group-name": name}
    return {
        "labels": labels,
        "annotations": annotations | ({"volcano.sh/task-spec": role} if role else {}),
    }


def volcano_group(name, minimum, metadata=None, **spec):
    return manifest(
        VOLCANO, "PodGroup", name, "default", metadata, spec={"minMember": minimum, **spec}
    )


def hypernode(name, tier, nodes=(), pattern=None, labels=None, children=(), **spec):
    selectors = [("Node", {"exactMatch": {"name": each}}) for each in nodes]
    selectors += [("Node", {"regexMatch": {"pattern": pattern}})] * (pattern is not None)
    selectors += [("Node", {"labelMatch": {"matchLabels": labels}})] * (labels is not None)
    selectors += [("HyperNode", {"exactMatch": {"name": each}}) for each in children]
    spec |= {
        "tier": tier,
        "members": [{"type": kind, "selector": each} for kind, each in selectors],
    }
    return manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)


def one_spine(*leaves):
    return [
        *(hypernode(leaf, 1, pattern=f"^{leaf}-", tierName="leaf") for leaf in leaves),
        hypernode("spine", 2, children=leaves, tierName="spine"),
    ]


def definition(api_version, kind, scope="Namespaced"):
    """It takes any content, and like Volcano's PodGroup has no status subresource."""
    group, version = api_version.split("/")
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    approval = {"annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}}
    return manifest(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"{plural}.{group}",
        None,
        approval,
        spec=spec,
    )


def leaves_of(placements, name):
    """The leaf of each placed member of the gang, in order of rank."""
    own = {
        int(pod.rpartition("-")[2]): node
        for pod, node in placements.items()
        if pod.rpartition("-")[0] == name
    }
    return [own[rank].rpartition("-")[0] for rank in sorted(own) if " " not in own[rank]]


def packing_cases(used, free):
    """With two leaves of 16 nodes, half of `used` in use: each job, and the leaves that it gets."""
    nodes = leaf_nodes(used, 16) + leaf_nodes(free, 16)
    nodes.sort(key=lambda each: each["metadata"]["name"])
    running = filling(leaf_nodes(used, 16)[::2])
    return nodes + running, [
        (gang("eight", 8, "hard", 1), [used] * 8),
        (gang("twelve", 12, "hard", 1), [free] * 12),
        (gang("hard", 20, "hard", 1), []),
        (gang("soft", 20, "soft"), [free] * 16 + [used] * 4),
    ]


def fragments(leaves):
    """Four leaves of four nodes. The first two have one node free."""
    nodes = {leaf: leaf_nodes(leaf, 4) for leaf in leaves}
    running = filling(nodes[leaves[0]][1:] + nodes[leaves[1]][:3])
    return [each for leaf in sorted(nodes) for each in nodes[leaf]] + running


def gang_controller(kind, name, count, size=None, requests=WHOLE, **spec):
    """A Job, ReplicaSet or StatefulSet whose pods are a gang."""
    (pod,) = gang(name, 1, size=size or count, requests=requests, **spec)
    metadata = {key: pod["metadata"][key] for key in ("labels", "annotations")}
    template = {"metadata": metadata, "spec": pod["spec"]}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        return manifest(
            "batch/v1", kind, name, "default", spec={"parallelism": count, "template": template}
        )
    own = {"replicas": count, "selector": {"matchLabels": metadata["labels"]}, "template": template}
    own |= {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    return manifest("apps/v1", kind, name, "default", spec=own)
