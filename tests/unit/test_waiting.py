"""The sandbox waits for as long as a program works, on a clock that races ahead."""

import contextlib
import itertools
import socket
import sys
import time
from types import SimpleNamespace

import pytest

from lambdag.model.errors import LambdagError
from lambdag.sandbox import waiting
from lambdag.sandbox.processes import LOOPBACK, Workspace, free_ports
from tests.helpers import eventually

# As the operator compiles its kernels: on a second thread, and without a word.
WORKS = """
import hashlib, threading
def work():
    print("started", flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
threading.Thread(target=work).start()
"""
SLEEPS = "import signal; print('started', flush=True); signal.pause()"


@pytest.fixture
def start():
    def start(script):
        program = workspace.start("it", [sys.executable, "-c", script])
        eventually(program.log.read_text)
        return program

    with contextlib.closing(Workspace()) as workspace:
        yield start


@contextlib.contextmanager
def ten_seconds_a_poll():
    clock = SimpleNamespace(monotonic=itertools.count(step=10).__next__, sleep=time.sleep)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(waiting, "time", clock)
        yield


@pytest.mark.parametrize("scripts", [[WORKS], [WORKS, SLEEPS]], ids=["it", "what it waits for"])
def test_a_program_that_works_is_given_all_the_time_it_needs(start, scripts):
    *_, program = map(start, scripts)
    answers = [False] * int(2 * waiting.IDLE_SECONDS / 10) + [True]
    with ten_seconds_a_poll():
        program.wait_until(lambda: answers.pop(0))
    assert not answers


def test_a_program_that_hangs_is_given_up(start):
    program = start(SLEEPS)
    with ten_seconds_a_poll(), pytest.raises(LambdagError, match="did not become ready: started"):
        program.wait_until(lambda: False)


def test_a_program_that_spins_is_given_up(start, monkeypatch):
    program = start(WORKS)
    monkeypatch.setattr(waiting, "_CPU_SECONDS", 0.2)
    with pytest.raises(LambdagError, match="did not become ready: started"):
        program.wait_until(lambda: False)


def test_a_program_that_dies_is_reported_with_its_last_words(start):
    program = start("raise SystemExit('disk is full')")
    with pytest.raises(LambdagError, match="it exited with code 1: disk is full"):
        program.wait_until(lambda: False)


def test_a_port_is_kept_for_the_program_that_is_still_starting():
    ports = free_ports(300)
    assert len(set(ports)) == len(ports)
    socket.create_server((LOOPBACK, ports[-1])).close()
