"""A server that is too busy, and says when to come back."""

import asyncio
import time
from collections import Counter

import pytest
import uvloop

from lambdag.config.config import Config
from lambdag.inputs.live.cluster import read_cluster
from lambdag.inputs.live.export import export
from lambdag.inputs.progress import silent
from lambdag.kube.client import api as api_module
from lambdag.kube.client.api import ApiError, open_api
from lambdag.kube.client.credentials import find_target
from lambdag.kube.watch import kinds, listing
from lambdag.kube.watch.discovery import Discovery
from tests.login.clients import PROBE
from tests.login.servers import refusal


@pytest.fixture
def waits(monkeypatch):
    """The seconds that lambdag means to wait, which then pass at once."""
    asked, sleep = [], asyncio.sleep
    monkeypatch.setattr(api_module.asyncio, "sleep", lambda s: sleep(asked.append(s) or 0))
    return asked


def ask(method="GET", **options):
    async def run():
        async with open_api(find_target(None, None), **options) as api:
            await api.request(method, PROBE, None if method == "GET" else {})

    uvloop.run(run())


def refusing(clients, times, *reply):
    left = [refusal(*reply)] * times
    clients.server.answer = lambda request: left.pop() if request.path == PROBE and left else None


@pytest.mark.parametrize(
    ("times", "code", "retry_after", "requests", "succeeds"),
    [
        (10, 429, 0, 11, True),
        (11, 429, 0, 11, False),
        (1, 503, 0, 2, True),
        (1, 500, None, 1, False),
    ],
)
def test_a_read_is_tried_as_often_as_by_kubectl(
    clients, times, code, retry_after, requests, succeeds
):
    clients.configure()
    refusing(clients, times, code, retry_after)
    assert (clients.kubectl().returncode == 0, len(clients.callers())) == (succeeds, requests)
    refusing(clients, times, code, retry_after)
    if succeeds:
        ask(is_patient=True)
    else:
        with pytest.raises(ApiError, match=f"refused with {code}"):
            ask(is_patient=True)
    assert len(clients.callers()) == requests


@pytest.mark.parametrize(
    ("retry_after", "expected"),
    [(7, [7] * 10), (3600, [60, 60]), (None, [0.25, 0.5, 1, 2, *[4] * 6])],
)
def test_the_waits_are_those_asked_for_within_a_bound(clients, waits, retry_after, expected):
    clients.configure()
    refusing(clients, 99, 429, retry_after)
    with pytest.raises(ApiError):
        ask(is_patient=True)
    assert [each for each in waits if each] == expected


def test_a_write_is_sent_again_only_if_it_surely_was_not_applied(clients):
    clients.configure()
    refusing(clients, 1, 429, 0)
    ask("POST", is_patient=True)
    refusing(clients, 1, 504, 0)
    with pytest.raises(ApiError):
        ask("POST", is_patient=True)
    assert len(clients.callers()) == 3


def a_page(name, next_page=""):
    metadata = {"resourceVersion": "1", "continue": next_page}
    return 200, {"metadata": metadata, "items": [{"metadata": {"name": name}}] if name else []}, {}


def test_a_snapshot_and_an_audit_lose_nothing_when_every_request_is_refused_once(clients, waits):
    tries = Counter()
    groups = {"groups": [{"versions": [{"groupVersion": "resource.k8s.io/v1"}]}]}
    discovery = {"/version": {"minor": "33"}, "/apis": groups, "/apis/resource.k8s.io/v1": {}}

    def refuse_every_other(request):
        tries[request.path] += 1
        if tries[request.path] % 2:
            return refusal(429, 2)
        if request.path in discovery:
            return 200, discovery[request.path], {}
        return a_page("n" if request.path == "/api/v1/nodes" else None)

    clients.configure()
    clients.server.answer = refuse_every_other
    snapshot = read_cluster(find_target(None, None))
    assert ([each.name for each in snapshot.nodes], snapshot.server.release) == (["n"], 33)
    exported = export(find_target(None, None), Config(), silent)
    assert (len(exported.items), exported.unseen, list(snapshot.unseen)) == (2, [], [])
    assert tries.keys() > discovery.keys()
    assert waits.count(2) == tries.total() / 2


def test_the_operator_hears_of_a_429_at_once_except_within_a_list(clients):
    replies = [refusal(429, 9), a_page("a", "more"), refusal(429, 0), a_page("b")]
    clients.configure()
    clients.server.answer = lambda _: replies.pop(0)

    async def list_twice():
        async with open_api(find_target(None, None)) as api:
            with pytest.raises(ApiError) as refused:
                await listing.list_all(api, kinds.NODES)
            assert refused.value.retry_after == 9
            return await listing.list_all(api, kinds.NODES)

    assert [each.name for each in uvloop.run(list_twice())[0]] == ["a", "b"]


def test_the_operators_discovery_comes_back_no_sooner_than_asked(clients, waits):
    clients.configure()
    clients.server.answer = lambda _: refusal(429, 30)

    async def look_twice():
        async with open_api(find_target(None, None)) as api:
            looking = asyncio.create_task(Discovery(api, []).run())
            while len(clients.server.seen) < 2:
                await asyncio.to_thread(time.sleep, 0.01)
            looking.cancel()

    uvloop.run(look_twice())
    assert 30 in waits
