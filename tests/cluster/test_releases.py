"""The operator on releases other than the sandbox's own."""

import json

from lambdag.inputs.from_files import read_files
from lambdag.sandbox.control_plane import open_sandbox
from lambdag.sandbox.manifests import node, pod
from tests import gpus
from tests.cluster.live_cluster import DEVICE_CLAIMS, LiveCluster
from tests.device_manifests import claim, claiming, device_class, resource_slice
from tests.differential.beta import as_of_release
from tests.helpers import eventually, lambdag

UNKNOWN = "unknown release of Kubernetes"


def test_a_release_that_we_do_not_know_is_named_once(cluster, proxy, newer):
    forward, looks = proxy.handle_request_with, []

    def count_looks(request):
        forward(request)
        looks.append(request.path == "/version")

    newer.release, proxy.handle_request_with = 38, count_looks
    cluster.create(node("n", {"cpu": 1}), pod("p", {"cpu": 1}))
    cluster.start(server=proxy.url)
    assert cluster.wait_for_node("p") == "n"
    eventually(lambda: sum(looks) > 1)
    (said,) = (line for line in cluster.logs() if line["event"] == UNKNOWN)
    assert "Kubernetes 1.38 is newer" in said["message"]


def test_devices_through_the_beta_api_and_across_an_upgrade(tmp_path):
    """1.34 can still serve what 1.32 does. `make differential` runs the real 1.32."""

    def serve(*apis):
        sandbox.api_server.kill()
        sandbox.start_api_server(",".join(f"resource.k8s.io/{each}" for each in apis))

    def user(name, release):
        return as_of_release(claim(name), release), pod(name, {}, resourceClaims=claiming(name))

    with open_sandbox() as sandbox:
        cluster, live = LiveCluster(sandbox), f"--kubeconfig={sandbox.kubeconfig}"
        serve("v1=false", "v1beta1=true")
        offered = device_class(), resource_slice("n", [gpus.gpu("x"), gpus.gpu("y")])
        cluster.create(node("n", {}), *(as_of_release(each, 32) for each in offered))
        cluster.create(*user("a", 32))

        saved = tmp_path / "snapshot.json"
        assert lambdag("snapshot", live, "--file", saved).returncode == 0
        assert "/apis/resource.k8s.io/v1beta1/resourceslices" in read_files([saved]).server.served
        assert read_files([saved]).server.release == 34
        simulated = json.loads(lambdag("simulate", saved, "-o", "json").stdout)
        assert simulated["placements"] == {"default/a": "n"}

        cluster.start(kubeconfig=sandbox.kubeconfig)
        assert cluster.wait_for_node("a") == "n"
        serve("v1=true")
        cluster.create(*user("b", 34))
        assert cluster.wait_for_node("b") == "n"
        claims = cluster.client.items(DEVICE_CLAIMS)
        assert sorted(r["device"] for each in claims for r in gpus.results_of(each)) == ["x", "y"]
