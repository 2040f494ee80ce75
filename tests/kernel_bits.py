"""Runs commands, and prints a digest of the arrays that each kernel leaves, by kernel.

Each argument is a command, as a JSON list. The image runs this file, so it imports no test.
"""

import collections
import contextlib
import hashlib
import io
import json
import sys

import numpy as np
from numba.core.registry import CPUDispatcher

from lambdag.cli import app
from lambdag.planner.warmup import warm_up


def add_bits(digest, value):
    if isinstance(value, tuple):
        for each in value:
            add_bits(digest, each)
    elif value is not None:
        digest.update(np.asarray(value).tobytes())


def main():
    warm_up()
    digests, call = collections.defaultdict(hashlib.sha256), CPUDispatcher.__call__

    def record(kernel, *arguments, **named):
        result = call(kernel, *arguments, **named)
        add_bits(digests[f"{kernel.__module__}.{kernel.__name__}"], (result, arguments))
        return result

    CPUDispatcher.__call__ = record
    # What a kernel leaves unwritten must not differ.
    np.empty, np.empty_like = np.zeros, np.zeros_like
    for command in sys.argv[1:]:
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")):
            app.app(json.loads(command), standalone_mode=False)
    print(json.dumps({name: digest.hexdigest() for name, digest in digests.items()}))


if __name__ == "__main__":
    main()
