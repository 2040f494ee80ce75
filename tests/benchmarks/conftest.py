from tests.cluster.conftest import cluster, sandbox  # noqa: F401
