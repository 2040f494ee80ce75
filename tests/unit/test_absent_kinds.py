"""Custom kinds that are not installed, that the operator may not read, or that it cannot decode."""

import asyncio
import contextlib
import dataclasses
import json
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from lambdag.inputs.live.lister import Lister
from lambdag.inputs.progress import silent
from lambdag.kube.client.api import ApiError, Backoff
from lambdag.kube.watch import discovery, informer, kinds
from lambdag.model import catalog
from lambdag.model.gangs.sources.native import POD_GROUPS
from lambdag.model.workloads.adapter import Unreadable
from lambdag.model.workloads.ray import RAY_CLUSTERS
from lambdag.operator.watch.informers import Informers
from lambdag.planner import events

FORBIDDEN = "may not read a kind; its objects count as absent"
EMPTY = json.dumps({"metadata": {"resourceVersion": "1"}, "items": []})


class Server:
    """Stands for `Api`. Each installed kind has one object."""

    def __init__(self, *installed):
        self.installed = {path_of(name) for name in installed}
        self.verbs = {"list", "watch"}
        self.refuses_once = self.stalls_watches = False
        self.requests = []
        self.answers = {}  # By path: replies or errors that come first, one for each request.
        self._watches_end = asyncio.Event()

    def end_watches(self):
        self._watches_end.set()
        self._watches_end = asyncio.Event()

    async def request(self, _method, path, params=None, **_):
        self.requests.append(path)
        if answers := self.answers.get(path):
            if isinstance(answer := answers.pop(0), ApiError):
                raise answer
            return answer
        roots = {each.rpartition("/")[0] for each in self.installed}
        if path == "/version":
            return json.dumps({"minor": "33+"})
        if path == "/apis":
            versions = [{"groupVersion": each.removeprefix("/apis/")} for each in roots]
            return json.dumps({"groups": [{"versions": versions}]})
        if path in roots:
            names = [each.rpartition("/")[2] for each in self.installed if each.startswith(path)]
            return json.dumps({"resources": [{"name": name} for name in names]})
        self._check("list" if params else None, path)
        return json.dumps({"metadata": {"resourceVersion": "1"}, "items": [{}]})

    @contextlib.asynccontextmanager
    async def stream(self, path, *_):
        async def lines():
            await ended.wait()
            yield []

        self.requests.append(f"watch {path}")
        if errors := self.answers.get(f"watch {path}"):
            raise errors.pop(0)
        ended = self._watches_end
        if self.stalls_watches:
            await ended.wait()
        self._check("watch", path)
        yield lines()

    def _check(self, verb, path):
        refuses, self.refuses_once = self.refuses_once, False
        if verb and (refuses or verb not in self.verbs):
            raise ApiError("forbidden", 403)
        if path not in self.installed:
            raise ApiError("not found", 404)


class Consumer:
    """The lists that an informer has delivered."""

    def __init__(self, server, shared, kind):
        self.lists = []
        self.informer = informer.Informer(
            server, kind, lambda found, _: self.lists.append(found), print, print, shared
        )


def path_of(name):
    plural, group, version, *_ = *name.split("."), "v1"
    return f"/apis/{group}/{version}/{plural}"


def kind_of(name, *other_versions):
    others = tuple(kind_of(f"{name}.{each}") for each in other_versions)
    return kinds.Kind(name, path_of(name), lambda _: name, "", True, True, others)


@pytest.fixture(autouse=True)
def _no_waits(monkeypatch):
    monkeypatch.setattr(discovery, "_SECONDS_BETWEEN_LOOKS", 0)
    monkeypatch.setattr(informer, "_SHORTEST_WATCH_SECONDS", 0)
    monkeypatch.setattr(Backoff, "wait", lambda *_: asyncio.sleep(0))


