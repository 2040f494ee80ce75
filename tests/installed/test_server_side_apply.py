"""Upgrades with server-side apply, after others have written to the chart's objects."""

import re
import shutil

from charts.generate import CHART, helm
from lambdag.sandbox.processes import LOOPBACK, free_ports
from tests.helpers import eventually

WEBHOOK = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/lambda-g-webhook"
SECRET = "/api/v1/namespaces/default/secrets/lambda-g-webhook"
JOURNAL = "/api/v1/namespaces/default/configmaps/lambda-g-rebalance"


def chart_on_loopback(folder, port):
    """The chart, but for its webhook's address: the sandbox can reach no Service."""
    template = shutil.copytree(CHART, folder / CHART.name) / "templates" / "webhook.yaml"
    address = f"url: https://{LOOPBACK}:{port}/schedule\n"
    text, count = re.subn(r"service:\n(.*\n){3}", address, template.read_text())
    assert count == 1
    template.write_text(text)
    return folder / CHART.name


def enforce_as_aks_does(client):
    found = client.request("GET", WEBHOOK)
    if found["metadata"]["annotations"].get("admissions.enforcer/disabled") != "true":
        for each in found["webhooks"]:
            terms = each["namespaceSelector"].setdefault("matchExpressions", [])
            terms.append({"key": "control-plane", "operator": "NotIn", "values": ["true"]})
        client.request("PUT", f"{WEBHOOK}?fieldManager=admissionsenforcer", found)


def test_an_upgrade_conflicts_with_neither_aks_nor_the_operator(cluster, tmp_path):
    client, (port,) = cluster.client, free_ports(1)
    folder = chart_on_loopback(tmp_path, port)
    target = f"--kubeconfig={cluster.sandbox.kubeconfig}", "--namespace=default"

    def sync(*flags):
        values = "--set=holds.enabled=false,rebalance.enabled=true", "--server-side=true"
        return helm("upgrade", "--install", "lambda-g", folder, *target, *values, *flags)

    def written():
        bundles = [
            w["clientConfig"].get("caBundle") for w in client.request("GET", WEBHOOK)["webhooks"]
        ]
        return [*bundles, *(client.request("GET", each).get("data") for each in (SECRET, JOURNAL))]

    try:
        enforced = r"--set-string=webhook.annotations.admissions\.enforcer/disabled=false"
        assert sync(enforced).returncode == 0
        client.request("PATCH", JOURNAL, {"data": {"note": "kept"}})
        cluster.start(
            *("--webhook-self-signed=lambda-g-webhook", f"--webhook-listen={LOOPBACK}:{port}"),
            kubeconfig=cluster.sandbox.write_kubeconfig(cluster.token(namespace="default")),
        )
        eventually(lambda: all(written()))
        cluster.operator.kill()  # It would put back what an upgrade took away.
        before = written()

        enforce_as_aks_does(client)
        assert 'conflicts with "admissionsenforcer"' in sync().stderr
        assert sync("--force-conflicts").returncode == 0
        enforce_as_aks_does(client)
        assert sync("--set=config.gangs.reserveMinMembers=8").returncode == 0
        assert written() == before

        assert sync("--set=config.gangs.releaseAfterSeconds=null").returncode == 0
        stripped = sync("--set=config.gangs.reserveMinMembers=8")
        assert "config.gangs.releaseAfterSeconds: state it" in stripped.stderr
    finally:
        helm("uninstall", "lambda-g", "--no-hooks", *target)
