"""A script that outlives the sandbox's owner just long enough to clean up after it.

The sandbox's programs join this process's group. Standard input closes when the owner
exits in any way, SIGKILL included; the group is then killed and the folder removed.
"""

import os
import shutil
import signal
import sys
import time


def main(folder: str) -> None:
    sys.stdin.buffer.read()
    group = os.getpgrp()
    if os.fork():
        os.wait()  # Staying alive keeps the group's id from being given to a stranger.
        return
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    time.sleep(0.2)  # A dying program can still finish creating a file.
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
