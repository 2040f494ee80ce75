"""kubectl and lambdag, each with the same kubeconfig and environment."""

import base64
import json
import os
import subprocess

import uvloop

from lambdag.kube.client import sessions
from lambdag.kube.client.api import open_api
from lambdag.kube.client.credentials import find_target
from lambdag.model.errors import LambdagError
from lambdag.sandbox.programs import find_program
from tests.login.certificates import CA

PROBE = "/probe"
V1 = "client.authentication.k8s.io/v1"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def document(cluster=None, user=None, name="a"):
    parts = {"cluster": cluster, "user": user, "context": {"cluster": name, "user": name}}
    entries = {f"{k}s": [{"name": name, k: v}] for k, v in parts.items() if v is not None}
    return {"apiVersion": "v1", "kind": "Config", "current-context": name, **entries}


def credential(version=V1, **status):
    return json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})


def shown(pair):
    """The part of a plugin's answer that is a certificate."""
    return {"clientCertificateData": pair.pem, "clientKeyData": pair.key_pem}


async def ask_every_way(target):
    """A read, a write, a watch, and a request as kopf makes them."""
    async with open_api(target) as api:
        await api.request("GET", PROBE)
        await api.request("POST", PROBE, {})
        async with api.stream(PROBE, {}, 60):
            pass
    async with sessions.open_session(target, [sessions.authenticating(target)]) as session:
        (await session.get(target.server + PROBE, raise_for_status=True)).release()


class Clients:
    """Runs them in a home folder of their own, where `server` is the cluster."""

    def __init__(self, home, server):
        self.home, self.server = home, server
        self.program = find_program("kubectl")

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def cluster(self, fields=None):
        defaults = {"server": self.server.url, "certificate-authority-data": encoded(CA.pem)}
        return defaults | (fields or {})

    def configure(self, cluster=None, user=None):
        user = {"token": "t"} if user is None else user
        return self.write(".kube/config", document(self.cluster(cluster), user))

    def plugin(self, script, name="plugin", **fields):
        """A user who logs in with this shell script."""
        (path := self.write(name, f"#!/bin/sh\n{script}\n")).chmod(0o755)
        plugin = {"apiVersion": V1, "command": str(path), "interactiveMode": "IfAvailable"}
        return {"exec": plugin | fields}

    def kubectl(self, *arguments):
        command = [self.program, *(arguments or ("get", "--raw", PROBE))]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def lambdag(self, context=None):
        uvloop.run(ask_every_way(find_target(None, context)))

    def callers(self, path=PROBE):
        """Who asked for that path since the last call. Some builds of kubectl ask for more."""
        return [caller for asked, caller in self.server.take_seen() if asked.endswith(path)]

    def both_log_in(self, context=None):
        """Returns what the server saw, which must be the same for both."""
        result = self.kubectl("get", "--raw", PROBE, *([f"--context={context}"] if context else []))
        assert result.returncode == 0, result.stderr
        (theirs,) = self.callers()
        self.lambdag(context)
        assert self.callers() == [theirs] * 4
        return theirs

    def both_fail(self):
        """Returns kubectl's stderr and lambdag's error."""
        result = self.kubectl()
        assert result.returncode == 1
        try:
            self.lambdag()
        except LambdagError as error:
            return result.stderr, error
        raise AssertionError(f"only kubectl failed: {result.stderr}")


def kubeconfig_list(*paths):
    return os.pathsep.join(map(str, paths))
