"""Runs an offline command on a file, and measures the whole process."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from lambdag.model.api.wire import Json

# A child's peak starts at its parent's size, so a small process stands in between.
_REPORTER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(code)
"""


class Cost(NamedTuple):
    """The wall time and peak memory of one command."""

    seconds: float
    peak_mib: float


def write_list(path: Path, manifests: Iterable[Json]) -> None:
    with path.open("w") as file:
        file.write('{"kind": "List", "apiVersion": "v1", "items": [null')
        file.writelines(f",{json.dumps(each)}" for each in manifests)
        file.write("]}")


def run(*arguments: str | Path) -> tuple[Cost, bytes]:
    command = [sys.executable, "-c", _REPORTER, sys.executable, "-m", "lambdag", *arguments]
    begun_at = time.perf_counter()
    done = subprocess.run(command, capture_output=True, check=True)
    return Cost(time.perf_counter() - begun_at, int(done.stderr) / 1024), done.stdout
