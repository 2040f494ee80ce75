"""Runs each shell block of the manual as written, page by page, against a sandbox."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from lambdag.cli import bundle
from lambdag.sandbox.control_plane import open_sandbox
from lambdag.sandbox.manifests import pod
from lambdag.sandbox.programs import find_program
from tests import objects
from tests.cluster import namespaces
from tests.helpers import EXAMPLES, ROOT
from tests.manual import PAGES, blocks

PLACEHOLDERS = {"REGISTRY": "registry.example.com"}
# `lambdag run` is stopped once it is ready. A webhook may be registered only at a loopback URL.
# With no container engine, docker keeps a list of images. `make test-image` runs the Dockerfile.
PRELUDE = """
set -eo pipefail
lambdag() {{
  if [ "$1" != run ]; then {python} -m lambdag "$@"; return; fi
  : > run.log
  {python} -m lambdag "$@" --listen=127.0.0.1:0 2> run.log &
  until grep -q '"event": "ready"' run.log; do kill -0 $! || return 1; sleep 0.1; done
  kill $! && wait $!
}}
helm() {{ if [ "$1" = install ]; then set -- "$@" --set webhook.enabled=false; fi; {helm} "$@"; }}
kubectl() {{ {kubectl} --cache-dir=.kube "$@"; }}
make() {{ command make --old-file={{.venv/installed,compiled,browser}} "$@"; }}
docker() {{
  case "$#:$1:$2" in
    4:build:-t) test -f "$4/Dockerfile" && echo "$3" >> built ;;
    2:push:*) grep -qxF "$2" built && echo "$2" >> pushed ;;
    *) return 1 ;;
  esac
}}
"""
# The programs that make's recipes find. Benchmarks and tests take many minutes, so they stop
# once they are imported and have accepted their arguments.
VIRTUAL_ENV = {
    "lambdag": '{python} -m lambdag "$@"',
    "python": '{python} -m tests.installed.rehearse "$@"',
    "pytest": 'cd {root} && {python} -m pytest "$@" --collect-only -qq',
    **{name: f'{{bin}}/{name} "$@" --help' for name in ("ruff", "mypy", "lint-imports")},
}


def scripts(path):
    if path.suffix == ".yaml":
        return re.findall(r"^#   (lambdag .*)", path.read_text(), re.M)
    return blocks(path, "sh")


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    bundle.unpack(folder)  # So no page needs a file that a user of the wheel lacks.
    shutil.rmtree(folder / "lambdag")  # Python would take this copy, and compile its kernels.
    shutil.copy(ROOT / "Makefile", folder)
    programs = {name: find_program(name) for name in ("helm", "kubectl")}
    programs |= {"python": sys.executable, "bin": Path(sys.executable).parent, "root": ROOT}
    programs = {name: shlex.quote(str(each)) for name, each in programs.items()}
    prelude = PRELUDE.format(**programs)
    (folder / ".venv/bin").mkdir(parents=True)
    (folder / ".venv/bin/activate").touch()
    for name, command in VIRTUAL_ENV.items():
        (folder / ".venv/bin" / name).write_text(f"#!/bin/sh\n{command.format(**programs)}\n")
        (folder / ".venv/bin" / name).chmod(0o755)
    template = pod("waiting", {"cpu": 1}, restartPolicy="Never")
    job = {"template": {"spec": template["spec"]}}

    with open_sandbox() as sandbox:
        sandbox.start_kubelet(runs_pods=False)
        nodes = yaml.safe_load((EXAMPLES / "basics/cluster.yaml").read_text())["items"]
        for node in nodes:  # The manual puts one in the pool itself.
            node["metadata"]["labels"], node["spec"] = {}, {}
        sandbox.client.create_all([*nodes, template, objects.namespace("my-team")])
        sandbox.client.create(
            objects.manifest("batch/v1", "Job", "unfinished", "default", spec=job)
        )

        def run(script):
            for placeholder, value in PLACEHOLDERS.items():
                script = script.replace(placeholder, value)
            env = os.environ | {"KUBECONFIG": str(sandbox.kubeconfig), "PYTHONPATH": str(ROOT)}
            done = subprocess.run(
                ["bash", "-c", prelude + script],
                cwd=folder,
                env=env,
                capture_output=True,
                text=True,
            )
            namespaces.clear_holds(sandbox.client)
            assert done.returncode == 0, f"{script}\n{done.stderr}"
            return done.stdout

        yield run


@pytest.mark.parametrize(
    "path",
    [each for each in (*PAGES, *sorted(EXAMPLES.rglob("*.yaml"))) if scripts(each)],
    ids=lambda path: str(path.relative_to(ROOT)),
)
def test_its_commands_run(shell, path):
    shell(": > built; : > pushed")
    for script in scripts(path):
        shell(script)
    if pushed := shell("cat pushed").split():
        images = "kubectl get deployments --all-namespaces -o 'jsonpath={..containers[*].image}'"
        assert set(pushed) <= set(shell(images).split())
    for release in json.loads(shell("helm list --all-namespaces --output json")):
        shell(f"helm uninstall {release['name']} --namespace {release['namespace']}")


@pytest.mark.parametrize(
    "script",
    [
        "lambdag audit --htlm x",
        "lambdag run --dry",
        "make dmo",
        "make bench-gangs ARGS=--wrong",
        "docker build -t name examples",
        "docker push never-built",
    ],
)
def test_a_wrong_command_would_be_noticed(shell, script):
    with pytest.raises(AssertionError, match=script):
        shell(script)
