"""Output on a real pseudo-terminal, completion, and the kubectl plugin."""

import contextlib
import os
import pty
import re
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from lambdag.cli import progress
from lambdag.sandbox.manifests import node, pod
from lambdag.sandbox.programs import find_program
from tests.audited import SIZE, filled, worked_example
from tests.helpers import lambdag

SCRIPTS = Path(sys.executable).parent
ON_PATH = os.environ | {"PATH": f"{SCRIPTS}:{os.environ['PATH']}"}
NASTY = "[red]x\x1b[2J\x1b]0;title\x07\x9b\u202e"


def on_a_terminal(*arguments, columns=100, **settings):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, columns))
    inherited = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "NO_COLOR")}
    command = [sys.executable, "-m", "lambdag", *map(str, arguments)]
    streams = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        command, env=inherited | {"TERM": "xterm", **settings}, **streams
    ) as child:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # That is how a terminal ends.
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert child.returncode == 0
    return shown.decode()


def test_colour_only_where_it_is_wanted(write):
    command = "audit", write(worked_example()), "--no-replay"
    assert "\x1b[" in on_a_terminal(*command)
    assert "\x1b" not in on_a_terminal(*command, NO_COLOR="1") + lambdag(*command).stdout


def test_a_narrow_window_loses_the_bars_and_no_figure(write):
    text = on_a_terminal("audit", write(worked_example()), columns=60, NO_COLOR="1")
    assert max(map(len, text.splitlines())) <= 60
    assert re.search(r"starved +critical +100% +10% +\$\d+", text)


def test_a_terminal_gets_the_worst_nodes_and_a_pipe_gets_all(write):
    command = (
        "audit",
        write([each for n in range(25) for each in filled(f"n{n}", 9, n)]),
        "--no-replay",
    )
    assert "and 5 more" in on_a_terminal(*command)
    assert len(re.findall(r"^n\d+ +critical", lambdag(*command).stdout, re.MULTILINE)) == 25


@pytest.mark.parametrize("command", [["audit"], ["explain", "p"], ["explain", "p", "-ojson"]])
def test_names_stay_text(write, command):
    taint = {"key": NASTY, "effect": "NoSchedule"}
    size = SIZE | {NASTY: 1}
    cluster = [node(NASTY, size, taints=[taint]), pod("on", {"cpu": 9, NASTY: 1}, nodeName=NASTY)]
    text = on_a_terminal(*command, write([*cluster, pod("p", {})]), columns=400, NO_COLOR="1")
    assert "[red]x\\" in text
    assert all(char.isprintable() or char in "\r\n" for char in text)


def test_long_work_reports_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_STARTED_AT", 0)
    clock = iter([1, 11, 12, 22])
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    with progress.shown() as report:
        for done in (1, 2000, 3000, 4000):
            report("Replaying", done, 5000)
    monkeypatch.undo()
    assert capsys.readouterr() == ("", "Replaying: 2,000 of 5,000\nReplaying: 4,000 of 5,000\n")


def test_bash_completes_commands_and_flags():
    script = """
        source <(lambdag completion bash)
        COMP_WORDS=(lambdag au); COMP_CWORD=1; _lambdag_completion lambdag; echo $COMPREPLY
        COMP_WORDS=(lambdag audit --ht); COMP_CWORD=2; _lambdag_completion lambdag; echo $COMPREPLY
    """
    assert subprocess.check_output(["bash", "-c", script], env=ON_PATH) == b"audit\n--html\n"


def test_kubectl_runs_the_plugin(write):
    command = [find_program("kubectl"), "lambdag", "explain"]
    result = subprocess.run(command, env=ON_PATH, capture_output=True, text=True)
    assert (result.returncode, "Usage: kubectl lambdag explain" in result.stderr) == (2, True)
    command += ["on-even", write(worked_example())]
    assert "is on even" in subprocess.check_output(command, env=ON_PATH, text=True)
