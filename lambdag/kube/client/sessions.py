"""aiohttp sessions that reach the API server, directly or through its proxy."""

from collections.abc import Sequence
from http import HTTPStatus

import aiohttp
import aiohttp_socks

from lambdag import __version__
from lambdag.kube.client import proxies
from lambdag.kube.client.credentials import KubeConfig
from lambdag.model.errors import LambdagError
from lambdag.model.values.text import one_line

USER_AGENT = "User-Agent", f"lambdag/{__version__}"
_SOCKS_PORT = 1080


def open_session(
    target: KubeConfig, middlewares: Sequence[aiohttp.ClientMiddlewareType] = ()
) -> aiohttp.ClientSession:
    """Each request brings its credentials: aiohttp would show the session's to the proxy."""
    proxy, headers = target.proxy, [USER_AGENT]
    if not target.wants_compression:
        headers.append(("Accept-Encoding", "identity"))
    # The pool is unbounded: watches hold connections for ever, and each writer has its own cap.
    if proxy and proxy.scheme in proxies.SOCKS_SCHEMES:
        place = proxy.host or "", proxy.port or _SOCKS_PORT
        connector: aiohttp.TCPConnector = aiohttp_socks.ProxyConnector(
            *place, username=proxy.user, password=proxy.password, rdns=True, limit=0
        )
        proxy = None
    else:
        connector = aiohttp.TCPConnector(limit=0)
        if proxy and proxy.user:  # aiohttp encodes them in Latin-1, and kubectl in UTF-8.
            user, password = (
                each.encode().decode("latin-1") for each in (proxy.user, proxy.password or "")
            )
            proxy = proxy.with_user(user).with_password(password)
    if target.proxy:
        middlewares = [*middlewares, _as_connection_errors]
    return aiohttp.ClientSession(
        connector=connector, headers=headers, proxy=proxy, middlewares=middlewares
    )


def authenticating(target: KubeConfig) -> aiohttp.ClientMiddlewareType:
    """A middleware that adds the current credentials, for requests that kopf makes."""

    async def authenticate(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        plain = request.headers.copy()
        try:
            for may_log_in in (True, False):
                credentials = await target.credentials()
                request.headers = plain.copy()
                request.headers.extend(credentials.headers)
                request._ssl = credentials.tls  # Connections are pooled by it. It has no setter.
                response = await send(request)
                if HTTPStatus.MULTIPLE_CHOICES <= response.status < HTTPStatus.BAD_REQUEST:
                    response.close()  # kopf would follow it, and the credentials would go along.
                    raise LambdagError(f"{target.server} replied {response.status}, a redirect")
                if response.status != HTTPStatus.UNAUTHORIZED:
                    return response
                response.close()
                if not (may_log_in and await target.renew(credentials)):
                    break
            raise LambdagError("the API server rejected our credentials (Unauthorized)")
        except LambdagError as error:
            # kopf backs off after this error. After a 401 it would try again without a pause.
            raise aiohttp.ClientConnectionError(str(error)) from None

    return authenticate


async def _as_connection_errors(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Gives the failures of a proxy the class that we and kopf retry."""
    try:
        return await send(request)
    except aiohttp.ClientHttpProxyError as error:  # Its own text can hold the password.
        cause = f"the proxy replied {error.status} {error.message}"
        raise aiohttp.ClientConnectionError(cause) from None
    except (
        aiohttp_socks.ProxyError,
        aiohttp_socks.ProxyConnectionError,
        aiohttp_socks.ProxyTimeoutError,
    ) as error:
        raise aiohttp.ClientConnectionError(one_line(error)) from None
