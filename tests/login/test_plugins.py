"""Credential plugins, as lambdag and the real kubectl run them."""

import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest

from lambdag.kube.client import exec_plugin
from lambdag.model.errors import BadInput, LambdagError
from tests.helpers import ROOT
from tests.login.certificates import ALICE, BOB, CA
from tests.login.clients import PROBE, V1, credential, encoded, shown
from tests.login.servers import Caller, Proxy, refusal

TOKEN = f"echo '{credential(token='t')}'"
PROMPT = "Enter the code: "
# It asks for a token at each run, as a plugin asks for a second factor.
ASKS = f"""printf '{PROMPT}' >&2; read -r code; echo '{credential(token="'$code'")}'"""
# A bar from the start, with a frame for every report.
WITH_A_BAR = """
from lambdag.cli import app, progress
progress._STARTED_AT, progress._SECONDS_BETWEEN_FRAMES = -1e9, 0
app.main()
"""


def printing(clients, output, **fields):
    return clients.plugin(f"cat {clients.write('output', output)}", **fields)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (credential(token="t", expirationTimestamp=None), Caller("Bearer t")),
        (credential(token="t", **shown(ALICE)), Caller("Bearer t", "alice")),
        (credential(token="", **shown(ALICE)), Caller(None, "alice")),
        (
            credential(
                token="t", clientKeyData=None, expirationTimestamp="2999-01-02T03:04:05.6+07:00"
            ),
            Caller("Bearer t"),
        ),
        (f"apiVersion: {V1}\nkind: ExecCredential\nstatus: {{token: t}}", Caller("Bearer t")),
    ],
    ids=["null-expiry", "certificate-and-token", "certificate", "expiry", "yaml"],
)
def test_each_form_of_answer(clients, output, expected):
    clients.configure(user=printing(clients, output))
    assert clients.both_log_in() == expected


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (credential(), "neither a token nor a certificate"),
        (credential(clientCertificateData=ALICE.pem), "only one of a certificate and its key"),
        (credential(f"{V1}beta1", token="t"), f"answered in {V1}beta1"),
        ("Logged in!", "printed no ExecCredential"),
    ],
    ids=["empty", "no-key", "version", "text"],
)
def test_a_wrong_answer_is_named(clients, output, cause):
    clients.configure(user=printing(clients, output))
    assert cause in str(clients.both_fail()[1])
    assert not clients.callers()


def test_a_command_with_a_slash_is_relative_to_the_kubeconfig(clients):
    clients.configure(user=clients.plugin(TOKEN, ".kube/bin/login", command="./bin/login"))
    assert clients.both_log_in() == Caller("Bearer t")


def test_a_bare_command_is_on_our_path_and_gets_its_arguments_and_variables(clients, monkeypatch):
    monkeypatch.setenv("PATH", f"{clients.home / 'bin'}:{os.environ['PATH']}")
    for name in ("OURS", "ITS"):
        monkeypatch.setenv(name, "outer")
    token = "'\"$1,$2,$OURS,$ITS,$PATH,$(pwd)\"'"
    script = f"""echo '{credential(token="TOKEN").replace("TOKEN", token)}'"""
    variables = [{"name": "ITS", "value": "inner"}, {"name": "PATH", "value": "/none"}]
    fields = {"command": "login", "args": ["a b", "$HOME"], "env": variables}
    clients.configure(user=clients.plugin(script, "bin/login", **fields))
    monkeypatch.chdir(clients.home)
    expected = f"Bearer a b,$HOME,outer,inner,/none,{clients.home}"
    assert clients.both_log_in() == Caller(expected)


def test_a_missing_plugin_shows_its_hint(clients):
    hint = "Install it with\n  brew install it"
    clients.configure(user=clients.plugin("", command="no-such-plugin", installHint=hint))
    theirs, ours = clients.both_fail()
    assert "brew install it" in theirs
    assert isinstance(ours, BadInput)
    assert str(ours).endswith("No such file or directory. Install it with brew install it")


