"""A sandbox that holds no rights but those which a test's release of the chart brings."""

import pytest

from tests.cluster.audit_log import open_audited_sandbox
from tests.cluster.conftest import proxy  # noqa: F401
from tests.cluster.live_cluster import LiveCluster
from tests.cluster.release import LEASES


@pytest.fixture(scope="package")
def audited():
    with open_audited_sandbox() as opened:
        yield opened


@pytest.fixture
def sandbox(audited):
    return audited[0]


@pytest.fixture
def audit_log(audited):
    audited[1].forget()
    return audited[1]


@pytest.fixture
def cluster(sandbox):
    live = LiveCluster(sandbox)
    yield live
    live.reset()
    sandbox.client.delete_now(LEASES)
