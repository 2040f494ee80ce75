"""A list in pages, of which the next is asked for while one is read."""

import asyncio
import json

import pytest

from lambdag.kube.client.api import ApiError
from lambdag.kube.watch import kinds, listing


class Server:
    """Stands for `Api`. Its log also has each object as it is read."""

    def __init__(self, *replies):
        self.replies, self.log = list(replies), []

    async def request(self, _method, _path, params, on_start, **_):
        is_stale = "resourceVersion" in params
        self.log.append(f"{'stale ' * is_stale}page {params.get('continue', 'one')}")
        if isinstance(reply := self.replies.pop(0), ApiError):
            raise reply
        return await reply(on_start) if callable(reply) else reply

    def read(self, source):
        self.log.append(name := json.loads(bytes(source)))
        return name

    async def list_all(self, **options):
        return await listing.list_all(self, kinds.Kind("names", "/names", self.read), **options)


def page(*items, then="", version="1"):
    return json.dumps({"metadata": {"resourceVersion": version, "continue": then}, "items": items})


def test_the_next_page_is_asked_for_before_one_is_read():
    server = Server(page("a", then="two"), page(then="three"), page("b", "c"))
    assert asyncio.run(server.list_all()) == (["a", "b", "c"], "1")
    assert server.log == ["page one", "page two", "a", "page three", "b", "c"]


@pytest.mark.parametrize(
    ("start", "is_early"),
    [
        ('{"kind":"PodList","metadata":{"resourceVersion":"1","continue":"two"},"items":[', True),
        ('{"kind":"PodList","metadata":{"resourceVersion":"1","continue":"tw', False),
        ('{"apiVersion":"example.com/v1","items":[{"metadata":{"continue":"no"}}', False),
    ],
)
def test_the_next_page_is_asked_for_as_soon_as_a_reply_names_it(start, is_early):
    async def slowly(on_start):
        on_start(start.encode())
        for _ in range(10):
            await asyncio.sleep(0)
        server.log.append("the rest")
        return page("a", then="two")

    server = Server(slowly, page("b"))
    assert asyncio.run(server.list_all()) == (["a", "b"], "1")
    order = ["page two", "the rest"] if is_early else ["the rest", "page two"]
    assert server.log == ["page one", *order, "a", "b"]


def test_nothing_is_kept_of_a_list_that_expires_between_pages():
    server = Server(page("gone", then="two"), ApiError("too old", 410), page("b", version="2"))
    assert asyncio.run(server.list_all()) == (["b"], "2")


def test_a_stale_list_that_expires_is_followed_by_a_consistent_one():
    server = Server(page(then="two"), ApiError("too old", 410), page("b", version="2"))
    assert asyncio.run(server.list_all(may_be_stale=True)) == (["b"], "2")
    assert server.log == ["stale page one", "page two", "page one", "b"]


def test_a_list_that_is_given_up_leaves_no_request_behind():
    async def give_up():
        async def hang(_):
            listed.cancel()
            await asyncio.Event().wait()

        listed = asyncio.create_task(Server(page("a", then="two"), hang).list_all())
        with pytest.raises(asyncio.CancelledError):
            await listed
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(give_up())