@pytest.mark.parametrize("wants_cluster", [False, True])
def test_a_plugin_is_told_the_same(clients, wants_cluster):
    told = clients.home / "told"
    script = f"""printf '%s\\n' "$KUBERNETES_EXEC_INFO" >> {told}; {TOKEN}"""
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"a": [1], "b": None}}
    with Proxy("http", clients.server.port) as proxy:
        cluster = {
            "certificate-authority-data": None,
            "certificate-authority": str(clients.write("ca.pem", CA.pem)),
            "tls-server-name": "localhost",
            "proxy-url": proxy.url,
            "disable-compression": True,
            "extensions": [{"name": "other", "extension": {"c": 2}}, extension],
        }
        clients.configure(cluster, clients.plugin(script, provideClusterInfo=wants_cluster))
        clients.both_log_in()
    *_, theirs, ours = map(json.loads, told.read_text().split())
    assert ours == theirs
    assert len(ours["spec"].get("cluster", ())) == (6 if wants_cluster else 0)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"token": "stated"}, Caller("Bearer stated")),
        (
            {"client-certificate-data": encoded(BOB.pem), "client-key-data": encoded(BOB.key_pem)},
            Caller(None, "bob"),
        ),
    ],
)
def test_a_stated_credential_comes_before_the_plugin(clients, stated, expected):
    clients.configure(user=clients.plugin(TOKEN) | stated)
    assert clients.both_log_in() == expected


def test_what_a_plugin_says_reaches_stderr(clients, capfd):
    clients.configure(user=clients.plugin(f"echo 'Open this page' >&2; {TOKEN}"))
    assert "Open this page" in clients.kubectl().stderr
    clients.lambdag()
    assert capfd.readouterr().err == "Open this page\n"  # Once, for all the connections.


def test_a_plugin_that_needs_a_terminal_is_not_run_without_one(clients):
    clients.configure(user=clients.plugin(TOKEN, interactiveMode="Always"))
    theirs, ours = clients.both_fail()
    assert "standard input is not a terminal" in theirs
    assert "standard input is not a terminal" in str(ours)


def test_a_plugin_that_hangs_unattended_is_ended(clients, monkeypatch):
    monkeypatch.setattr(exec_plugin, "_UNATTENDED_SECONDS", 0.01)
    clients.configure(user=clients.plugin("exec sleep 600"))
    with pytest.raises(LambdagError, match="did not end within"):
        clients.lambdag()


def on_a_terminal(command, answer):
    """Types `answer(what is shown)` at each prompt. Returns all that was shown."""
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": subprocess.DEVNULL, "stderr": theirs}
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | {"TERM": "xterm"}, **streams
    ) as child:
        os.close(theirs)
        text, answered = "", 0
        with contextlib.suppress(OSError):  # That is how a terminal ends.
            while chunk := os.read(ours, 65536):
                text += chunk.decode(errors="replace")
                if text.count(PROMPT) > answered:
                    answered += 1
                    os.write(ours, f"{answer(answered)}\n".encode())
    os.close(ours)
    assert child.returncode == 0, text
    return text


def test_a_prompt_is_seen_and_answered_even_under_the_progress_bar(clients):
    clients.configure(user=clients.plugin(ASKS))
    on_a_terminal([clients.program, "get", "--raw", PROBE], lambda _: "code-1")
    assert clients.callers() == [Caller("Bearer code-1")]

    def expire_after_the_nodes(request):
        if request.path.endswith("/pods") and request.caller == Caller(
            "Bearer code-1", prefix="/api/v1"
        ):
            return refusal(401)
        items = [{"metadata": {"name": "n"}}] if request.path.endswith("/nodes") else []
        return 200, {"metadata": {"resourceVersion": "1"}, "items": items}, {}

    clients.server.answer = expire_after_the_nodes
    text = on_a_terminal([sys.executable, "-c", WITH_A_BAR, "snapshot"], "code-{}".format)
    assert clients.callers("/nodes")[0].authorization == "Bearer code-1"
    _, between, after = text.split(PROMPT)
    hide_cursor, show_cursor = "\x1b[?25l", "\x1b[?25h"
    assert "Reading nodes" in between
    assert between.rindex(show_cursor) > between.rindex(hide_cursor)  # The bar was taken down.
    assert after.startswith("code-2\r\n")


def test_a_plugin_that_is_never_interactive_does_not_get_the_terminal(clients):
    script = f"""test -t 0 && exit 1; echo "$KUBERNETES_EXEC_INFO" >&2; {TOKEN}"""
    clients.configure(user=clients.plugin(script, interactiveMode="Never"))
    assert '"interactive":false' in on_a_terminal([clients.program, "get", "--raw", PROBE], None)
    with contextlib.ExitStack() as undo:
        ours, theirs = pty.openpty()
        saved = os.dup(0)
        for each in (ours, theirs, saved):
            undo.callback(os.close, each)
        undo.callback(os.dup2, saved, 0)
        os.dup2(theirs, 0)
        clients.lambdag()
    assert clients.callers() == [Caller("Bearer t")] * 5
