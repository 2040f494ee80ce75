"""Which servers lambdag and the real kubectl trust."""

import socket
import ssl

import pytest

from tests.login.certificates import CA, OTHER_CA, SERVER, issue
from tests.login.clients import encoded
from tests.login.servers import LOOPBACK, ApiServer, Caller, Proxy


def trusting(*pairs):
    return {"certificate-authority-data": encoded("".join(each.pem for each in pairs))}


def test_an_older_cluster_ca_under_the_defaults_of_python_3_13(clients, monkeypatch):
    create = ssl.create_default_context

    def create_strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
    old = issue("kubernetes", is_authority=True, is_old=True)
    with ApiServer(issue("server", old, [LOOPBACK], is_old=True)) as clients.server:
        with (
            socket.create_connection((LOOPBACK, clients.server.port)) as plain,
            pytest.raises(ssl.SSLCertVerificationError, match="Missing Authority Key Identifier"),
        ):
            create_strict(cadata=old.pem).wrap_socket(plain, server_hostname=LOOPBACK)
        clients.configure(trusting(old))
        assert clients.both_log_in() == Caller("Bearer t")


def test_the_ca_need_not_be_a_root(clients):
    middle = issue("middle", OTHER_CA, is_authority=True)
    with ApiServer(issue("server", middle, [LOOPBACK])) as clients.server:
        clients.configure(trusting(CA, middle))
        clients.both_log_in()


def test_the_servers_own_certificate_can_stand_for_the_ca(clients):
    clients.configure(trusting(SERVER))
    clients.both_log_in()


def test_the_systems_cas_count_only_if_the_kubeconfig_has_none(clients, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(clients.write("system.pem", CA.pem)))
    monkeypatch.setenv("SSL_CERT_DIR", str(clients.home / "none"))
    clients.configure({"certificate-authority-data": ""})
    clients.both_log_in()
    clients.configure(trusting(OTHER_CA))
    assert "certificate verify failed" in str(clients.both_fail()[1])


def test_an_empty_ca_turns_no_check_off(clients):
    clients.configure({"certificate-authority-data": ""})
    assert "certificate verify failed" in str(clients.both_fail()[1])
    clients.configure({"certificate-authority-data": "", "insecure-skip-tls-verify": True})
    clients.both_log_in()


@pytest.mark.parametrize("scheme", [None, "http", "socks5"])
def test_tls_server_name_is_sent_and_checked(clients, scheme):
    with (
        ApiServer(issue("server", CA, ["*.teleport.test"])) as clients.server,
        Proxy(scheme or "http", clients.server.port) as proxy,
    ):
        route = {"proxy-url": proxy.url} if scheme else {}
        clients.configure(route | {"tls-server-name": "kube.teleport.test"})
        assert clients.both_log_in().server_name == "kube.teleport.test"
        clients.configure(route | {"tls-server-name": "other.test"})
        assert "not valid for 'other.test'" in str(clients.both_fail()[1])
