"""The real operator and commands, where the way to the API server is not a plain one."""

import json
import subprocess
import sys
from collections import Counter

from lambdag.sandbox.manifests import node, pod
from lambdag.sandbox.processes import free_ports
from lambdag.sandbox.programs import find_program
from tests.cluster.live_cluster import ENTRY
from tests.cluster.replica import Replica
from tests.helpers import eventually, lambdag
from tests.login.clients import V1, credential, document
from tests.login.servers import Proxy

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"


def test_the_operator_logs_in_with_a_plugin_through_a_socks_proxy(cluster, tmp_path, request):
    plugin, runs, kubeconfig = (tmp_path / name for name in ("plugin", "runs", "kubeconfig"))
    answer = credential(token=cluster.token(), expirationTimestamp=None)
    plugin.write_text(f"#!/bin/sh\necho >> {runs}\necho '{answer}'\n")
    plugin.chmod(0o755)
    user = {"exec": {"apiVersion": V1, "command": "./plugin", "interactiveMode": "Never"}}
    cluster.create(node("n", {"cpu": 1}))
    request.addfinalizer(lambda: cluster.client.delete_now(f"{LEASES}/lambda-g"))
    closed, probes = free_ports(2)
    with Proxy("socks5", cluster.sandbox.port, "ann:secret") as socks:
        route = {
            "server": f"https://localhost:{closed}",  # Only the proxy knows the way.
            "tls-server-name": "kubernetes",
            "certificate-authority": str(cluster.sandbox.certificate),
            "proxy-url": f"socks5://ann:secret@{socks.address}",
        }
        kubeconfig.write_text(json.dumps(document(route, user)))
        run = sys.executable, "-c", ENTRY.format(86_400), "run", f"--kubeconfig={kubeconfig}"
        flags = "--namespace=kube-system", f"--listen=127.0.0.1:{probes}"
        program = cluster.sandbox.workspace.start("lambdag", [*run, *flags])
        replica = Replica(program, f"http://127.0.0.1:{probes}").wait_until_ready()
        eventually(replica.leads)
        cluster.create(pod("p", {"cpu": 1}))
        assert cluster.wait_for_node("p") == "n"
        assert runs.read_text() == "\n"
        flags = f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}"
        listing = [find_program("kubectl"), "get", "--raw", "/api/v1/nodes", *flags]
        assert len(json.loads(subprocess.check_output(listing))["items"]) == 1
        assert replica.stop() == 0
    assert not [each for each in replica.logs() if each["level"] == "error"]


def test_commands_wait_out_a_429_on_every_path(cluster, proxy):
    tries = Counter()

    def refuse_the_first(request):
        tries[request.path] += 1
        if tries[request.path] == 1:
            return request.fail(429, "slow down", Retry_After="0")
        return request.forward()

    proxy.handle_request_with = refuse_the_first
    cluster.create(node("n", {"cpu": 1}))
    kubeconfig = cluster.sandbox.write_kubeconfig(cluster.sandbox.token, server=proxy.url)
    saved = lambdag("snapshot", "--kubeconfig", kubeconfig)
    assert (saved.returncode, saved.stderr) == (0, "")
    assert "Node" in [each["kind"] for each in json.loads(saved.stdout)["items"]]
    tries.clear()
    swept = lambdag("apply", "--sweep", "--kubeconfig", kubeconfig)
    assert swept.returncode == 0, swept.stderr
    assert tries and min(tries.values()) >= 2
