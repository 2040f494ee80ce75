"""Kubeconfig files and the credentials in them, as lambdag and the real kubectl read them."""

import json
import os
import shutil

import pytest
import uvloop
import yaml
from kubernetes_asyncio.config import incluster_config

from lambdag.kube.client.api import open_api
from lambdag.kube.client.credentials import find_target, own_namespace
from lambdag.model.errors import BadInput
from tests.login.certificates import ALICE, CA
from tests.login.clients import PROBE, ask_every_way, document, encoded, kubeconfig_list
from tests.login.servers import ApiServer, Caller

CERTIFICATE = {
    "client-certificate-data": encoded(ALICE.pem),
    "client-key-data": encoded(ALICE.key_pem),
}


def test_empty_and_missing_files_in_the_list_are_skipped(clients, monkeypatch):
    bare = "apiVersion: v1\nkind: Config\ncurrent-context: ''\nclusters: null\nusers: null\n"
    empty = [clients.write(f"{n}", text) for n, text in enumerate(["", "# none yet\n", bare])]
    real = clients.write("real", document(clients.cluster(), {"token": "t"}))
    listed = kubeconfig_list(*empty, "", clients.home / "missing", real, real, empty[0])
    monkeypatch.setenv("KUBECONFIG", listed)
    assert clients.both_log_in() == Caller("Bearer t")


def test_the_first_file_to_define_a_name_wins_whole(clients, monkeypatch):
    first = document(user={"token": "first"})
    second = document(clients.cluster(), {"token": "second", "as": "somebody"})
    second["contexts"][0]["context"]["namespace"] = "second"
    third = document(clients.cluster(), {"token": "third"}, "b")
    paths = [clients.write(f"{n}", each) for n, each in enumerate([first, second, third])]
    monkeypatch.setenv("KUBECONFIG", kubeconfig_list(*paths))
    assert clients.both_log_in() == Caller("Bearer first")
    assert own_namespace(find_target(None, None)) == "default"
    assert clients.both_log_in("b") == Caller("Bearer third")


def test_a_path_is_relative_to_the_file_that_holds_it(clients, monkeypatch):
    cluster = {"server": clients.server.url, "certificate-authority": "ca.pem"}
    user = {"tokenFile": "../token", "client-certificate": "a/crt", "client-key": "a/key"}
    clients.write("clusters/ca.pem", f"Issued for Zürich\n{CA.pem}")
    clients.write("token", "  from-a-file\n")
    clients.write("users/a/crt", ALICE.pem)
    clients.write("users/a/key", ALICE.key_pem)
    clients.write("clusters/config", document(cluster))
    clients.write("users/config", document(user=user))
    monkeypatch.chdir(clients.home)
    monkeypatch.setenv("KUBECONFIG", kubeconfig_list("clusters/config", "users/config"))
    assert clients.both_log_in() == Caller("Bearer from-a-file", "alice")


def test_empty_and_null_fields_are_not_set(clients):
    authority = {"certificate-authority": str(clients.write("ca.pem", CA.pem))}
    empty = {"certificate-authority-data": "", "proxy-url": "", "tls-server-name": None}
    user = {"token": "", "tokenFile": str(clients.write("token", "t")), "client-key-data": ""}
    nulls = {"exec": None, "auth-provider": None, "as-groups": None, "client-certificate": None}
    clients.configure(authority | empty, user | nulls)
    assert clients.both_log_in() == Caller("Bearer t")


@pytest.mark.parametrize(
    "save",
    [
        lambda value: json.dumps(value, indent="\t").encode(),
        lambda value: yaml.safe_dump(value).replace("\n", "\r\n").encode("utf-16"),
        lambda value: (yaml.safe_dump(value).replace("'", "") + "---\n").encode("utf-8-sig"),
    ],
    ids=["tabs", "powershell", "a-name-like-a-date"],
)
def test_a_file_is_read_however_it_was_saved(clients, save):
    wrapped = {"certificate-authority-data": "\n".join(encoded(CA.pem).partition("t"))}
    config = document(clients.cluster(wrapped), {"token": "t"}, "2026-01-02")
    clients.write(".kube/config", save(config))
    assert clients.both_log_in() == Caller("Bearer t")


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        (CERTIFICATE, Caller(None, "alice")),
        (CERTIFICATE | {"token": "t"}, Caller("Bearer t", "alice")),
        ({"username": "ann", "password": "pä:ss"}, Caller(f"Basic {encoded('ann:pä:ss')}")),
    ],
)
def test_each_kind_of_stated_credential(clients, user, expected):
    clients.configure(user=user)
    assert clients.both_log_in() == expected


def test_a_token_file_comes_before_a_token_while_it_can_be_read(clients):
    clients.configure(user={"token": "stated", "tokenFile": "token"})
    assert clients.both_log_in() == Caller("Bearer stated")
    clients.write(".kube/token", "stored")
    assert clients.both_log_in() == Caller("Bearer stored")