@contextlib.contextmanager
def watching(server, *names, versions=()):
    """Yields a function that lets the loop come to rest, and a consumer for each kind."""

    async def turn():
        for _ in range(50):
            await asyncio.sleep(0)

    wanted = [kind_of(name, *versions) for name in names]
    shared = discovery.Discovery(server, wanted)
    consumers = [Consumer(server, shared, kind) for kind in wanted]
    with asyncio.Runner() as runner:
        parts = shared, *(each.informer for each in consumers)
        tasks = [runner.get_loop().create_task(each.run()) for each in parts]

        def settle():
            runner.run(turn())
            assert not any(task.done() for task in tasks)
            assert all(e.informer.synced and e.informer.watching.is_set() for e in consumers)

        settle()
        yield settle, *consumers


@pytest.mark.parametrize("verbs", [{"list", "watch"}, set()])
def test_absent_kinds_share_their_requests_and_are_not_logged(verbs):
    server = Server("others.kubeflow")
    server.verbs = verbs
    names = "as.kubeflow", "bs.kubeflow", "cs.ray", "ds.grove"
    with capture_logs() as logs, watching(server, *names) as (settle, *consumers):
        server.requests.clear()
        settle()
        assert set(server.requests) == {"/version", "/apis", "/apis/kubeflow/v1"}
        assert server.requests.count("/apis") == server.requests.count("/apis/kubeflow/v1")

        server.verbs = {"list", "watch"}
        server.installed |= {path_of("bs.kubeflow"), path_of("cs.ray")}
        settle()
    assert [each.lists[-1] for each in consumers] == [[], ["bs.kubeflow"], ["cs.ray"], []]
    assert logs == []


@pytest.mark.parametrize("left", [set(), {"list"}])
def test_a_right_that_is_revoked_and_granted_again(left):
    server = Server("jobs.ray")
    with capture_logs() as logs, watching(server, "jobs.ray") as (settle, consumer):
        server.verbs = left
        server.end_watches()
        settle()
        assert len(consumer.lists) > 2
        assert not any(consumer.lists[1:])

        server.verbs = {"list", "watch"}
        settle()
        assert consumer.lists[-1] == ["jobs.ray"]
    assert [each["event"] for each in logs] == [FORBIDDEN, "may now read a kind"]


def test_one_refusal_loses_no_object():
    server = Server("jobs.ray")
    with capture_logs() as logs, watching(server, "jobs.ray") as (settle, consumer):
        server.refuses_once = True
        server.end_watches()
        settle()
    assert (consumer.lists, logs) == ([["jobs.ray"]] * 2, [])


@pytest.mark.parametrize("status", [403, 500])
def test_groups_are_hidden_and_not_gone_until_their_first_list(status, monkeypatch):
    async def told_before_and_after_a_retry():
        retry, seen, told = asyncio.Event(), [], []
        monkeypatch.setattr(Backoff, "wait", lambda *_: retry.wait())
        server = Server()
        server.installed = {each.path for each in (kinds.NODES, pods, *map(kinds.of, catalog.ALL))}
        server.answers = {path: [EMPTY] * 9 for path in server.installed}
        server.answers[kinds.of(POD_GROUPS).path].insert(0, ApiError("not now", status))
        watched = Informers(server, seen.append, lambda _: False)
        running = asyncio.create_task(watched.run())
        for _ in range(2):
            for _ in range(200):
                await asyncio.sleep(0)
            assert watched.synced
            lists = (each for each in seen if type(each) is events.ObjectsListed)
            told.append([each.is_forbidden for each in lists if each.kind is POD_GROUPS])
            retry.set()
        running.cancel()
        return told

    pods = kinds.UNFINISHED_PODS
    assert asyncio.run(told_before_and_after_a_retry()) == [[True], [True, False]]


def test_a_definition_that_is_deleted_leaves_no_object():
    server = Server("jobs.ray")
    with watching(server, "jobs.ray") as (settle, consumer):
        server.installed.clear()
        server.end_watches()
        settle()
    assert consumer.lists == [["jobs.ray"], []]


