"""What has changed since the planner last looked, so that it retries only the pods concerned."""

from collections.abc import Hashable

# A topic is whatever names a piece of state: a census query, a term, a token, a kind of object,
# or a kind and a key.
Topic = Hashable
NODES: Topic = "nodes"
NOMINEES: Topic = "nominees"  # One of our nominations has ended or been set back.
REMOTE_DEVICES: Topic = "remote devices"  # One that several nodes reach has been freed.


class Changes:
    def __init__(self) -> None:
        self.opened_rows: set[int] = set()  # They may now take a pod that they refused.
        self.topics: set[Topic] = set()

    def __bool__(self) -> bool:
        return bool(self.opened_rows or self.topics)

    def take(self) -> tuple[set[int], set[Topic]]:
        taken = self.opened_rows, self.topics
        self.opened_rows, self.topics = set(), set()
        return taken
