"""The Dockerfile's steps, with no container engine. `make test-image` runs it: it takes minutes."""

import contextlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from lambdag.config.profiles import BUILT_IN
from lambdag.kernels import prebuilt
from lambdag.sandbox.manifests import node, pod
from tests import chart, dockerfile, gpus
from tests.cluster.conftest import cluster, sandbox  # noqa: F401
from tests.cluster.live_cluster import HOLD_NAMESPACE
from tests.device_manifests import claim, claiming, device_class, resource_slice, want
from tests.helpers import EXAMPLES, ROOT, lambdag

BASELINE = next(each for each in prebuilt.BASELINES if not each.lacking())
# numba then reports a processor that has no AVX, and compiles for one.
OLD_PROCESSOR = {"NUMBA_ENABLE_AVX": "0"}
needs_avx = pytest.mark.skipif("avx" not in BASELINE.features, reason="it suits every processor")


@pytest.fixture(scope="module")
def built():
    with tempfile.TemporaryDirectory() as folder:
        yield dockerfile.build(Path(folder))


@pytest.fixture
def image(built):
    built.renew()
    return built


@contextlib.contextmanager
def leading(image, live, **variables):
    flags = "--namespace=kube-system", f"--hold-namespace={HOLD_NAMESPACE}"
    kubeconfig = image.kubeconfig(live.sandbox, live.token())
    replica = image.start(*flags, KUBECONFIG=str(kubeconfig), **variables)
    try:
        replica.program.wait_until(replica.leads)
        yield replica
        assert replica.stop() == 0
    finally:
        replica.program.kill()


def compiled_by(image):
    """The names of the cache's files, in which a container's own kernels end up."""
    return [each.name for each in image.scratch.rglob("*.nbc")]


def test_it_has_the_charts_user_and_no_installer(image):
    user, group = map(int, image.settings["USER"].split(":"))
    security = chart.pod_spec(chart.render()["Deployment", "lambda-g"])["securityContext"]
    assert (user, group) == (security["runAsUser"], security["runAsGroup"])
    (site,) = image.root.glob("opt/lambdag/lib/*/site-packages")
    assert not [each for each in site.iterdir() if re.search("rattler|filelock", each.name)]


def test_the_uninstall_hook_can_write_nowhere(image, cluster):  # noqa: F811
    image.renew(is_tmp_writable=False)
    (hook,) = chart.pod_spec(chart.render(chart.REBALANCING)["Job", "lambda-g-sweep"])["containers"]
    admin = image.kubeconfig(cluster.sandbox, cluster.sandbox.token)
    image.run(*image.entrypoint, *hook["args"], f"--kubeconfig={admin}")


@pytest.mark.parametrize("is_tmp_writable", [True, False])
def test_it_schedules_devices_and_compiles_nothing(image, cluster, is_tmp_writable):  # noqa: F811
    image.renew(is_tmp_writable=is_tmp_writable)
    cluster.create(node("n", {"cpu": 2}), device_class(), gpus.gpus("n", 1), claim("gpu"))
    with leading(image, cluster) as replica:
        cluster.create(pod("p", {"cpu": 1}), pod("gpu", {"cpu": 1}, resourceClaims=claiming("gpu")))
        assert cluster.wait_for_node("p") == cluster.wait_for_node("gpu") == "n"
    assert replica.logs("using the prebuilt kernels")[0]["baseline"] == BASELINE.name
    assert [e for e in replica.logs() if e["level"] != "info" or "compil" in e["event"]] == []
    assert compiled_by(image) == []


def test_no_command_compiles_a_kernel(image):
    examples = image.mount(EXAMPLES)
    for command in offline_commands(examples):
        assert "Compiling" not in image.run(*image.entrypoint, *command).stderr
        assert compiled_by(image) == [], command


