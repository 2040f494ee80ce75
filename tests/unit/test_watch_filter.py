"""What kopf is given of its watch, from a server on loopback."""

import asyncio
import json
from concurrent.futures import Future
from types import SimpleNamespace

import aiohttp
import kopf
import pytest
import uvloop
from aiohttp import test_utils, web
from yarl import URL

from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY
from lambdag.operator.watch import intake, watch_filter
from lambdag.operator.watch.watch_filter import Echoes, WatchFilter
from lambdag.planner import events
from lambdag.sandbox import manifests
from tests.device_manifests import claim
from tests.gpus import gpus
from tests.unit.device_harness import Devices, claimant
from tests.unit.harness import Harness, node, pod


def event(kind, uid, scheduler_name="ours", version="1"):
    found = {
        "metadata": {"uid": uid, "resourceVersion": version},
        "spec": {"schedulerName": scheduler_name},
    }
    return {"type": kind, "object": found}


FROM_NOTHING = {
    "watch": "true",
    "sendInitialEvents": "true",
    "resourceVersionMatch": "NotOlderThan",
}
EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "code": 410}}


def watch(query, *replies):
    """One try for each reply: a status, or events. Returns the queries, and what came through."""
    queries, passed, versions = [], [], iter(range(1, 99))

    async def serve(request):
        queries.append(dict(request.query))
        if isinstance(reply := replies[len(queries) - 1], int):
            return web.Response(status=reply)
        return web.Response(text="".join(json.dumps(each) + "\n" for each in reply))

    def ask_for_list():
        listed = Future()
        listed.set_result(str(next(versions)))
        return listed

    echoes = Echoes()
    echoes.bindings.add("placed")
    echoes.update_from(events.PendingPodSeen(pod("told", version=5)), ())

    async def run():
        app = web.Application()
        middleware = WatchFilter("ours".__eq__, ask_for_list(), ask_for_list, echoes)
        app.router.add_get("/api/v1/pods", serve)
        async with (
            test_utils.TestServer(app, host="127.0.0.1") as server,
            aiohttp.ClientSession(middlewares=[middleware]) as session,
        ):
            for _ in replies:
                async with session.get(server.make_url("/api/v1/pods"), params=query) as response:
                    async for chunk in response.content.iter_chunked(1024):
                        passed.extend(map(json.loads, chunk.splitlines()))

    uvloop.run(run())
    return queries, passed


def test_a_stream_from_nothing_starts_from_our_own_list():
    assert watch(FROM_NOTHING, [])[0] == [{"watch": "true", "resourceVersion": "1"}]


def test_one_list_serves_every_try_until_it_is_out_of_date():
    replies = 429, [], [EXPIRED], 410, [event("ADDED", "new")], []
    assert [each["resourceVersion"] for each in watch(FROM_NOTHING, *replies)[0]] == list("111234")


def test_only_events_of_our_pods_and_of_the_watch_itself_get_through():
    wanted = [
        event("ADDED", "new"),
        event("MODIFIED", "placed"),
        event("DELETED", "waiting"),
        event("MODIFIED", "told", version="6"),
        event("DELETED", "told", version="5"),
        {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}},
        EXPIRED,
    ]
    noise = [event("DELETED", "placed"), event("ADDED", "new", "theirs")]
    noise.append(event("MODIFIED", "told", version="5"))
    query = {"watch": "true", "resourceVersion": "7"}
    assert watch(query, [noise[0], *wanted, *noise[1:]]) == ([query], wanted)


@pytest.mark.parametrize(
    ("due", "kinds", "pauses"),
    [
        (100, ["DELETED", "DELETED"], 2),
        (10, ["DELETED", "DELETED"], 0),
        (100, ["DELETED", "ADDED", "DELETED"], 1),
    ],
)
def test_many_echoes_are_read_in_bulk_unless_kopf_has_a_pod(monkeypatch, due, kinds, pauses):
    async def chunks():
        for uid, kind in enumerate(kinds):
            yield json.dumps(event(kind, str(uid))).encode() + b"\n"

    async def send(_):
        return SimpleNamespace(status=200, content=SimpleNamespace(iter_any=chunks))

    async def read():
        request = SimpleNamespace(url=URL("/api/v1/pods?watch=true"))
        response = await WatchFilter("ours".__eq__, Future(), Future, echoes)(request, send)
        return [each async for each in response.content.iter_chunked(1024)]

    echoes, slept = Echoes(), []
    echoes.bindings.update(map(str, range(due)))
    clock = SimpleNamespace(monotonic=lambda: 0.0, sleep=slept.append)
    monkeypatch.setattr(watch_filter, "time", clock)
    assert len(asyncio.run(read())) == kinds.count("ADDED")
    assert len(slept) == pauses
    assert len(echoes.bindings) == due - kinds.count("DELETED")


def echoes_of(harness):
    echoes = Echoes()
    echoes.update_from(events.Plan(1), harness.actions)
    return echoes


def test_only_a_pod_whose_binding_is_out_counts_as_submitted():
    """Otherwise its deletion would be kept from kopf, and its gang could start without it."""
    metadata = {"labels": {GANG_KEY: "g"}, "annotations": {SIZE_KEY: "2"}}
    harness = Devices(gpus("a", 1), claim("worker"))
    harness.plan(claimant("worker", metadata=metadata), pod("launcher", metadata=metadata))
    assert harness.scheduler.is_assumed("launcher")
    assert echoes_of(harness).bindings == set()
    harness.carry_out(*harness.actions)
    harness.plan()
    assert echoes_of(harness).bindings == {"worker", "launcher"}


@pytest.mark.parametrize(
    ("later", "left"),
    [
        (events.BindSucceeded("p", "n"), {"p", "q"}),
        (events.BindFailed(pod("p")), {"q"}),
        (events.AssumedPodGone("p"), {"q"}),
        (events.BoundPodGone("p"), {"q"}),
        (events.PendingPodsListed([pod("q"), pod("r")], 0), {"q"}),
    ],
)
def test_a_binding_is_remembered_until_it_fails_or_its_pod_no_longer_waits(later, left):
    harness = Harness(node("n"))
    harness.plan(pod("p"), pod("q"))
    echoes = echoes_of(harness)
    echoes.update_from(later, ())
    assert echoes.bindings == left


def test_kopf_remembers_no_pod():
    memories = intake._NoMemories()
    asyncio.run(memories.recall(event("ADDED", "new")["object"], noticed_by_listing=False))
    assert not list(memories.iter_all_memories())


def test_kopf_keeps_only_the_identity_of_a_pod_that_it_has_delivered(monkeypatch):
    async def one_event(_target, set_up, *_):
        set_up(registry := kopf.OperatorRegistry(), kopf.OperatorSettings())
        (handler,) = registry._watching.get_all_handlers()
        await handler.fn(event={"type": "ADDED", "object": raw})

    identity = {"namespace": "default", "name": "p", "uid": "u", "resourceVersion": "1"}
    raw, delivered = manifests.pod("p", {"cpu": 1}, identity | {"labels": {"app": "a"}}), []
    monkeypatch.setattr(intake.embedded_kopf, "run", one_event)
    asyncio.run(intake.run(None, None, delivered.append))
    assert [each.pod.labels for each in delivered] == [{"app": "a"}]
    assert raw == {"metadata": identity}
