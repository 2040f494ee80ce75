"""Runs a kubeconfig's credential plugin, as kubectl does.

kubernetes-asyncio's runner keeps the plugin's prompts from the user, and tells it of no cluster.
"""

import base64
import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any

import msgspec
import yaml

from lambdag.kube.client import kubeconfig
from lambdag.model.errors import BadInput, LambdagError
from lambdag.model.values.text import one_line

_EXTENSION = "client.authentication.k8s.io/exec"
# Enough for a login in a browser. A plugin that hangs must not hold up the operator for ever.
_UNATTENDED_SECONDS = 900

# Whoever draws on the terminal sets this, to keep off it while a plugin may prompt.
lend_terminal = ContextVar[Callable[[], contextlib.AbstractContextManager[None]]](
    "lend_terminal", default=contextlib.nullcontext
)


class Status(msgspec.Struct, rename="camel"):
    """What a plugin gives: a token, a certificate with its key, or both."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str = ""
    status: Status | None = None


class _Failed(LambdagError):
    def __init__(self, plugin: kubeconfig.Plugin, cause: str) -> None:
        super().__init__(f"the kubeconfig's login plugin failed: {plugin.command} {cause}")


def run(plugin: kubeconfig.Plugin, cluster: kubeconfig.Cluster) -> Status:
    """Blocks until the plugin ends. It shares our stderr, and our stdin if that is a terminal."""
    is_interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not is_interactive:
        raise _Failed(plugin, "has interactiveMode: Always, and standard input is not a terminal")
    spec: dict[str, Any] = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    environment = os.environ | {each.name: each.value for each in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = json.dumps(request, separators=(",", ":"))
    try:
        with lend_terminal.get()():
            ended = subprocess.run(
                [plugin.command, *plugin.args],
                executable=shutil.which(plugin.command),  # On our PATH, not the one in its `env`.
                env=environment,
                stdin=None if is_interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                timeout=None if is_interactive else _UNATTENDED_SECONDS,
            )
    except subprocess.TimeoutExpired:
        raise _Failed(plugin, f"did not end within {_UNATTENDED_SECONDS} s") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or one_line(error)
        hint = " ".join(plugin.install_hint.split()) if isinstance(error, FileNotFoundError) else ""
        problem = f"cannot run the login plugin {plugin.command}: {cause}"
        raise BadInput(f"{problem}. {hint}" if hint else problem) from None
    if ended.returncode:
        raise _Failed(plugin, f"exited with code {ended.returncode}")
    return _status(plugin, ended.stdout)


def _cluster_info(cluster: kubeconfig.Cluster) -> dict[str, Any]:
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(cluster.authority()).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == _EXTENSION), None)
    return {name: value for name, value in fields.items() if value} | {"config": config}


def _status(plugin: kubeconfig.Plugin, output: bytes) -> Status:
    try:
        reply = msgspec.convert(kubeconfig.parse(output), _ExecCredential)
    except (ValueError, yaml.YAMLError, msgspec.ValidationError) as error:
        raise _Failed(plugin, f"printed no ExecCredential: {one_line(error)}") from None
    if reply.api_version not in ("", plugin.api_version):
        raise _Failed(plugin, f"answered in {reply.api_version}, not in {plugin.api_version}")
    status = reply.status or Status()
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise _Failed(plugin, "gave only one of a certificate and its key")
    if not (status.token or status.client_certificate_data):
        raise _Failed(plugin, "gave neither a token nor a certificate")
    return status
