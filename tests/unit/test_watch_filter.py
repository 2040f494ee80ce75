"""What kopf is given of its watch, from a server on loopback."""

import asyncio
import json
from concurrent.futures import Future

import aiohttp
import uvloop
from aiohttp import test_utils, web

from lambdag.operator.watch import intake
from lambdag.operator.watch.watch_filter import WatchFilter


def event(kind, uid, scheduler_name="ours"):
    found = {"metadata": {"uid": uid}, "spec": {"schedulerName": scheduler_name}}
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

    async def run():
        app, feed = (
            web.Application(),
            WatchFilter(["ours"], ask_for_list, lambda uid: uid == "placed"),
        )
        app.router.add_get("/api/v1/pods", serve)
        async with (
            test_utils.TestServer(app, host="127.0.0.1") as server,
            aiohttp.ClientSession(middlewares=[feed]) as session,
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


def test_only_news_of_our_pods_and_of_the_watch_itself_gets_through():
    news = [
        event("ADDED", "new"),
        event("MODIFIED", "placed"),
        event("DELETED", "waiting"),
        {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}},
        EXPIRED,
    ]
    noise = [event("DELETED", "placed"), event("ADDED", "new", "theirs")]
    query = {"watch": "true", "resourceVersion": "7"}
    assert watch(query, [noise[0], *news, noise[1]]) == ([query], news)


def test_kopf_remembers_no_pod():
    memories = intake._NoMemories()
    asyncio.run(memories.recall(event("ADDED", "new")["object"], noticed_by_listing=False))
    assert not list(memories.iter_all_memories())
