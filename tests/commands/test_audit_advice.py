"""The audit's headline, its commands, and the order in which it shows its parts."""

import json
import os
import shlex
import subprocess
import sys

from lambdag.offline.audit.auditing import Auditor
from lambdag.sandbox.manifests import pod
from tests.audited import as_json, opposites
from tests.commands.test_rebalance import PINNED, holding, three_nodes
from tests.helpers import GPU, lambdag


def commands_in(text):
    lines = (line.strip() for line in text.splitlines())
    return [shlex.split(line) for line in lines if line.startswith(("lambdag ", "kubectl "))]


def test_the_headline_is_the_plan_of_rebalance(write):
    found = as_json("audit", path := write(three_nodes()))
    assert found["headline"] == "Move 2 pods, and 1 waiting pod starts."
    assert found["rebalance"] == as_json("rebalance", path)
    assert lambdag("audit", path).stdout.startswith(found["headline"])


def test_with_no_pod_waiting_it_is_the_nodes_that_can_go(write):
    path = write(list(holding((4,), (2,), (1,), (8,))))
    found = as_json("audit", path)
    assert found["headline"] == "Move 2 pods, and 2 nodes can go."
    assert found["emptyNodes"] == as_json("rebalance", path, "--goal", "empty-nodes")
    assert commands_in(lambdag("audit", path, "--no-replay").stdout) == [
        ["lambdag", "rebalance", "--goal", "empty-nodes", "--save", "plan.yaml"],
        ["lambdag", "apply", "plan.yaml"],
    ]


def test_pods_that_fit_anyway_are_not_promised(write):
    found = as_json("audit", write([*three_nodes(), pod("small", {"cpu": 1})]))
    assert found["headline"] == "Move 2 pods, and 1 more waiting pod starts."


def test_the_commands_opt_in_and_keep_the_audits_flags(write):
    cluster = three_nodes(schedulerName="default-scheduler")
    cluster[-1]["spec"]["schedulerName"] = "default-scheduler"
    prices = write("resources: {cpu: 1}", "my prices.yaml")
    text = lambdag("audit", write(cluster), "--prices", prices, "--context=prod").stdout
    assert "default/big: lambdag cannot bind a pod of default-scheduler" in text
    assert [each[:-2] for each in commands_in(text)[-3:]] == [
        ["kubectl", "label", "namespace", "default", "lambdag.io/schedule=true"],
        ["lambdag", "rebalance", "--prices", str(prices), "--context", "prod"],
        ["lambdag", "apply", "plan.yaml"],
    ]
    assert text.count("--context prod") == 3


def test_if_no_move_helps_it_says_what_is_in_the_way(write):
    path = write([*holding((4,), (4,), annotations=PINNED), pod("big", {GPU: 8})])
    text = lambdag("audit", path, "--no-replay").stdout
    assert text.startswith("No move helps: 1 pod would still wait")
    assert "karpenter.sh/do-not-disrupt" in text
    assert commands_in(text) == [["lambdag", "capacity", str(path)]]


def test_the_headline_and_the_page_come_before_the_comparison(write, tmp_path, monkeypatch):
    page, compare, seen = tmp_path / "page.html", Auditor.comparison, []

    def look_first(*arguments):
        seen.extend((sys.stdout.buffer.getvalue().decode(), page.read_text()))
        return compare(*arguments)

    monkeypatch.setattr(Auditor, "comparison", look_first)
    result = lambdag("audit", write(three_nodes()), "--html", page)
    assert result.stdout.startswith(seen[0])
    assert all("waiting pod starts" in each and "stranded" in each for each in seen)
    assert ("not ready" in seen[1], "not ready" in page.read_text()) == (True, False)


def test_a_page_can_go_to_a_pipe(write):
    reading, writing = os.pipe()
    command = [sys.executable, "-m", "lambdag", "audit", write(opposites()), "-o", "json"]
    with subprocess.Popen(
        [*command, f"--html=/dev/fd/{writing}"], pass_fds=[writing], stdout=subprocess.PIPE
    ) as audit:
        os.close(writing)
        with os.fdopen(reading) as page:
            assert page.read().count("</html>") == 1
        assert json.load(audit.stdout)["comparison"]


def test_the_page_is_written_though_the_reader_of_the_text_has_left(write, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "lambdag", "audit", write(three_nodes())]
    subprocess.run([*command, "--html", page := tmp_path / "page.html"], stdout=writing, check=True)
    os.close(writing)
    assert "kube-packing" in page.read_text()
