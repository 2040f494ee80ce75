import subprocess
import sys
import time
from pathlib import Path

from lambdag.model.api import wire

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
POOL = "lambdag.io/scheduler"
POOL_TAINT = {"key": POOL, "value": "lambda-g", "effect": "NoSchedule"}
GPU = "nvidia.com/gpu"


def lambdag(*arguments, stdin=None, env=None):
    command = [sys.executable, "-m", "lambdag", *map(str, arguments)]
    return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=90)


def error_line(result, code):
    """A failure must be one line on stderr, and nothing else."""
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return result


def node_affinity(*terms):
    return {"nodeAffinity": {wire.REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def term(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def anti_affinity(labels, topology_key="kubernetes.io/hostname", **fields):
    required = {"labelSelector": {"matchLabels": labels}, "topologyKey": topology_key, **fields}
    return {"podAntiAffinity": {wire.REQUIRED: [required]}}