def test_impersonation(clients):
    extra = {"example.org/a b%": ["x", "y"]}
    user = {"as": "ann", "as-uid": "7", "as-groups": ["g", "h"], "as-user-extra": extra}
    clients.configure(user={"token": "t"} | user)
    assert len(clients.both_log_in().impersonation) == 6


def test_a_server_url_with_a_path(clients):
    clients.configure({"server": f"{clients.server.url}/k8s/clusters/c-1/?a=b"})
    clients.kubectl("version")  # `get --raw` would drop the path.
    theirs = clients.callers("/version")[-1]
    clients.lambdag()
    assert clients.callers() == [theirs] * 4 == [Caller("Bearer t", prefix="/k8s/clusters/c-1")] * 4


def test_a_password_in_the_server_url_is_sent_and_never_shown(clients):
    clients.configure({"server": clients.server.url.replace("//", "//ann:secret@")})
    assert clients.both_log_in() == Caller(f"Basic {encoded('ann:secret')}")
    assert find_target(None, None).server == clients.server.url


def test_a_server_with_no_scheme_is_plain_and_gets_no_credentials(clients):
    with ApiServer(None) as clients.server:
        clients.configure({"server": clients.server.url.removeprefix("http://")})
        assert clients.both_log_in() == Caller()


@pytest.mark.parametrize(
    ("cluster", "user", "cause"),
    [
        ({"certificate-authority-data": "abc"}, None, "certificate-authority-data is not base64"),
        ({"certificate-authority-data": encoded("no")}, None, "is not a certificate in PEM"),
        ({"proxy-url": "ftp://"}, None, "proxy-url: expected a URL"),
        ({"insecure-skip-tls-verify": "false"}, None, "insecure-skip-tls-verify: Expected `bool`"),
        (None, {"tokenFile": "gone"}, "tokenFile: cannot read"),
        (None, {"token": "a\r\nB: c"}, "control character"),
        (None, CERTIFICATE | {"client-key-data": encoded(CA.key_pem)}, "certificate and key"),
        (None, {"auth-provider": {"name": "gcp"}}, "gke-gcloud-auth-plugin"),
    ],
)
def test_what_kubectl_refuses_is_bad_input_with_its_cause(clients, cluster, user, cause):
    path = clients.configure(cluster, user)
    _, error = clients.both_fail()
    assert isinstance(error, BadInput)
    assert cause in str(error)
    assert str(error).startswith(f"{path}: ")
    assert not clients.callers()


@pytest.mark.parametrize(
    ("user", "secret"),
    [
        ("{token: !secret }", "secret"),
        ("{tokenFile: eyJhbGciOi.secret.x}", "secret"),
        (
            f"{{client-certificate-data: eA==, client-key: {encoded(ALICE.key_pem)}}}",
            encoded(ALICE.key_pem)[60:80],
        ),
    ],
    ids=["tag", "token", "key"],
)
def test_a_misplaced_secret_is_not_shown(clients, user, secret):
    path = clients.configure(user="USER")
    path.write_text(path.read_text().replace('"USER"', user))
    with pytest.raises(BadInput, match=r"in quotes|not its content") as raised:
        clients.lambdag()
    assert secret not in str(raised.value).replace(str(clients.home), "")


def test_a_kubeconfig_from_a_pipe_is_read_once(clients, monkeypatch):
    reading, writing = os.pipe()
    with open(reading, "rb"):  # noqa: PTH123 (it is a descriptor)
        os.write(writing, clients.configure().read_bytes())
        os.close(writing)
        shutil.rmtree(clients.home / ".kube")
        monkeypatch.setenv("KUBECONFIG", f"/dev/fd/{reading}")
        target = find_target(None, None)
        first = uvloop.run(target.credentials())
        assert uvloop.run(target.renew(first))
        uvloop.run(ask_every_way(target))
    assert clients.callers() == [Caller("Bearer t")] * 4


def test_a_pod_uses_its_service_account_unless_a_kubeconfig_is_named(clients, monkeypatch):
    files = {"SERVICE_TOKEN_FILENAME": "old", "SERVICE_CERT_FILENAME": CA.pem}
    for name, content in files.items():
        monkeypatch.setattr(incluster_config, name, str(clients.write(name, content)))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(clients.server.port))
    empty = clients.write(".kube/config", "")

    async def ask_twice(target):
        async with open_api(target) as api:
            await api.request("GET", PROBE)
            clients.write("SERVICE_TOKEN_FILENAME", "new")
            assert await target.renew(await target.credentials())
            await api.request("GET", PROBE)

    uvloop.run(ask_twice(find_target(None, None)))
    assert clients.callers() == [Caller("Bearer old"), Caller("Bearer new")]
    with pytest.raises(BadInput, match="no current-context"):
        find_target(empty, None)
