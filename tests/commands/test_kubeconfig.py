import os

import pytest

from lambdag.sandbox.processes import free_ports
from tests.helpers import error_line, lambdag


def kubeconfig(name, server):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name}}],
        "clusters": [{"name": name, "cluster": {"server": server} if server else {}}],
    }


@pytest.fixture
def closed_servers():
    return [f"https://127.0.0.1:{port}" for port in free_ports(2)]


@pytest.mark.parametrize("command", ["run", "simulate"])
def test_an_unreachable_cluster_is_one_line(write, closed_servers, command):
    path = write([kubeconfig("a", closed_servers[0])])
    line = error_line(lambdag(command, "--kubeconfig", path), 1)
    assert line.startswith(f"lambdag: cannot reach the API server at {closed_servers[0]}")


def test_the_first_of_several_kubeconfigs_names_the_context(write, closed_servers):
    paths = [write([kubeconfig(name, closed_servers[i])], name) for i, name in enumerate("ab")]
    env = os.environ | {"KUBECONFIG": os.pathsep.join(map(str, paths))}
    assert closed_servers[0] in error_line(lambdag("simulate", env=env), 1)
    assert closed_servers[1] in error_line(lambdag("simulate", "--context", "b", env=env), 1)
    assert "nowhere" in error_line(lambdag("simulate", "--context", "nowhere", env=env), 2)


@pytest.mark.parametrize("content", ["", "a: [", "current-context: a", [kubeconfig("a", None)]])
def test_a_broken_kubeconfig_exits_2(write, content):
    path = write(content)
    assert str(path) in error_line(lambdag("simulate", "--kubeconfig", path), 2)


def test_a_missing_kubeconfig_exits_2(tmp_path):
    assert "no kubeconfig at" in error_line(lambdag("run", "--kubeconfig", tmp_path / "none"), 2)


def test_a_failing_login_plugin_is_heard_and_then_named(write, closed_servers):
    config = kubeconfig("a", closed_servers[0])
    config["contexts"][0]["context"]["user"] = "a"
    plugin = {"apiVersion": "v1", "command": "sh", "args": ["-c", "echo expired >&2; exit 1"]}
    config["users"] = [{"name": "a", "user": {"exec": plugin}}]
    result = lambdag("simulate", "--kubeconfig", write([config]))
    ours = "lambdag: the kubeconfig's login plugin failed: sh exited with code 1"
    assert (result.returncode, result.stdout, result.stderr) == (1, "", f"expired\n{ours}\n")