def test_every_module_comes_from_bytecode(image):
    script = (
        "import lambdag.cli.app, lambdag.operator.main, lambdag.planner.warmup as w; w.warm_up()"
    )
    trace = image.run("python", "-v", "-c", script).stderr
    origins = re.findall(r"^# code object from '?(.*?)'?$", trace, re.MULTILINE)
    assert all(any(f"/{name}/" in each for each in origins) for name in ("asyncio", "numba"))
    assert [each for each in origins if not each.endswith(".pyc")] == []


@needs_avx
def test_an_older_processor_compiles_its_own_kernels(image, cluster):  # noqa: F811
    # A command compiles only what it calls, and says so on stderr.
    command = ["simulate", str(image.mount(EXAMPLES) / "basics"), "--output=json"]
    done = image.run(*image.entrypoint, *command, **OLD_PROCESSOR)
    assert json.loads(done.stdout) == json.loads(lambdag(*command).stdout)
    assert done.stderr.startswith("Compiling kernels")
    for_the_command = compiled_by(image)

    with leading(image, cluster, **OLD_PROCESSOR) as replica:
        cluster.create(node("n", {"cpu": 1}), pod("p", {"cpu": 1}))
        assert cluster.wait_for_node("p") == "n"
    (warning,) = [each for each in replica.logs() if each["level"] != "info"]
    assert warning["event"] == "the prebuilt kernels do not suit this processor"
    assert warning["lacks"] == "avx, avx2"
    assert replica.logs("compiling the kernels")
    assert 0 < len(for_the_command) < len(compiled_by(image))
    assert not [each for each in compiled_by(image) if "search_nodes" in each]  # No devices.


def test_the_baseline_gives_the_same_bits_as_this_processor(image, tmp_path):
    (path := tmp_path / "unlike.json").write_text(json.dumps(unlike_pods()))
    commands = offline_commands(image.mount(EXAMPLES))
    commands.append(["simulate", str(image.mount(path)), "--compare"])
    commands[-1] += [f"--profile={name}" for name in BUILT_IN]
    script = [image.mount(ROOT / "tests/kernel_bits.py"), *map(json.dumps, commands)]
    seed = {"PYTHONHASHSEED": "0"}
    theirs = json.loads(image.run("python", *script, **seed).stdout)
    ours = json.loads(subprocess.check_output([sys.executable, *script], env=os.environ | seed))
    assert "lambdag.kernels.dra.search.search_nodes" in ours
    assert theirs == ours
    assert compiled_by(image) == []


def offline_commands(examples):
    commands = [
        "simulate {0}/basics",
        "simulate {0}/gangs --config {0}/gangs/topology.yaml",
        "simulate {0}/devices/mig.yaml",
        "simulate {0}/rebalance.yaml --drain gpu-1",
        "explain default/report {0}/explain.yaml",
        "audit {0}/rebalance.yaml",
        "rebalance {0}/rebalance.yaml",
        "capacity {0}/capacity/cluster.yaml --node-types {0}/capacity/node-types.csv",
    ]
    return [[word.format(examples) for word in each.split()] for each in commands]


def unlike_pods():
    """Enough nodes, and shapes of pods with devices, to fill the widest vectors."""
    rng, items = random.Random(0), [device_class()]
    for number in range(70):
        name, size = (
            f"n{number}",
            {"cpu": rng.randint(8, 64), "memory": f"{rng.randint(32, 256)}Gi"},
        )
        cards = [gpus.shared(f"gpu-{index}", 80) for index in range(rng.randint(1, 4))]
        items += [node(name, size), resource_slice(name, cards)]
    for number in range(400):
        name = f"p{number}"
        requests = {"cpu": f"{rng.randint(100, 4000)}m", "memory": f"{rng.randint(100, 9000)}Mi"}
        items.append(pod(name, requests))
        if number % 2:
            items[-1]["spec"]["resourceClaims"] = claiming(name)
            items.append(claim(name, want(share={"memory": f"{rng.randint(1, 60)}Gi"})))
    return {"apiVersion": "v1", "kind": "List", "items": items}
