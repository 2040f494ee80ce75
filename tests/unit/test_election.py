"""Candidates on a simulated clock, against a Lease with versions."""

import random

import pytest
from msgspec.structs import replace

from lambdag.kube.lease import Lease, Spec
from lambdag.operator.election.candidate import OUSTED_KEY, RELEASED, LeaseCandidate
from lambdag.operator.election.timing import Timing

TIMING = Timing()
STANDBY_SECONDS, STANDBY_STOPS_WITHIN = 15, 11


class Store:
    def __init__(self):
        self.lease, self.now = None, 0.0

    def write(self, lease):
        version = self.lease and self.lease.metadata["resourceVersion"]
        if lease.metadata.get("resourceVersion") != version:
            return None
        self.lease = Lease(lease.metadata | {"resourceVersion": (version or 0) + 1}, lease.spec)
        return self.lease

    def turn(self, candidate, *, is_fit=True, hears_reply=True):
        candidate.observe(self.lease, self.now)
        proposal = candidate.propose(self.now, str(self.now), is_fit=is_fit)
        if proposal and (written := self.write(proposal)) and hears_reply:
            candidate.confirm(written, self.now, self.now)

    def give_to_standby(self):
        spec = Spec("standby", STANDBY_SECONDS, renew_time=str(self.now))
        self.write(replace(self.lease or Lease(), spec=spec))

    def seconds_until_writes(self, candidate, beside=lambda: None):
        begun_at = self.now
        while True:
            self.turn(candidate)
            if may_write(candidate, self.now):
                return self.now - begun_at
            self.now += 1
            beside()


def may_write(candidate, now):
    return candidate.term is not None and candidate.term.allows_writes(now)


@pytest.fixture
def store():
    return Store()


def test_a_silent_leader_stops_before_a_replica_takes_over_ahead_of_the_standby(store):
    leader = LeaseCandidate(TIMING)
    assert store.seconds_until_writes(leader) == 0
    assert store.lease.spec.holder_identity.startswith("lambdag/")
    assert store.lease.spec.lease_duration_seconds == 20
    assert (may_write(leader, 9.9), may_write(leader, 10)) == (True, False)
    assert store.seconds_until_writes(successor := LeaseCandidate(TIMING)) == 15
    assert successor.term.follows_silence


def test_when_the_successor_fails_too_the_standby_goes_first(store):
    waits = [store.seconds_until_writes(last := LeaseCandidate(TIMING)) for _ in range(3)]
    assert waits == [0, 15, 25]
    for _ in range(120):
        store.now += 1
        store.turn(last)
    assert store.seconds_until_writes(LeaseCandidate(TIMING)) == 15


def test_a_released_lease_is_taken_at_once(store):
    store.turn(leader := LeaseCandidate(TIMING))
    spec = store.write(leader.release("now")).spec
    assert (spec.holder_identity, spec.lease_duration_seconds) == (RELEASED, 5)
    assert not may_write(leader, 0)
    assert store.seconds_until_writes(LeaseCandidate(TIMING)) == 0


def test_an_unfit_replica_leaves_the_lease_alone(store):
    store.turn(LeaseCandidate(TIMING), is_fit=False)
    assert store.lease is None


def test_a_successor_honours_the_mark_of_an_ousted_standby(store):
    store.give_to_standby()
    store.turn(first := LeaseCandidate(TIMING))
    assert OUSTED_KEY in store.lease.annotations
    store.write(first.release("now"))
    assert store.seconds_until_writes(LeaseCandidate(TIMING)) == STANDBY_SECONDS
    assert OUSTED_KEY not in store.lease.annotations


def test_a_crash_loop_leaves_the_standby_ever_longer_turns_until_it_ends(store):
    def take_back():
        def renew():
            if store.lease.spec.holder_identity == "standby":
                store.give_to_standby()

        store.give_to_standby()
        candidate = LeaseCandidate(TIMING)
        return candidate, store.seconds_until_writes(candidate, renew) - STANDBY_SECONDS

    candidates, turns = zip(*(take_back() for _ in range(8)), strict=True)
    assert turns == (0, 15, 30, 60, 120, 240, 300, 300)
    for _ in range(120):
        store.now += 1
        store.turn(candidates[-1])
    assert take_back()[1] == 0


def test_deleting_the_lease_makes_no_second_leader(store):
    leader, follower = LeaseCandidate(TIMING), LeaseCandidate(TIMING)
    store.turn(leader), store.turn(follower)
    store.lease = None
    store.turn(follower)
    assert (store.lease, follower.term) == (None, None)
    store.turn(leader)
    assert store.lease.spec.holder_identity == leader.identity


@pytest.mark.parametrize("seed", range(20))
def test_never_two_writers(store, seed):
    """The standby is client-go's: it waits out the duration written, and is slow to stop."""
    chance, candidates = random.Random(seed), [LeaseCandidate(TIMING) for _ in range(2)]
    paused_until, writers_seen = [0.0, 0.0], set()
    seen, seen_at, standby_until = None, 0.0, 0.0
    for _ in range(8000):
        store.now += 0.5
        for index, candidate in enumerate(candidates):
            if (roll := chance.random()) < 0.015:
                paused_until[index] = store.now + chance.uniform(0, 60)
            elif store.now < paused_until[index]:
                continue
            elif roll < 0.025:
                candidate.observe(store.lease, store.now)
                if chance.random() < 0.5 and (released := candidate.release(str(store.now))):
                    store.write(released)
                candidates[index] = LeaseCandidate(TIMING)
            elif roll < 0.03:
                candidate.resign()
            else:
                store.turn(candidate, hears_reply=chance.random() < 0.9)
        if (spec := (store.lease or Lease()).spec) != seen:
            seen, seen_at = spec, store.now
        if spec.holder_identity == "standby" or store.now > seen_at + spec.lease_duration_seconds:
            store.give_to_standby()
            standby_until = store.now + STANDBY_STOPS_WITHIN
        writers = [index for index, each in enumerate(candidates) if may_write(each, store.now)]
        writers += ["standby"] * (store.now < standby_until)
        assert len(writers) <= 1
        writers_seen.update(writers)
    assert writers_seen == {0, 1, "standby"}
