"""The API server's own record of who wrote what, and when."""

import contextlib
import datetime
import itertools
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from lambdag.sandbox.control_plane import open_sandbox

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {
            "level": "Metadata",
            "userGroups": ["system:serviceaccounts"],
            "verbs": ["create", "update", "patch", "delete"],
        }
    ],
}
_BOUND = ("pods/binding", 201)


class Write(NamedTuple):
    """One request of a service account."""

    begun: float
    ended: float
    account: str
    token: str  # Each process has its own.
    resource: str
    name: str
    code: int


class AuditLog:
    """Reads the API server's audit log."""

    def __init__(self, path):
        self._path = path
        self._skipped = 0

    def forget(self):
        self._skipped += len(self.writes())

    def writes(self):
        lines = self._path.read_text().split("\n")[self._skipped : -1]
        return sorted(_write(json.loads(line)) for line in lines)

    def bindings(self):
        return [each for each in self.writes() if (each.resource, each.code) == _BOUND]

    def terms(self):
        """The bindings, grouped into unbroken runs of one process."""
        return [list(run) for _, run in itertools.groupby(self.bindings(), lambda w: w.token)]

    def overlaps(self, seconds=1):
        """Where lambdag and the standby bound pods so close together that both must have run."""
        return [
            f"{a.account} bound {a.name}, and {b.begun - a.ended:.2f} s later {b.account} {b.name}"
            for a, b in itertools.pairwise(self.bindings())
            if a.account != b.account and b.begun < a.ended + seconds
        ]


@contextlib.contextmanager
def open_audited_sandbox():
    with tempfile.TemporaryDirectory() as folder:
        policy, log = Path(folder) / "policy.json", Path(folder) / "audit.log"
        policy.write_text(json.dumps(POLICY))
        log.touch()
        flags = f"--audit-policy-file={policy}", f"--audit-log-path={log}"
        with open_sandbox(*flags) as sandbox:
            sandbox.start_kubelet(runs_pods=False)
            yield sandbox, AuditLog(log)


def _write(event):
    target, user = event["objectRef"], event["user"]
    times = (event[key] for key in ("requestReceivedTimestamp", "stageTimestamp"))
    return Write(
        *(datetime.datetime.fromisoformat(each).timestamp() for each in times),
        account=user["username"].rpartition(":")[2],
        token=user["extra"]["authentication.kubernetes.io/credential-id"][0],
        resource="/".join(filter(None, (target["resource"], target.get("subresource")))),
        name=target.get("name", ""),
        code=event["responseStatus"]["code"],
    )
