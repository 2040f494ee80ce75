"""What `lambdag snapshot` keeps of a pod that is bound."""

import json

from lambdag.config.config import Config
from lambdag.inputs.live.trimming import Trimmer
from lambdag.model.api import wire
from lambdag.offline.unbinding import unbound
from lambdag.sandbox.manifests import node, pod
from tests.helpers import term

SECRET = "hunter2"
MARKS = {"karpenter.sh/do-not-disrupt": "true", "lambdag.io/profile": "spread"}


def manifest(annotations, **spec):
    preferred = [{"weight": 5, "preference": term("disk", "In", "ssd")}]
    container = {
        "name": "c",
        "image": "app:1",
        "command": [SECRET],
        "env": [{"name": "PASSWORD", "value": SECRET}],
    }
    return pod(
        "p",
        {},
        {"annotations": annotations},
        containers=[container],
        affinity={"nodeAffinity": {wire.PREFERRED: preferred, "newRule": {}}},
        **spec,
    )


def test_a_saved_bound_pod_can_be_placed_again_and_holds_no_secret(read):
    bound = manifest(MARKS | {"example.com/token": SECRET}, nodeName="n")
    saved = json.dumps({"kind": "Pod"} | Trimmer(Config()).trimmed(bound, wire.Pod))
    assert SECRET not in saved
    (again,) = unbound(read(saved), {"default/p"}).pods
    assert [again] == read([manifest(MARKS)]).pods
    assert (again.annotations, again.images) == (MARKS, ("app:1",))
    assert again.preferred_nodes
    assert "newRule" in again.unsupported


def test_a_saved_node_does_not_name_its_cloud_account():
    found = node("n", {}, providerID=f"gce://{SECRET}/n", unschedulable=True)
    assert Trimmer(Config()).trimmed(found, wire.Node)["spec"] == {"unschedulable": True}
