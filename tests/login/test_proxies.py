"""Which way lambdag and the real kubectl take to the server.

Neither takes a proxy from the environment for loopback. 0.0.0.0 does not count as loopback, and
still leads to this machine. A name with a label of 64 letters is too long to be looked up.
"""

from urllib.parse import quote

import pytest

from lambdag.kube.client.api import ApiError
from lambdag.kube.client.credentials import find_target
from lambdag.model.errors import BadInput
from tests.login.servers import ApiServer, Caller, Proxy, Tunnel

LONG = "a" * 64
NAME = f"{LONG}.corp.test"


@pytest.fixture
def proxy(clients):
    with Proxy("http", clients.server.port) as opened:
        yield opened


def tunnels(clients, proxy):
    """What each asks of the proxy, which must be the same."""
    assert clients.kubectl().returncode == 0
    theirs, caller = set(proxy.take_seen()), clients.callers()
    clients.lambdag()
    assert set(proxy.take_seen()) == theirs
    assert clients.callers() == caller * 4 and caller[0].authorization == "Bearer t"
    return theirs


@pytest.mark.parametrize(
    ("scheme", "login"), [("http", "ann:p@ss/wörd"), ("https", "ann:p"), ("socks5", "ann:p@ss/")]
)
def test_a_proxy_url_with_a_password(clients, monkeypatch, closed_port, scheme, login):
    monkeypatch.setenv("NO_PROXY", "*")  # It does not apply to a `proxy-url`.
    with Proxy(scheme, clients.server.port, login) as proxy:
        cluster = {"server": f"https://localhost:{closed_port}"}  # Only the proxy knows the way.
        url = f"{scheme}://{quote(login, safe=':')}@{proxy.address}"
        clients.configure(cluster | {"proxy-url": url})
        assert tunnels(clients, proxy) == {Tunnel("localhost", login)}

        clients.configure(cluster | {"proxy-url": f"{scheme}://ann:wrong@{proxy.address}"})
        _, error = clients.both_fail()
        assert isinstance(error, ApiError)
        assert f"through {proxy.url}: " in str(error)
        assert "wrong" not in str(error)


def test_a_socks_password_that_the_library_cannot_send_is_named(clients, closed_port):
    clients.configure({"proxy-url": f"socks5://ann:w%C3%B6rd@127.0.0.1:{closed_port}"})
    with pytest.raises(BadInput, match="must be ASCII"):
        find_target(None, None)


def test_an_https_proxy_before_a_plain_server_is_checked_too(clients):
    with ApiServer(None) as plain, Proxy("https", plain.port) as proxy:
        clients.configure({"server": plain.url, "proxy-url": proxy.url})
        assert "certificate verify failed" in str(clients.both_fail()[1])


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_is_down_is_not_gone_round(clients, closed_port, scheme):
    clients.configure({"proxy-url": f"{scheme}://127.0.0.1:{closed_port}"})
    assert isinstance(clients.both_fail()[1], ApiError)
    assert not clients.callers()


@pytest.mark.parametrize(
    ("variables", "is_proxied"),
    [
        ({"HTTPS_PROXY": "{url}", "NO_PROXY": "10.0.0.0/8,0.0.0.1/32,0.0.0.0:1,.0.0"}, True),
        ({"HTTPS_PROXY": "{url}", "NO_PROXY": "corp.test, 0.0.0.9/8"}, False),
        ({"HTTPS_PROXY": "{url}", "no_proxy": "0.0.0.0:{port}"}, False),
        ({"HTTPS_PROXY": "{url}", "NO_PROXY": "corp.test", "no_proxy": "*"}, True),
        ({"HTTPS_PROXY": "{address}", "https_proxy": "ftp://{address}"}, True),
        ({"HTTPS_PROXY": "", "https_proxy": "{url}"}, True),
        ({"HTTP_PROXY": "{url}", "ALL_PROXY": "{url}"}, False),
    ],
)
def test_the_environments_proxy(clients, proxy, monkeypatch, variables, is_proxied):
    port = clients.server.port
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(url=proxy.url, address=proxy.address, port=port))
    clients.configure({"server": f"https://0.0.0.0:{port}"})
    assert tunnels(clients, proxy) == ({Tunnel("0.0.0.0")} if is_proxied else set())


def test_a_socks_proxy_from_the_environment_but_none_for_loopback(clients, monkeypatch):
    with Proxy("socks5", clients.server.port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        clients.configure({"server": f"https://0.0.0.0:{clients.server.port}"})
        assert tunnels(clients, proxy) == {Tunnel("0.0.0.0")}
        clients.configure()
        assert clients.both_log_in() == Caller("Bearer t")
        assert not proxy.seen


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_proxied"),
    [
        (NAME, "CORP.test", False),
        (NAME, ".corp.test", False),
        (NAME, "*.corp.test:{port}", False),
        (NAME, "other,*", False),
        (
            NAME,
            f"orp.test,corp.test:1,.{NAME},*corp.test,0.0.0.0/0,https://corp.test,,:{{port}}",
            True,
        ),
        ("[::]", "::/64", False),
        ("[::]", "[0::0]:{port}", False),
        ("[::]", "0.0.0.0/0,fd00::/8,[::]:1", True),
    ],
    ids=lambda value: str(value).replace(LONG, "long"),
)
def test_the_other_forms_of_no_proxy(
    clients, proxy, monkeypatch, closed_port, host, no_proxy, is_proxied
):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", no_proxy.format(port=closed_port))
    clients.configure({"server": f"https://{host}:{closed_port}"})
    clients.kubectl()
    assert bool(proxy.seen) == bool(find_target(None, None).proxy) == is_proxied
