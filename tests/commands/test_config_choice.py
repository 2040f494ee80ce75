"""Which config a command uses for files and snapshots."""

import msgspec
import pytest

from lambdag.config.choice import ReleaseConfig, read
from lambdag.config.document import HEADER
from lambdag.inputs.config_file import load_config
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.audited import as_json
from tests.helpers import EXAMPLES, error_line, lambdag

CLUSTER = [node("n", {"cpu": 1}), pod("p", {"cpu": 1}, schedulerName="batch-strict")]


def release(name, namespace="system", **fields):
    document = HEADER | {"schedulerName": name}
    return {"namespace": namespace, "name": name, "document": document} | fields


def snapshot(**fields):
    return [objects.manifest("lambdag.io/v1", "Snapshot", "cluster", **fields), *CLUSTER]


@pytest.mark.parametrize(
    ("configs", "name", "words"),
    [
        ([], None, "no release of lambdag was found"),
        ([release("batch"), release("lambda-g")], "system/batch", "ConfigMap system/batch."),
        ([release("a"), release("b")], "system/a", "Also installed: system/b; --scheduler"),
        ([release("batch", document=None, problem="no right"), release("a")], None, "no right"),
        (
            [
                release("lambda-g", "team", document=None, problem="?", isConfirmed=False),
                release("z"),
            ],
            "system/z",
            "ConfigMap system/z.",
        ),
    ],
)
def test_explain_chooses_among_the_configs_of_a_snapshot(write, configs, name, words):
    source = as_json("explain", "p", write(snapshot(configs=configs)))["config"]
    assert (source["name"], words in source["message"]) == (name, True)


def test_topology_draws_the_network_of_the_release(write):
    document = HEADER | {"topology": {"labels": [objects.HOSTNAME]}}
    path = write(snapshot(configs=[release("lambda-g", document=document)]))
    found = as_json("topology", path)
    assert (len(found["cluster"]["children"]), found["config"]["name"]) == (1, "system/lambda-g")
    assert lambdag("topology", path).stderr == ""


def test_files_and_older_snapshots_get_the_defaults(write):
    for content, says_so in ((CLUSTER, False), (snapshot(), True)):
        path = write(content)
        assert as_json("rebalance", path)["config"]["source"] == "default"
        assert ("default config" in lambdag("explain", "p", path).stdout) == says_so
        assert "use --config" in error_line(lambdag("simulate", path, "--scheduler=a"), 2)


@pytest.mark.parametrize("name", ["profiles.yaml", "declared-dimensions.yaml"])
def test_a_config_that_a_snapshot_is_given_is_read_back_the_same(name):
    config = load_config(EXAMPLES / name)
    stored = msgspec.json.encode(ReleaseConfig.of(config))
    assert read(msgspec.json.decode(stored, type=ReleaseConfig)).config == config


def test_bad_flags_fail_before_the_input_is_read(write):
    bad, good = write([HEADER | {"pol": "shared"}], "bad.yaml"), write([HEADER], "good.yaml")
    for flags, cause in (
        (["--config", bad], "pol"),
        (["--config", good, "--profile=none"], "unknown profile"),
        (["--scheduler=a/b/c"], "'a/b' is not a Kubernetes name"),
    ):
        assert cause in error_line(lambdag("simulate", "missing.yaml", *flags), 2)
