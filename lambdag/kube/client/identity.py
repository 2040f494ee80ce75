"""Turns a kubeconfig's user into headers and a certificate, with kubectl's precedence."""

import base64
import math
import time
from typing import NamedTuple
from urllib.parse import quote

from lambdag.kube.client import exec_plugin, kubeconfig, oidc, tls
from lambdag.model.errors import BadInput

Headers = tuple[tuple[str, str], ...]
_SECONDS_BETWEEN_READS = 60  # Files are rotated under us, such as a pod's token.
_SAFE_IN_A_HEADER_NAME = "!#$&'*+^`|"


class Identity(NamedTuple):
    """Who we are to the server, and how we know the server."""

    headers: Headers
    tls: tls.Settings
    expires_at: float  # By the wall clock, which goes on while a laptop sleeps.


def of(context: kubeconfig.Context, *, has_tls: bool) -> Identity:
    """Reads the user's files. It blocks while a plugin runs, or an issuer is asked."""
    cluster, user = context.cluster, context.user
    settings = _tls_settings(cluster, user) if has_tls else tls.Settings()
    authorization, expires_at = _stated_authorization(user), time.time() + _SECONDS_BETWEEN_READS
    if user.exec and not (authorization or settings.certificate):
        status = exec_plugin.run(user.exec, cluster)
        authorization = _bearer(status.token or "")
        certificate, key = status.client_certificate_data or "", status.client_key_data or ""
        settings = settings._replace(certificate=certificate.encode(), key=key.encode())
        expiry = status.expiration_timestamp
        # A plugin in Go writes the year 1 for no expiry.
        expires_at = expiry.timestamp() if expiry and expiry.year > 1 else math.inf
    elif user.auth_provider and context.user_origin and not authorization:
        token, expires_at = oidc.id_token(user.auth_provider, context.user_origin)
        authorization = _bearer(token)
    headers = [("Authorization", authorization), *_impersonation(user)]
    if not all(value.isprintable() for _, value in headers):
        raise BadInput("a credential holds a control character")
    return Identity(tuple(each for each in headers if each[1]), settings, expires_at)


def _tls_settings(cluster: kubeconfig.Cluster, user: kubeconfig.User) -> tls.Settings:
    given = user.client_certificate_data, user.client_certificate
    certificate, key = kubeconfig.data_or_file("client-certificate", *given), b""
    if certificate:
        key = kubeconfig.data_or_file("client-key", user.client_key_data, user.client_key)
    name, is_insecure = cluster.tls_server_name, cluster.insecure_skip_tls_verify
    return tls.Settings(cluster.authority(), certificate, key, name, is_insecure)


def _stated_authorization(user: kubeconfig.User) -> str:
    if token := _token(user):
        return _bearer(token)
    if user.username:
        return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    return ""


def _token(user: kubeconfig.User) -> str:
    """The file comes first, since that is what gets rotated."""
    try:
        stored = kubeconfig.data_or_file("tokenFile", "", user.token_file).strip()
        if user.token_file and not stored:
            raise BadInput(f"tokenFile: {user.token_file} is empty")
    except BadInput:
        if not user.token:
            raise
        return user.token
    return stored.decode(errors="replace") or user.token


def _bearer(token: str) -> str:
    return token and f"Bearer {token.strip()}"


def _impersonation(user: kubeconfig.User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        name = f"Impersonate-Extra-{quote(key, _SAFE_IN_A_HEADER_NAME)}"
        headers += [(name, value) for value in values]
    return headers
