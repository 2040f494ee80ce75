"""One process of the operator, as seen from outside."""

import json
from typing import NamedTuple

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from lambdag.sandbox.processes import Program
from tests.helpers import eventually


class Replica(NamedTuple):
    """A process of the operator, and the URL of its probes."""

    program: Program
    url: str

    def probe(self, path, seconds=120):
        return urllib3.request("GET", self.url + path, retries=False, timeout=seconds)

    def status(self, path, seconds=30):
        """None if it does not answer."""
        try:
            return self.probe(path, seconds).status
        except urllib3.exceptions.HTTPError:
            return None

    def wait_until_ready(self):
        self.program.wait_until(lambda: self.status("/readyz") == 200)
        return self

    def samples(self):
        families = text_string_to_metric_families(self.probe("/metrics").data.decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(
            sample.value
            for sample in self.samples()
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def leads(self):
        return self.status("/healthz") == 200 and self.metric("lambdag_leader") == 1

    def logs(self, event=None):
        lines = self.program.log.read_text().split("\n")[:-1]
        return [each for each in map(json.loads, lines) if event in (None, each["event"])]

    def stop(self):
        """Gracefully. Returns the exit code."""
        self.program.process.terminate()
        return self.exit_code()

    def exit_code(self):
        eventually(lambda: self.program.process.poll() is not None)
        return self.program.process.returncode
