"""Chooses the proxy for a server, by the rules of Go and so of kubectl.

Python's differ: they know no CIDR, prefer the lowercase variables, and let `.a.com` match `a.com`.
"""

import ipaddress
import os
import re

from yarl import URL

from lambdag.model.errors import BadInput

SOCKS_SCHEMES = ("socks5", "socks5h")  # With either, the proxy resolves the server's name.
_SCHEMES = ("http", "https", *SOCKS_SCHEMES)
_HOST_AND_PORT = re.compile(r"\[(.*)\]:(.*)|([^:]*):([^:]*)")

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def choose(server: URL, proxy_url: str) -> URL | None:
    """The kubeconfig's `proxy-url`, which has no exceptions, else the environment's proxy."""
    if proxy_url:
        return _parse("proxy-url", proxy_url)
    name = f"{server.scheme.upper()}_PROXY"
    if not (proxy := _variable(name)) or _is_direct(server.raw_host or "", server.port):
        return None
    return _parse(name, proxy if "://" in proxy else f"http://{proxy}")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _parse(source: str, text: str) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in _SCHEMES or not url.host:  # The text is not shown: it may hold a password.
        raise BadInput(f"{source}: expected a URL that starts with http://, https:// or socks5://")
    if url.scheme in SOCKS_SCHEMES and not f"{url.user}{url.password}".isascii():
        raise BadInput(f"{source}: the user and password of a SOCKS proxy must be ASCII")
    return url


def _is_direct(host: str, port: int | None) -> bool:
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    entries = (each.strip() for each in _variable("NO_PROXY").lower().split(","))
    return any(_matches(each, address or host, str(port)) for each in entries)


def _matches(entry: str, host: _Address | str, port: str) -> bool:
    if entry == "*":
        return True
    if "/" in entry:
        try:
            return not isinstance(host, str) and host in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    if split := _HOST_AND_PORT.fullmatch(entry):
        entry, only_port = (each for each in split.groups() if each is not None)
        if only_port not in ("", port):
            return False
    if not isinstance(host, str):
        return host == _address(entry)
    if entry.startswith((".", "*.")):  # Only what is below that domain.
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and f".{host}".endswith(f".{entry}")


def _address(text: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
