"""What goes wrong. Each fault returns once it has struck."""

import signal
import time
from functools import partial

from tests.chaos.evictions import victim_of
from tests.cluster.release import LEASE_SECONDS
from tests.helpers import eventually, polls

# How often each is drawn, of 100.
WEIGHTS = {
    "kill_the_leader_in_a_binding": 4,
    "kill_the_leader_after_a_claim_write": 3,
    "kill_the_leader_in_an_eviction": 5,
    "kill_the_leader_before_an_eviction": 2,
    "stop_the_leader_in_an_eviction": 1,
    "pause_the_leader_in_an_eviction": 2,
    "fail_the_rest_of_an_eviction": 2,
    "kill_the_leader_in_a_move": 3,
    "pause_the_leader_in_a_move": 1,
    "drop_the_reply_to_a_move": 2,
    "drop_the_reply_to_a_journal_write": 2,
    "kill_every_replica": 2,
    "stop_the_leader": 3,
    "pause_the_leader_past_the_lease": 4,
    "restart_the_api_server": 3,
    "drop_the_reply_to_a_binding": 9,
    "drop_the_reply_to_a_claim_write": 6,
    "drop_the_reply_to_a_renewal": 4,
    "deliver_a_binding_late": 6,
    "slow_a_write": 6,
    "throttle_writes": 6,
    "fail_writes": 6,
    "miss_pod_deletions": 8,
    "miss_claim_deletions": 6,
    "rotate_the_token": 4,
}


_SECONDS_PAST_THE_RETRIES = 7


def is_binding(request):
    return request.is_binding


def is_claim_write(request):
    return request.command == "PATCH" and "/resourceclaims/" in request.path


def is_move(request):
    return request.path.endswith("/eviction")  # A dry run has a query.


def is_journal_write(request):
    return (
        request.command == "PATCH" and "/configmaps/" in request.path and b"phase" in request.body
    )


def is_write(request):
    return (request.command != "GET" and "/pods/" in request.path) or is_claim_write(request)


