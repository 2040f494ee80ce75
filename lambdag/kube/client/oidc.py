"""The `oidc` auth provider: an ID token in the kubeconfig, and a refresh token to renew it."""

import asyncio
import base64
import json
import time
from collections.abc import Mapping
from urllib.parse import quote_plus

import aiohttp
from kubernetes_asyncio.config import ConfigException
from kubernetes_asyncio.config.openid import OpenIDRequestor

from lambdag.kube.client import kubeconfig, tls
from lambdag.model.errors import BadInput, LambdagError
from lambdag.model.values.text import one_line

_EARLY_SECONDS = 10
_AUTHORITY = "idp-certificate-authority"


def id_token(provider: kubeconfig.AuthProvider, user: kubeconfig.Origin) -> tuple[str, float]:
    """A token, and when to renew it. Blocks while the issuer is asked."""
    if provider.name != "oidc":
        raise BadInput(
            f"kubectl has no auth-provider {provider.name!r}, and nor has lambdag; use an exec"
            " plugin, such as gke-gcloud-auth-plugin or kubelogin"
        )
    token = provider.config.get("id-token", "")
    if _renewal_time(token) <= time.time():
        tokens = _refresh(provider.config)
        # The issuer may have revoked the old refresh token, which kubectl needs too.
        kubeconfig.update_auth_provider(user, tokens)
        token = tokens["id-token"]
    return token, _renewal_time(token)


def _renewal_time(token: str) -> float:
    try:
        _, claims, _ = token.split(".")
        return float(json.loads(base64.urlsafe_b64decode(claims + "=="))["exp"]) - _EARLY_SECONDS
    except (ValueError, LookupError, TypeError):
        return 0


def _refresh(config: Mapping[str, str]) -> dict[str, str]:
    for name in ("refresh-token", "idp-issuer-url", "client-id"):
        if not config.get(name):
            raise BadInput(f"the oidc auth-provider has no valid id-token, and no {name}")
    issuer, old = config["idp-issuer-url"], config["refresh-token"]
    given = config.get(f"{_AUTHORITY}-data", ""), config.get(_AUTHORITY, "")
    # Without a context of ours, the library would not check the issuer's certificate.
    trust = tls.context(tls.Settings(kubeconfig.data_or_file(_AUTHORITY, *given)))
    client = quote_plus(config["client-id"]), quote_plus(config.get("client-secret", ""))
    try:
        reply = asyncio.run(OpenIDRequestor(*client, issuer, trust).refresh_token(old))
        return {"id-token": reply["id_token"], "refresh-token": reply.get("refresh_token") or old}
    except (ConfigException, aiohttp.ClientError, OSError, ValueError, KeyError) as error:
        cause = f"its reply has no {error}" if isinstance(error, KeyError) else one_line(error)
        raise LambdagError(f"cannot renew the id-token at {issuer}: {cause}") from None