@pytest.mark.parametrize(("before", "after"), [(".v1beta1", ""), ("", ".v1beta1")])
def test_a_kind_that_moves_to_another_version_never_seems_empty(monkeypatch, before, after):
    monkeypatch.setattr(discovery, "_SECONDS_BETWEEN_LOOKS", 3600)
    server = Server(f"claims.resource{before}")
    with watching(server, "claims.resource", versions=["v1beta2", "v1beta1"]) as (settle, consumer):
        server.installed = {path_of(f"claims.resource{after}")}
        server.end_watches()
        settle()
    assert consumer.lists == [[f"claims.resource{before}"], [f"claims.resource{after}"]]


def test_a_kind_that_one_replica_of_the_server_lacks_never_seems_empty():
    server = Server("rules.resource")
    with watching(server, "rules.resource", versions=["v1beta2"]) as (settle, consumer):
        path = path_of("rules.resource")
        server.answers[f"watch {path}"] = [ApiError("not found", 404)]
        server.answers[path] = [ApiError("not found", 404)] * 3
        server.end_watches()
        settle()
    assert consumer.lists == [["rules.resource"]] * 2


def test_the_older_of_two_releases_counts_until_it_has_been_gone_for_a_while(monkeypatch):
    server, seen, now = Server(), [], [0]
    monkeypatch.setattr(discovery, "time", SimpleNamespace(monotonic=lambda: now[0]))
    shared = discovery.Discovery(server, [], lambda found: seen.append((now[0], found.release)))
    replies = {0: 36, 5: 37, 10: 36, 15: 37, 200: 36, 400: 37, 600: 37}
    for now[0], minor in replies.items():
        server.answers["/version"] = [json.dumps({"minor": str(minor)})]
        asyncio.run(shared.look_again_for(kind_of("as.b")))
    assert seen == [(0, 36), (5, 37), (10, 36), (600, 37)]


@pytest.mark.parametrize("answer", ["<html>", "[]", ApiError("no", 403), ApiError("moved", 302)])
def test_a_server_with_no_usable_discovery_is_watched_all_the_same(answer):
    server = Server("jobs.ray")
    server.answers = {"/version": [answer] * 999, "/apis": [answer] * 999}
    with capture_logs() as logs, watching(server, "jobs.ray") as (_, consumer):
        assert consumer.lists == [["jobs.ray"]]
    assert [each["assumed"] for each in logs] == ["1.34"]


def test_a_command_takes_no_kind_for_empty_while_discovery_and_the_list_disagree():
    claims = dataclasses.replace(kinds.of(catalog.RESOURCE_CLAIMS), read=lambda _: "claim")
    server = Server()
    server.installed = {claims.path}
    server.answers["/apis"] = ['{"groups": []}']  # It is starting.
    assert asyncio.run(Lister(server, None, silent).if_allowed(claims)) == ["claim"]
    server.answers[claims.path] = [ApiError("not found", 404)]
    with pytest.raises(ApiError, match="only some of the API servers"):
        asyncio.run(Lister(server, None, silent).if_allowed(claims))


def test_a_watch_that_is_slow_to_open_counts_as_connected():
    server = Server("jobs.ray")
    with watching(server, "jobs.ray") as (settle, consumer):
        server.stalls_watches = True
        server.end_watches()
        settle()
        assert server.requests.count(f"watch {path_of('jobs.ray')}") == 2
        assert consumer.informer.watching.is_set()


@pytest.mark.parametrize("spec", [{"workerGroupSpecs": "many"}, ["workerGroupSpecs"], None])
def test_an_owner_that_cannot_be_decoded_keeps_the_cause(spec):
    found = {"metadata": {"namespace": "team", "name": "c"}, "spec": spec}
    key, value = kinds.of(RAY_CLUSTERS).read(json.dumps(found).encode())
    assert key == "team/c"
    assert isinstance(value, Unreadable)
    assert "spec" in value.cause
