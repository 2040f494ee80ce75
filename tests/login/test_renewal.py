"""Credentials that expire, are rejected or are rotated while a client runs."""

import asyncio
import base64
import json
import time
from unittest import mock
from urllib.parse import parse_qs

import aiohttp
import pytest
import uvloop
import yaml

from lambdag.kube.client import credentials, sessions
from lambdag.kube.client.api import ApiError, open_api
from lambdag.kube.client.credentials import find_target
from tests.login.certificates import ALICE, BOB, CA, OTHER_CA
from tests.login.clients import PROBE, ask_every_way, credential, encoded, shown
from tests.login.servers import ApiServer, Caller, refusal

LONG_AGO = "2001-01-01T00:00:00Z"


@pytest.fixture
def clock(monkeypatch):
    """Add seconds to `clock.ahead`, to move the time that logins go by."""
    clock = mock.Mock(ahead=0)
    clock.time = lambda: time.time() + clock.ahead
    clock.monotonic = lambda: time.monotonic() + clock.ahead
    monkeypatch.setattr(credentials, "time", clock)
    return clock


def counting(clients, script):
    """A plugin's user, and a function that says how often it ran."""
    runs = clients.write("runs", "")
    return clients.plugin(f"echo >> {runs}; {script}"), lambda: len(runs.read_text())


def printing_a_file(clients, output):
    return counting(clients, f"cat {clients.write('output', output)}")


def with_each_connection(target, steps):
    """Calls each step, and then asks over the same connections as before."""

    async def run():
        kopfs = sessions.open_session(target, [sessions.authenticating(target)])
        async with open_api(target) as api, kopfs:
            for step in steps:
                step()
                await (await kopfs.get(target.server + PROBE, raise_for_status=True)).read()
                await api.request("GET", PROBE)
                await api.request("POST", PROBE, {})

    uvloop.run(run())


def test_a_plugin_runs_again_once_its_token_and_certificate_expire(clients, clock):
    def answer(token, pair, expiry):
        clients.write("output", credential(token=token, expirationTimestamp=expiry, **shown(pair)))

    def rotate_and_ask_again(request):
        if request.path == PROBE and request.caller.certificate == "alice":
            answer("new", BOB, None)
            return refusal(429, retry_after=0)
        return None

    user, runs = printing_a_file(clients, "")
    clients.configure(user=user)
    old, new = Caller("Bearer old", "alice"), Caller("Bearer new", "bob")
    answer("old", ALICE, LONG_AGO)
    clients.server.answer = rotate_and_ask_again
    assert clients.kubectl().returncode == 0
    assert clients.callers() == [old, new]

    clients.server.answer, before = lambda _: None, runs()
    answer("old", ALICE, time.strftime("%FT%TZ", time.gmtime(time.time() + 3600)))
    steps = [lambda: None, lambda: answer("new", BOB, None), lambda: setattr(clock, "ahead", 3600)]
    with_each_connection(find_target(None, None), steps)
    assert clients.callers() == [old] * 6 + [new] * 3
    assert runs() == before + 2


def test_an_expiry_in_the_past_does_not_cost_a_run_for_each_request(clients, clock):
    clock.time = lambda: 2e9
    user, runs = printing_a_file(clients, credential(token="t", expirationTimestamp=LONG_AGO))
    clients.configure(user=user)
    clients.lambdag()
    assert runs() == 1


def test_gos_zero_time_is_no_expiry(clients, clock):
    answer = credential(token="t", expirationTimestamp="0001-01-01T00:00:00Z")
    user, runs = printing_a_file(clients, answer)
    clients.configure(user=user)
    with_each_connection(find_target(None, None), [lambda: setattr(clock, "ahead", 1e6)])
    assert runs() == 1


def test_kopfs_session_takes_no_credentials_along_a_redirect(clients):
    clients.configure()
    with ApiServer() as other, pytest.raises(aiohttp.ClientConnectionError, match="a redirect"):
        clients.server.answer = lambda _: (307, {}, {"Location": other.url + PROBE})
        with_each_connection(find_target(None, None), [lambda: None])
    assert not other.seen


def test_a_rejected_token_is_renewed_once_for_all_threads(clients):
    user, runs = printing_a_file(clients, credential(token="old"))
    clients.configure(user=user)
    target = find_target(None, None)
    uvloop.run(target.credentials())
    clients.write("output", credential(token="new"))
    clients.server.answer = lambda it: refusal(401) if it.caller == Caller("Bearer old") else None

    async def on_three_threads():
        await asyncio.gather(*(asyncio.to_thread(uvloop.run, ask_every_way(target)) for _ in "abc"))

    uvloop.run(on_three_threads())
    assert clients.callers().count(Caller("Bearer new")) == 12
    assert runs() == 2


