"""Reads and merges kubeconfig files, by kubectl's rules.

kubernetes-asyncio's loader has other rules: it trips over empty files and fields, takes the last
file's context, and drops impersonation and most of a plugin's settings.
"""

import base64
import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
import yaml

from lambdag.model.api import wire
from lambdag.model.errors import BadInput, LambdagError, errors_at
from lambdag.model.values.text import one_line

T = TypeVar("T")
_SECRET = re.compile("/(-----BEGIN|LS0tLS1CRUdJT|eyJ)")  # PEM, PEM in base64, or a JWT.


class Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class Cluster(msgspec.Struct, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []

    def authority(self) -> bytes:
        given = self.certificate_authority_data, self.certificate_authority
        return data_or_file("certificate-authority", *given)


class Variable(msgspec.Struct):
    name: str
    value: str = ""


class Plugin(msgspec.Struct, rename="camel"):
    """A command that prints credentials."""

    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(msgspec.Struct):
    name: str = ""
    config: dict[str, str] = {}


class User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: Plugin | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class Origin(NamedTuple):
    """The file that defines an entry, and the entry's name."""

    path: Path
    name: str


class Context(NamedTuple):
    """A context with its cluster and user. Their paths are absolute."""

    name: str
    cluster: Cluster
    user: User
    namespace: str = ""
    user_origin: Origin | None = None


class _References(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _File(msgspec.Struct, rename="kebab"):
    """Its entries stay untyped, so a fault in one that we do not use stops nothing."""

    current_context: str = ""
    clusters: list[dict[str, Any]] = []
    users: list[dict[str, Any]] = []
    contexts: list[dict[str, Any]] = []


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Leaves dates as text, as kubectl does."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)


def parse(text: bytes) -> Any:
    """The first document of some YAML or JSON, or None. libyaml reads what Go's port of it does."""
    try:
        return next(yaml.load_all(text, _Loader), None)
    except yaml.constructor.ConstructorError as error:
        error.problem = "a value must be in quotes"  # It would show a password that starts with !.
        raise


def read(paths: Sequence[Path], name: str | None) -> Context | None:
    """That context, else the current one, if any. The first file to set a name or a value wins."""
    files = {path: _read_file(path) for path in paths}
    name = name or next(filter(None, (each.current_context for each in files.values())), None)
    if name is None:
        return None
    references, origin = _find(files, "context", name, _References)
    if origin is None:
        raise BadInput(f"{listed(paths)}: the kubeconfig has no context {name!r}")
    cluster, origin = _find(files, "cluster", references.cluster, Cluster)
    if origin is None:
        raise BadInput(f"{listed(paths)}: the kubeconfig has no cluster {references.cluster!r}")
    if not cluster.server:
        raise BadInput(f"{origin.path}: the cluster {origin.name!r} has no server")
    cluster.certificate_authority = _beside(origin, cluster.certificate_authority)
    user, origin = _find(files, "user", references.user, User)
    if origin is not None:
        user.token_file = _beside(origin, user.token_file)
        user.client_certificate = _beside(origin, user.client_certificate)
        user.client_key = _beside(origin, user.client_key)
        if user.exec and os.sep in user.exec.command:  # A bare name is looked up on PATH.
            user.exec.command = _beside(origin, user.exec.command)
    return Context(name, cluster, user, references.namespace, origin)


def listed(paths: Sequence[Path]) -> str:
    return os.pathsep.join(map(str, paths))


def data_or_file(field: str, data: str, path: str) -> bytes:
    """The content of a field that can be given in base64, or as a file. Empty means not given."""
    try:
        return base64.b64decode(data) if data else Path(path).read_bytes() if path else b""
    except OSError as error:
        if _SECRET.search(path):
            raise BadInput(f"{field}: expected the name of a file, not its content") from None
        raise BadInput(f"{field}: cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise BadInput(f"{field}-data is not base64") from None


def update_auth_provider(user: Origin, values: Mapping[str, str]) -> None:
    """Stores values in the config of a user's `auth-provider`."""
    path = user.path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        document = parse(path.read_bytes())
        entries = [each for each in document["users"] if each.get("name", "") == user.name]
        entries[0]["user"]["auth-provider"]["config"].update(values)
        draft.touch(path.stat().st_mode & 0o777)
        draft.write_text(yaml.safe_dump(document, sort_keys=False))
        draft.replace(path)
    except (OSError, LookupError, TypeError, yaml.YAMLError) as error:  # It may have been edited.
        with contextlib.suppress(OSError):
            draft.unlink()
        raise LambdagError(f"{user.path}: cannot store the new tokens: {one_line(error)}") from None


def _read_file(path: Path) -> _File:
    with errors_at(f"{path}: cannot read the kubeconfig"):
        try:
            document = parse(path.read_bytes()) or {}
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise BadInput(one_line(error)) from None
        if not isinstance(document, dict):
            raise BadInput("expected a map with clusters, users and contexts")
        return wire.decode(_without_nulls(document), _File)


def _without_nulls(value: Any) -> Any:
    """A null is a field that is not set. An extension belongs to others, and stays as it is."""
    if isinstance(value, list):
        return [_without_nulls(each) for each in value if each is not None]
    if not isinstance(value, dict):
        return value
    given = ((key, each) for key, each in value.items() if each is not None)
    return {key: each if key == "extension" else _without_nulls(each) for key, each in given}


def _find(
    files: Mapping[Path, _File], kind: str, name: str, shape: type[T]
) -> tuple[T, Origin | None]:
    for path, file in files.items():
        for entry in getattr(file, f"{kind}s"):
            if entry.get("name", "") == name:
                with errors_at(f"{path}: {kind} {name!r}"):
                    if not isinstance(fields := entry.get(kind, {}), dict):
                        raise BadInput("expected a map")
                    return wire.decode(fields, shape), Origin(path, name)
    return shape(), None


def _beside(origin: Origin, path: str) -> str:
    # Like kubectl, it follows no link: neither the kubeconfig's, nor one before a "..".
    return path and os.path.abspath(origin.path.parent / path)  # noqa: PTH100
