import io
import math
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest

from lambdag.cli import app, progress
from lambdag.model.api import wire
from lambdag.sandbox import waiting

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
POOL = "lambdag.io/scheduler"
POOL_TAINT = {"key": POOL, "value": "lambda-g", "effect": "NoSchedule"}
GPU = "nvidia.com/gpu"


# After ten seconds a command reports its progress, which a slow machine would add to stderr.
_WITHOUT_PROGRESS = """
from lambdag.cli import app, progress
progress._STARTED_AT = float("inf")
app.main()
"""


def lambdag(*arguments, stdin=None, env=None):
    """Runs a command in this process, unless it has an environment or needs a cluster.

    Those commands set up logging, signals and libraries for their whole process.
    """
    arguments = list(map(str, arguments))
    if env or arguments[0] in ("run", "demo") or any("--kubeconfig" in each for each in arguments):
        command = [sys.executable, "-c", _WITHOUT_PROGRESS, *arguments]
        return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True)
    given, out, err = (
        io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", "backslashreplace", write_through=True)
        for text in (stdin or "", "", "")
    )
    with (
        mock.patch.multiple(sys, stdin=given, stdout=out, stderr=err),
        mock.patch.object(progress, "_STARTED_AT", math.inf),
        pytest.raises(SystemExit) as ending,
    ):
        app.invoke(arguments)
    texts = (each.buffer.getvalue().decode() for each in (out, err))
    return subprocess.CompletedProcess(arguments, ending.value.code or 0, *texts)


def error_line(result, code):
    """A failure must be one line on stderr, and nothing else."""
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line


def polls(idle_seconds):
    """Yields until the programs that we started have been idle for this long in all."""
    return waiting.polls([each.pid for each in psutil.Process().children()], idle_seconds)


def eventually(check, idle_seconds=60):
    if result := check():  # Most hold at once, and finding our programs costs more than they do.
        return result
    time.sleep(0.02)
    for _ in polls(idle_seconds):
        if result := check():
            return result
    raise AssertionError("the condition never held")


def node_affinity(*terms):
    return {"nodeAffinity": {wire.REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def term(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def anti_affinity(labels, topology_key="kubernetes.io/hostname", **fields):
    required = {"labelSelector": {"matchLabels": labels}, "topologyKey": topology_key, **fields}
    return {"podAntiAffinity": {wire.REQUIRED: [required]}}