def test_kopfs_session_renews_a_rejected_certificate_and_then_gives_up(clients):
    user, _ = printing_a_file(clients, credential(**shown(ALICE)))
    clients.configure(user=user)

    def revoke(*names):
        clients.write("output", credential(**shown(BOB)))
        clients.server.answer = lambda it: refusal(401) if it.caller.certificate in names else None

    steps = [lambda: None, lambda: revoke("alice"), lambda: revoke("alice", "bob")]
    with pytest.raises(aiohttp.ClientConnectionError, match="rejected our credentials"):
        with_each_connection(find_target(None, None), steps)
    assert [each.certificate for each in clients.callers()][:7] == ["alice"] * 4 + ["bob"] * 3


def test_a_server_that_rejects_everyone_ends_the_request(clients, monkeypatch):
    monkeypatch.setattr(credentials, "_MIN_SECONDS_BETWEEN_LOGINS", 0)  # As if it were slow.
    clients.configure()
    clients.server.answer = lambda _: refusal(401)
    assert "rejected our credentials" in str(clients.both_fail()[1])


def test_rotated_files_are_read_before_the_server_objects(clients, clock):
    def store(token, pair):
        for name, content in {"token": token, "crt": pair.pem, "key": pair.key_pem}.items():
            clients.write(f".kube/{name}", content)
        clock.ahead += 61

    def half_way():
        store("new", BOB._replace(key=ALICE.key))

    clients.configure(user={"tokenFile": "token", "client-certificate": "crt", "client-key": "key"})
    store("old", ALICE)
    with_each_connection(
        find_target(None, None), [lambda: None, half_way, lambda: store("new", BOB)]
    )
    assert (
        clients.callers() == [Caller("Bearer old", "alice")] * 6 + [Caller("Bearer new", "bob")] * 3
    )


def test_another_clusters_credentials_are_not_sent_to_ours(clients, clock):
    def overwrite():
        clients.configure({"server": f"{clients.server.url}/other"}, {"token": "theirs"})
        clock.ahead += 61

    clients.configure()
    with_each_connection(find_target(None, None), [overwrite])
    assert clients.callers() == [Caller("Bearer t")] * 3


def test_a_write_is_not_sent_if_the_lease_ran_out_during_the_login(clients, clock):
    user, runs = printing_a_file(clients, credential(token="t", expirationTimestamp=LONG_AGO))
    clients.configure(user=user)

    async def write():
        async with open_api(find_target(None, None)) as api:
            api.may_write = lambda: runs() == 1
            clock.ahead += 60
            await api.request("POST", PROBE, {})

    with pytest.raises(ApiError, match="does not hold the Lease"):
        uvloop.run(write())
    assert not clients.callers()


def id_token(seconds_left):
    claims = json.dumps({"exp": int(time.time()) + seconds_left, "name": "???>>>"})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2ln"


@pytest.mark.filterwarnings("ignore::DeprecationWarning:kubernetes_asyncio")
def test_an_expired_oidc_token_is_refreshed_and_stored(clients):
    fresh, grants = id_token(3600), []

    def issue_tokens(request):
        if request.command == "GET":
            return 200, {"token_endpoint": f"{issuer.url}/token"}, {}
        grants.append((request.caller.authorization, parse_qs(request.body.decode())))
        return 200, {"access_token": "a", "id_token": fresh, "refresh_token": "next"}, {}

    def configure(authority):
        config = {"idp-issuer-url": issuer.url, "client-id": "id", "client-secret": "s/1"}
        config |= {"id-token": id_token(-1), "refresh-token": "first"}
        config["idp-certificate-authority-data"] = encoded(authority.pem)
        path = clients.configure(user={"auth-provider": {"name": "oidc", "config": config}})
        path.chmod(0o600)
        return path

    with ApiServer() as issuer:
        issuer.answer = issue_tokens
        path = configure(CA)
        assert clients.kubectl().returncode == 0
        theirs = yaml.safe_load(path.read_text())["users"]
        configure(CA)
        clients.lambdag()
        assert yaml.safe_load(path.read_text())["users"] == theirs
        assert path.stat().st_mode & 0o777 == 0o600
        assert set(clients.callers()) == {clients.both_log_in()} == {Caller(f"Bearer {fresh}")}
        assert grants == [grants[0]] * 2
        configure(OTHER_CA)
        assert "certificate verify failed" in str(clients.both_fail()[1])
