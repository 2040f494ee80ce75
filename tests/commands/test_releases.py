"""Which release's rules the offline commands follow."""

import json

import pytest

from lambdag.inputs.from_files import read_files
from lambdag.model.api.server import NEWEST_RELEASE, Server
from lambdag.model.errors import BadInput
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.helpers import ROOT, error_line, lambdag


def running(name, kubelet):
    made = node(name, {"cpu": 1})
    return made | {"status": made["status"] | {"nodeInfo": {"kubeletVersion": kubelet}}}


def header(**fields):
    return objects.manifest("lambdag.io/v1", "Snapshot", "cluster", **fields)


@pytest.mark.parametrize(
    ("kubelets", "release"),
    [
        ([], NEWEST_RELEASE),
        (["", "fake"], NEWEST_RELEASE),
        (["v1.32.3-eks-4096722", "v1.33.1-gke.1107000", "v1.9.11"], 33),
        (["v1.35.0+k3s1"], 35),
    ],
)
def test_files_follow_their_newest_kubelet(read, kubelets, release):
    nodes = [running(f"n{index}", each) for index, each in enumerate(kubelets)]
    assert read([*nodes, pod("p", {})]).server == Server(release)


def test_a_snapshot_says_what_its_server_had(read):
    served = ["/apis/resource.k8s.io/v1/resourceslices"]
    saved = [header(server={"release": "1.36", "served": served}), running("n", "v1.34.1")]
    assert read(saved).server == Server(36, frozenset(served))


def test_a_snapshot_that_does_not_say_is_of_the_only_release_that_was_supported():
    assert read_files([ROOT / "tests/commands/stored/snapshot-job-set.json"]).server == Server(34)


def test_a_release_that_cannot_be_read_is_an_error(read, write):
    with pytest.raises(BadInput, match=r"input\.yaml: Snapshot cluster: server\.release: .*'new'"):
        read([header(server={"release": "new"})])
    result = lambdag("simulate", write([node("n", {})]), "--kubernetes-version", "36")
    assert "--kubernetes-version: expected one such as 1.36, not '36'" in error_line(result, 2)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ((), "Kubernetes 1.38 is newer than any release that this lambdag knows"),
        (("--kubernetes-version", "1.31"), "Kubernetes 1.31 is not supported"),
        (("--kubernetes-version", "v1.37.2"), None),
    ],
)
def test_an_unknown_release_is_named_once(write, flags, warning):
    path = write([running("n", "v1.38.0"), pod("p", {"cpu": 1})])
    result = lambdag("simulate", path, "-o", "json", *flags)
    assert json.loads(result.stdout)["placements"] == {"default/p": "n"}
    assert result.stderr.count("Kubernetes 1.") == bool(warning)
    assert (warning or "") in result.stderr