class Faults:
    """One method for each name in `WEIGHTS`."""

    def __init__(self, crew, wire, chance, load, ledger, moves):
        self._crew, self._wire, self._chance = crew, wire, chance
        self._load, self._ledger, self._moves = load, ledger, moves
        self.left_half_evicted = 0  # How often a fault did leave a gang so.

    def kill_the_leader_in_a_binding(self):
        self._await(self._wire.call_after(is_binding, self._crew.leader().program.kill))

    def kill_the_leader_after_a_claim_write(self):
        def allocates(request):
            return is_claim_write(request) and b'"results"' in request.body

        self._await(self._wire.call_after(allocates, self._crew.leader().program.kill))

    def kill_the_leader_in_an_eviction(self):
        self._interrupt_an_eviction(self._crew.leader().program.kill)

    def kill_the_leader_before_an_eviction(self):
        def marks(request):
            return b"lambdag.io/Evicting" in request.body and b"$patch" not in request.body

        self._provoke(self._wire.call_after(marks, self._crew.leader().program.kill))
        self._load.end_preemptors()

    def stop_the_leader_in_an_eviction(self):
        self._interrupt_an_eviction(self._refuse_deletions)
        self.stop_the_leader()

    def pause_the_leader_in_an_eviction(self):
        process = self._crew.leader().program.process
        pause = partial(process.send_signal, signal.SIGSTOP)
        self._interrupt_an_eviction(pause)
        self._resume_past_the_lease(process)

    def fail_the_rest_of_an_eviction(self):
        self._interrupt_an_eviction(self._refuse_deletions)
        time.sleep(_SECONDS_PAST_THE_RETRIES)

    def kill_the_leader_in_a_move(self):
        self._await_in_moves(self._wire.call_after(is_move, self._crew.leader().program.kill))

    def pause_the_leader_in_a_move(self):
        process = self._crew.leader().program.process
        self._await_in_moves(
            self._wire.call_after(is_move, lambda: process.send_signal(signal.SIGSTOP))
        )
        self._resume_past_the_lease(process)

    def drop_the_reply_to_a_move(self):
        self._await_in_moves(self._wire.drop_reply(is_move))

    def drop_the_reply_to_a_journal_write(self):
        self._await_in_moves(self._wire.drop_reply(is_journal_write))

    def kill_every_replica(self):
        for replica in self._crew.release.running():
            replica.program.kill()
        eventually(lambda: not self._crew.release.holder().startswith("lambdag/"))
        time.sleep(self._chance.uniform(0, 2))

    def stop_the_leader(self):
        leader = self._crew.leader()
        code = leader.stop()
        assert code == 0, f"it exited with {code}: {leader.program.log.read_text()[-6000:]}"

    def pause_the_leader_past_the_lease(self):
        process = self._crew.leader().program.process
        self._await(self._wire.call_after(is_write, lambda: process.send_signal(signal.SIGSTOP)))
        self._resume_past_the_lease(process)

    def restart_the_api_server(self):
        self._crew.restart_api_server()

    def drop_the_reply_to_a_binding(self):
        self._await(self._wire.drop_reply(is_binding))

    def drop_the_reply_to_a_claim_write(self):
        self._await(self._wire.drop_reply(is_claim_write))

    def drop_the_reply_to_a_renewal(self):
        self._await(self._wire.drop_reply(lambda request: request.command == "PUT"))

    def deliver_a_binding_late(self):
        """Every try of one pod's, so that lambdag has moved on when they arrive."""
        chosen = []

        def is_the_pods(request):
            if request.is_binding and not chosen:
                chosen.append(request.path)
            return request.path in chosen

        seconds = self._chance.uniform(0.1, 3)
        first, *_ = [self._wire.deliver_late(is_the_pods, seconds) for _ in range(3)]
        self._await(first)

    def slow_a_write(self):
        self._await(self._wire.delay(is_write, self._chance.uniform(0.5, 3)))

    def throttle_writes(self):
        self._await(*(self._wire.refuse(is_write, 429, Retry_After="1") for _ in range(4)))

    def fail_writes(self):
        codes = self._chance.choices([500, 502, 503], k=4)
        self._await(*(self._wire.refuse(is_write, code) for code in codes))

    def miss_pod_deletions(self):
        self._miss("/pods", self._chance.randint(2, 5))

    def miss_claim_deletions(self):
        self._miss("/resourceclaims", self._chance.randint(1, 2))

    def rotate_the_token(self):
        self._await(self._wire.expire(self._crew.replace_token()))

    def _interrupt_an_eviction(self, action):
        """Strikes between a gang's first deletion and the next. Its preemptor may then go."""
        struck = []

        def begins(request):
            eviction = self._ledger.of_member.get(uid := victim_of(request))
            if eviction is not None and eviction.first == uid and len(eviction.members) > 1:
                self._load.kept.add(eviction.job)  # Or its end would hide what was left.
                struck.append(eviction)
                return True
            return False

        self._provoke(self._wire.call_after(begins, action))
        self.left_half_evicted += struck[-1] in self._ledger.half_evicted()
        if self._chance.random() < 0.5:
            self._load.end_preemptors()

    def _provoke(self, struck):
        self._load.provoke_an_eviction(unless=struck.is_set)
        self._await(struck)

    def _refuse_deletions(self):
        self._wire.refuse_all(victim_of, 503)

    def _resume_past_the_lease(self, process):
        time.sleep(LEASE_SECONDS + self._chance.uniform(0.5, 3))
        process.send_signal(signal.SIGCONT)

    def _miss(self, path, count):
        struck = self._wire.miss_deletions(path, count)
        self._await(struck)
        time.sleep(0.2)  # The other replica's watch is at the same event.

    def _await_in_moves(self, struck):
        self._await(struck, unless=lambda: self._moves.problems)  # No more moves come after one.

    def _await(self, *events, unless=lambda: False):
        for event in events:
            has_struck = any(event.is_set() or unless() for _ in polls(90))
            assert has_struck, "the fault never struck: nothing is being scheduled"
