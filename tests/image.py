"""The Dockerfile's steps, with no container engine. `make test-image` runs it: it takes minutes."""

import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from lambdag.sandbox.manifests import node, pod
from lambdag.sandbox.processes import LOOPBACK, Program, free_ports
from tests import chart
from tests.cluster.conftest import cluster, sandbox  # noqa: F401
from tests.cluster.live_cluster import HOLD_NAMESPACE
from tests.cluster.replica import Replica
from tests.helpers import ROOT

# As OpenShift runs it. No file belongs to this user, and it has no name.
ANY_USER = {"user": 1_000_680_000, "group": 0, "extra_groups": []}


@pytest.fixture
def root():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def base_image(root):
    """The settings that find a Python which any user may run: ours may be in a private home."""
    if all(each.stat().st_mode & stat.S_IXOTH for each in Path(sys.base_prefix).parents):
        return {"PATH": f"{sys.base_prefix}/bin:{os.environ['PATH']}"}
    skipped = shutil.ignore_patterns("site-packages", "test")
    copy = shutil.copytree(sys.base_prefix, root / "python", symlinks=True, ignore=skipped)
    return {"PATH": f"{copy}/bin:{os.environ['PATH']}", "LD_LIBRARY_PATH": f"{copy}/lib"}


def build(root, base):
    """Plays the instructions under `root`. Returns those that describe the container."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    text = text.replace("/tmp/", f"{root}/tmp/").replace("/opt/", f"{root}/opt/")
    folder, settings = root, {}
    for line in filter(None, text.splitlines()):
        instruction, _, rest = line.partition(" ")
        if instruction == "WORKDIR":
            (folder := root / rest.lstrip("/")).mkdir()
        elif instruction == "COPY" and not rest.startswith("--from"):
            *sources, target = rest.split()
            for source in sources:
                assert f"!{source}" in (ROOT / ".dockerignore").read_text().split()
                copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                copy(ROOT / source, folder / target)
        elif instruction == "RUN":
            subprocess.run(rest, shell=True, cwd=folder, env=os.environ | base, check=True)
        else:
            settings[instruction] = rest
    shutil.rmtree(folder)  # The last stage has no source.
    return settings


def test_it_installs_and_schedules_with_nothing_writable_but_tmp(cluster, root):  # noqa: F811
    settings = build(root, base := base_image(root))
    user, group = map(int, settings["USER"].split(":"))
    security = chart.pod_spec(chart.render()["Deployment", "lambda-g"])["securityContext"]
    assert (user, group) == (security["runAsUser"], security["runAsGroup"])

    (site,) = root.glob("opt/lambdag/lib/*/site-packages")
    assert not [each for each in site.iterdir() if re.search("rattler|filelock", each.name)]

    (root / "home").mkdir()
    certificate = shutil.copy(cluster.sandbox.certificate, root)
    trust = {"certificate-authority": certificate}
    kubeconfig = shutil.copy(cluster.sandbox.write_kubeconfig(cluster.token(), **trust), root)
    admin = shutil.copy(cluster.sandbox.write_kubeconfig(cluster.sandbox.token, **trust), root)
    (scratch := root / "tmp").mkdir()
    subprocess.run(["chmod", "-R", "a+rX,a-w", root], check=True)
    environment = base | dict(each.split("=") for each in shlex.split(settings["ENV"]))
    environment |= {"HOME": str(root / "home"), "TMPDIR": str(scratch), "KUBECONFIG": kubeconfig}
    address = f"{LOOPBACK}:{free_ports(1)[0]}"
    command = json.loads(settings["ENTRYPOINT"]) + json.loads(settings["CMD"])
    command += [
        f"--listen={address}",
        "--namespace=kube-system",
        f"--hold-namespace={HOLD_NAMESPACE}",
    ]
    identity = ANY_USER if os.getuid() == 0 else {}  # Permissions do not bind root.

    # The uninstall hook can write nowhere.
    (hook,) = chart.pod_spec(chart.render(chart.REBALANCING)["Job", "lambda-g-sweep"])["containers"]
    sweep = [*json.loads(settings["ENTRYPOINT"]), *hook["args"], f"--kubeconfig={admin}"]
    subprocess.run(sweep, env=environment, cwd=root, check=True, **identity)

    scratch.chmod(0o777)
    with (log := scratch / "log").open("wb") as output:
        process = subprocess.Popen(command, env=environment, cwd=root, stderr=output, **identity)
    replica = Replica(Program("lambdag", process, log), f"http://{address}")
    try:
        replica.program.wait_until(replica.leads)
        cluster.create(node("n", {"cpu": 1}), pod("p", {"cpu": 1}))
        assert cluster.wait_for_node("p") == "n"
        assert replica.stop() == 0
    finally:
        replica.program.kill()
    assert [each for each in replica.logs() if each["level"] != "info"] == []
    assert list(Path(environment["NUMBA_CACHE_DIR"]).rglob("*.nbc"))
