"""Builds the image with no container engine: a folder stands for its root."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from lambdag.sandbox.processes import LOOPBACK, Program, free_ports
from tests.cluster.replica import Replica
from tests.helpers import ROOT

# As OpenShift runs it. No file belongs to this user, and it has no name.
_ANY_USER = {"user": 1_000_680_000, "group": 0, "extra_groups": []}
_IDENTITY = _ANY_USER if os.getuid() == 0 else {}  # Permissions do not bind root.


class Image(NamedTuple):
    """A read-only folder, and the instructions that describe its containers."""

    root: Path
    settings: dict[str, str]
    environment: dict[str, str]

    @property
    def entrypoint(self):
        return json.loads(self.settings["ENTRYPOINT"])

    @property
    def scratch(self):
        return self.root / "tmp"

    def renew(self, *, is_tmp_writable=True):
        """Begins a new container, which has an empty /tmp."""
        self.scratch.chmod(0o777)
        subprocess.run(["find", self.scratch, "-mindepth", "1", "-delete"], check=True)
        self.scratch.chmod(0o777 if is_tmp_writable else 0o555)

    def mount(self, source):
        """Copies a file or a folder to where a container can read it."""
        target = self.root / "mnt" / source.name
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)
        subprocess.run(["chmod", "-R", "a+rX", target], check=True)
        return target

    def kubeconfig(self, sandbox, token):
        trust = {"certificate-authority": str(self.mount(sandbox.certificate))}
        return self.mount(sandbox.write_kubeconfig(token, **trust))

    def run(self, *command, **variables):
        done = subprocess.run(command, capture_output=True, text=True, **self._as_user(variables))
        assert done.returncode == 0, done.stderr
        return done

    def start(self, *flags, **variables):
        """Starts the default command, with its probes on loopback. The caller must end it."""
        address, log = f"{LOOPBACK}:{free_ports(1)[0]}", self.root / "mnt/log"
        command = [*self.entrypoint, *json.loads(self.settings["CMD"]), f"--listen={address}"]
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*command, *flags], stderr=output, **self._as_user(variables)
            )
        return Replica(Program("lambdag", process, log), f"http://{address}")

    def _as_user(self, variables):
        return {"env": self.environment | variables, "cwd": self.root, **_IDENTITY}


def build(root):
    """Plays the instructions under `root`, which must be empty."""
    base = _base_image(root / "usr/local")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "NUMBA_"))}
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    text = re.sub(r"/(tmp|opt|usr/local)/", lambda found: f"{root}{found[0]}", text)
    folder, settings = root, {}
    for line in filter(None, text.splitlines()):
        instruction, _, rest = line.partition(" ")
        if instruction == "WORKDIR":
            (folder := root / rest.lstrip("/")).mkdir()
        elif instruction == "COPY" and not rest.startswith("--from"):
            *sources, target = rest.split()
            for source in sources:
                _copy(source, folder / target)
        elif instruction == "RUN":
            # To stderr, since a benchmark's stdout is its report.
            subprocess.run(rest, shell=True, cwd=folder, env=inherited | base, stdout=2, check=True)
        else:
            settings[instruction] = rest
    shutil.rmtree(folder)  # The last stage has no source.

    for name in ("home", "tmp"):
        (root / name).mkdir()
    # As a builder of reproducible images leaves them.
    subprocess.run(["find", root, "-exec", "touch", "-ht", "198001010000", "{}", "+"], check=True)
    (root / "mnt").mkdir()
    subprocess.run(["chmod", "-R", "a+rX,a-w", root], check=True)
    (root / "mnt").chmod(0o755)
    environment = base | dict(each.split("=") for each in shlex.split(settings["ENV"]))
    environment |= {"HOME": str(root / "home"), "TMPDIR": str(root / "tmp")}
    return Image(root, settings, environment)


def _base_image(prefix):
    """A copy of our Python that has no bytecode, like python:slim. Returns what finds it."""
    library, shared = Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_config_var("LIBDIR"))
    skipped = shutil.ignore_patterns("site-packages", "test", "__pycache__", "*.a")
    shutil.copytree(library, prefix / "lib" / library.name, ignore=skipped)
    for each in shared.glob("libpython3*.so*"):  # Ours may be in a private home.
        shutil.copy(each, prefix / "lib", follow_symlinks=False)
    (prefix / "bin").mkdir()
    shutil.copy(sys.executable, prefix / "bin/python3")
    return {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{prefix}/lib:{shared}",
    }


def _copy(source, target):
    assert f"!{source}" in (ROOT / ".dockerignore").read_text().split()
    if (ROOT / source).is_dir():
        shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(ROOT / source, target)
