import json
import os
import subprocess
import sys

SCRIPT = """
import structlog
from lambdag.operator import logs
logs.configure(as_json=None, level="info")
structlog.get_logger().debug("hidden")
structlog.get_logger().info("bound", pod="a\\x1b[2J")
"""
COMMAND = [sys.executable, "-c", SCRIPT]


def test_logs_are_json_off_a_terminal():
    entry = json.loads(subprocess.run(COMMAND, capture_output=True, check=True).stderr)
    assert (entry["event"], entry["level"], entry["pod"]) == ("bound", "info", "a\x1b[2J")


def test_logs_are_plain_text_on_a_terminal():
    screen, terminal = os.openpty()
    try:
        subprocess.run(COMMAND, stderr=terminal, env=os.environ | {"NO_COLOR": "1"}, check=True)
        (line,) = os.read(screen, 4096).decode().splitlines()
    finally:
        os.close(screen)
        os.close(terminal)
    assert line.split()[-2:] == ["bound", "pod=a\\x1b[2J"]
