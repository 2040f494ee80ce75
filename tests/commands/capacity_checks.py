"""Runs `lambdag capacity`, and has `lambdag simulate` check every answer."""

import json

import yaml

from tests.helpers import lambdag

TYPE = "node.kubernetes.io/instance-type"


def report(*arguments):
    result = lambdag(*arguments, "-o", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def checked(write, objects, types=None, *flags, config=None):
    """The report, with the saved manifests as `saved`. `types` is the content of their file."""
    cluster = write(json.dumps(objects), "cluster.json")
    saved, shared = cluster.with_name("new.yaml"), []
    if config is not None:
        header = {"apiVersion": "lambdag.io/v1", "kind": "SchedulerConfig"}
        shared = ["--config", write([header | config], "config.yaml")]
    if types is not None:
        flags = (*flags, "--node-types", write(json.dumps(types), "types.json"))
    found = report("capacity", cluster, "--save", saved, *flags, *shared)
    after = report("simulate", cluster, saved, *shared)
    assert after["placements"] == found["placements"]
    assert after["unschedulable"].keys() == found["unschedulable"].keys()
    assert after["preemptions"] == {}
    items = yaml.load(saved.read_text(), yaml.CSafeLoader)["items"]
    assert sum(each["kind"] == "Node" for each in items) == sum(found["add"].values())
    return found | {"saved": items}


def saved(found, kind):
    return [each for each in found["saved"] if each["kind"] == kind]


def on_sale(name, cpu, price=None, **fields):
    return {"name": name, "cpu": cpu, "memory": "64Gi", "price": price, **fields}
