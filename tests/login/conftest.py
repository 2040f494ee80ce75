import contextlib
import os
import socket

import pytest

from tests.login.clients import Clients
from tests.login.servers import LOOPBACK, ApiServer


@pytest.fixture
def clients(tmp_path, monkeypatch):
    with ApiServer() as server:
        made = Clients(tmp_path, server)  # It finds kubectl in the real home.
        for name in list(os.environ):
            if name.upper().endswith("_PROXY") or name.startswith("KUBE"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(tmp_path))
        yield made


@pytest.fixture
def closed_port():
    """A port that we hold, and do not listen on."""
    with contextlib.ExitStack() as held:
        (first := held.enter_context(socket.socket())).bind((LOOPBACK, 0))
        port = first.getsockname()[1]
        with contextlib.suppress(OSError):  # The machine may have no IPv6.
            held.enter_context(socket.socket(socket.AF_INET6)).bind(("::1", port))
        yield port
