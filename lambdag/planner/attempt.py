"""A scheduling attempt that can outlast a cycle. Events are handled while it is suspended."""

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from lambdag.cluster.changes import Changes
from lambdag.cluster.state import Cluster
from lambdag.cluster.topology.tree import Tree
from lambdag.cluster.transaction import Transaction
from lambdag.kernels.jit import Ints
from lambdag.planner import actions
from lambdag.planner.queue.queue import Queue, QueuedPod, SubQueue
from lambdag.planner.steps import Budget, Steps


class Attempt:
    """The attempt of one pod, or of its gang.

    Until it is decided it may be cancelled: its trial is undone, and its pods stay in the queue.
    That happens whenever one of them leaves the queue or is edited, so the work need not check.
    """

    def __init__(
        self,
        cluster: Cluster,
        queue: Queue,
        head: QueuedPod,
        work: Callable[["Attempt"], Steps[list[actions.Action]]],
    ) -> None:
        self._cluster = cluster
        self._queue = queue
        self.head = head
        self.priority = head.pod.priority
        self.uids = {head.pod.uid}
        self.planned: list[actions.Action] = []  # For the cycle to take, even if it is cancelled.
        self.now = -math.inf  # As of the cycle that runs it.
        self.was_suspended = False
        self.is_decided = False  # From then on the work itself must allow for pods that leave.
        self.is_cancelled = False
        self.transaction: Transaction | None = None
        self._tree: Tree | None = None
        self._other_log = Changes()  # While it runs, that of the events; otherwise its own.
        self._generations = 0, 0
        self._changed_rows: set[int] = set()
        self._steps = self._run(work(self))

    @contextlib.contextmanager
    def trial(self) -> Iterator[Transaction]:
        """A transaction that may be suspended. Until it ends, the work sees today's domains."""
        with Transaction(self._cluster) as self.transaction:
            self._tree = self._cluster.topology.tree
            try:
                yield self.transaction
            finally:
                self.transaction = None
                self.see_current_tree()

    def see_current_tree(self) -> None:
        self._tree = self._cluster.topology.pinned = None

    def take_changed_rows(self) -> Ints:
        """The nodes that events have changed, or whose pods they have, since the last call."""
        rows, self._changed_rows = self._changed_rows, set()
        return np.array(sorted(rows), np.int64)

    def go_on(self, budget: Budget, now: float) -> bool:
        """Work until it has ended, or else the budget is spent. True if it has ended."""
        cluster, self.now = self._cluster, now
        clocks = cluster.table.clock, cluster.placed.clock
        if self.was_suspended:
            cluster.changes.swap(self._other_log)
            cluster.topology.pinned, self._queue.on_remove = self._tree, None
            cluster.table.reuses_rows = True
            for clock, generation in zip(clocks, self._generations, strict=True):
                self._changed_rows.update(clock.changed_since(generation).tolist())
        if budget.spend_on(self._steps):
            cluster.changes.opened_rows += self._other_log.opened_rows
            cluster.changes.keys += self._other_log.keys
            return True
        if self.transaction is not None:
            self.transaction.suspend()
            cluster.table.reuses_rows = False
        cluster.changes.swap(self._other_log)
        cluster.topology.pinned, self._queue.on_remove = None, self._note_removal
        self.was_suspended, self._generations = True, (clocks[0].generation, clocks[1].generation)
        return False

    def cancel(self) -> None:
        """Have it end without a result, unless it is too late for that."""
        self.is_cancelled |= not self.is_decided

    def _note_removal(self, uid: str) -> None:
        if uid in self.uids:
            self.cancel()
            if self.transaction is not None:
                self.transaction.undo_for(uid)

    def _run(self, work: Steps[list[actions.Action]]) -> Steps[None]:
        try:
            while not self.is_cancelled:
                yield next(work)
        except StopIteration as done:
            self.planned += done.value
            self.head.has_yielded = False
            return
        if self.transaction is not None:
            yield from self.transaction.rollback_in_steps(self.transaction.start)
        work.close()
        if self.head.sub_queue is SubQueue.ACTIVE:  # Its batch may have set it aside.
            self._queue.activate(self.head)
