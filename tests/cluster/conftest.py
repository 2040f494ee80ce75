import pytest
import yaml

from lambdag.sandbox.control_plane import open_sandbox
from lambdag.sandbox.releases import LATER_GATES
from tests.cluster.live_cluster import LiveCluster
from tests.cluster.newer import NewerServer
from tests.cluster.proxy import Proxy
from tests.helpers import ROOT


@pytest.fixture(scope="package")
def sandbox():
    with open_sandbox(LATER_GATES) as opened:
        opened.start_kubelet(runs_pods=False)
        for name in ("rbac.yaml", "holds.yaml"):
            for manifest in yaml.safe_load_all((ROOT / "manifests" / name).read_text()):
                opened.client.create(manifest)
        yield opened


@pytest.fixture
def cluster(sandbox):
    """The shared sandbox, emptied after each test."""
    live = LiveCluster(sandbox)
    yield live
    live.reset()


@pytest.fixture
def proxy(sandbox):
    with Proxy(sandbox) as server:
        yield server
        server.shutdown()


@pytest.fixture
def newer(proxy):
    """The proxy as Kubernetes 1.37. Start the operator with `server=proxy.url`."""
    proxy.handle_request_with = NewerServer(37)
    return proxy.handle_request_with
