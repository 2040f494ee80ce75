"""A temporary folder and the programs that run in it, all removed together."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lambdag.model.errors import LambdagError
from lambdag.sandbox import janitor, waiting

LOOPBACK = "127.0.0.1"
# These would reconfigure etcd, or point a program at the cluster that we happen to run in.
_HIDDEN_SETTINGS = ("ETCD_", "KUBERNETES_", "KUBECONFIG")


def free_ports(count: int) -> list[int]:
    """Ports that the kernel gives to nobody else for a minute, while their programs start."""
    ports = []
    for _ in range(count):
        with socket.create_server((LOOPBACK, 0)) as server:
            ports.append(server.getsockname()[1])
            with socket.create_connection((LOOPBACK, ports[-1])):
                server.accept()[0].close()  # The end that closes first stays in TIME_WAIT.
    return ports


@dataclass(frozen=True, repr=False, eq=False)
class Program:
    """A running process, and the file that has its output."""

    name: str
    process: subprocess.Popen[bytes]
    log: Path
    others: Sequence["Program"] = ()  # Those that it may be waiting for.

    def require_running(self) -> None:
        if (code := self.process.poll()) is not None:
            raise LambdagError(f"{self.name} exited with code {code}: {self._last_words()}")

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        """Fails only if the program exits, or if it hangs and no other is at work for it."""
        running = [each for each in (self, *self.others) if each.process.poll() is None]
        for _ in waiting.polls({each.process.pid for each in running}):
            if is_ready():
                return
            self.require_running()
        raise LambdagError(f"{self.name} did not become ready: {self._last_words()}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def _last_words(self) -> str:
        return " | ".join(self.log.read_text(errors="replace").splitlines()[-3:])


class Workspace:
    """Starts programs, and sees that neither they nor their folder outlive this process."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="lambdag-sandbox-"))
        self.programs: list[Program] = []
        # A group of its own also keeps Ctrl-C from reaching the programs before it reaches us.
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", janitor.__file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start(self, name: str, command: Sequence[str | Path]) -> Program:
        log = self.folder / f"{len(self.programs)}-{name}.log"
        environment = {k: v for k, v in os.environ.items() if not k.startswith(_HIDDEN_SETTINGS)}
        try:
            with log.open("wb") as output:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    process_group=self._janitor.pid,
                )
        except OSError as error:
            raise LambdagError(f"cannot start {command[0]}: {error.strerror}") from None
        self.programs.append(Program(name, process, log, tuple(self.programs)))
        return self.programs[-1]

    def close(self) -> None:
        # Nothing here is worth a graceful stop.
        for program in reversed(self.programs):
            program.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
        self._janitor.communicate()
