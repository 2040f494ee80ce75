"""What our modules, and the command, do to the libraries in their process."""

import subprocess
import sys

from tests.helpers import ROOT

IMPORTS_EVERYTHING = """
import importlib, pkgutil, lambdag
names = [each.name for each in pkgutil.walk_packages(lambdag.__path__, "lambdag.")]
assert "lambdag.kube.client.credentials" in names
for name in names:
    importlib.import_module(name)
"""


def python(script):
    return subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).strip()


def test_kubernetes_asyncio_works_after_importing_every_module_of_ours():
    use = """
import asyncio, kubernetes_asyncio
from kubernetes_asyncio import client
async def use():
    async with client.ApiClient() as api:
        assert client.CoreV1Api(api).list_node and kubernetes_asyncio.watch.Watch
        print(api.sanitize_for_serialization(client.V1Pod(spec=client.V1PodSpec(containers=[]))))
asyncio.run(use())
"""
    assert python(IMPORTS_EVERYTHING + use) == "{'spec': {'containers': []}}"


def test_the_operator_loads_neither_the_generated_client_nor_the_sandbox():
    script = """
import contextlib, sys
from lambdag.cli.app import main
sys.argv[1:] = "run", "--listen=nowhere"
with contextlib.suppress(SystemExit):
    main()
assert "numba" not in sys.modules  # A bad flag is refused before the slow imports.
import lambdag.operator.main
unwanted = "kubernetes_asyncio.client.models", "lambdag.sandbox", "rattler"
print([name for name in ("kopf", "kubernetes_asyncio.config", *unwanted) if name in sys.modules])
"""
    assert python(script) == "['kopf', 'kubernetes_asyncio.config']"
