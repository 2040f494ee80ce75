"""What has changed since the planner last looked, so that it retries only the pods concerned."""

from collections.abc import Hashable

# A topic is whatever names a piece of state: a census query, a term, a token, a kind of object,
# or a kind and a key.
ChangeKey = Hashable
NODES: ChangeKey = "nodes"
NOMINEES: ChangeKey = "nominees"  # One of our nominations has ended or been set back.
REMOTE_DEVICES: ChangeKey = "remote devices"  # One that several nodes reach has been freed.


class Changes:
    def __init__(self) -> None:
        self.opened_rows: set[int] = set()  # They may now take a pod that they refused.
        self.change_keys: set[ChangeKey] = set()

    def __bool__(self) -> bool:
        return bool(self.opened_rows or self.change_keys)

    def take(self) -> tuple[set[int], set[ChangeKey]]:
        taken = self.opened_rows, self.change_keys
        self.opened_rows, self.change_keys = set(), set()
        return taken
