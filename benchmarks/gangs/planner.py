"""The real planner, on the benchmark's tree and clock."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from benchmarks.gangs.jobs import NODE_COUNT, SPANS, Job
from benchmarks.quality.simulation import make_node, make_pod
from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.config.network_settings import GangSettings, TopologySettings
from lambdag.model.gangs.sources.label import LabelSource
from lambdag.model.gangs.spec import GangId, Membership, TopologyConstraint
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events
from lambdag.planner.scheduler import Scheduler

LABELS = ("leaf", "spine", "block")
WHOLE_NODE = {"cpu": 96, "memory": "1Ti", "nvidia.com/gpu": 8}


def on_tree(node_count: int, gangs: GangSettings) -> Scheduler:
    scheduler = Scheduler(Config(topology=TopologySettings(labels=LABELS), gangs=gangs))
    nodes = [
        make_node(
            str(n),
            WHOLE_NODE,
            {key: str(n // span) for key, span in zip(LABELS, SPANS, strict=True)},
        )
        for n in range(node_count)
    ]
    scheduler.handle(events.NodesListed(nodes), 0.0)
    return scheduler


def gang_of(name: str, size: int, tier: int | None, requests: dict[str, object]) -> list[Pod]:
    topology = None if tier is None else TopologyConstraint("hard", tier)
    member = Membership(GangId(LabelSource.name, "default", name), size, topology)
    return [make_pod(f"{name}-{rank}", requests, member=member) for rank in range(size)]


class Planner:
    """Bindings land at once. The clock drives backoffs and reservations, as in the operator."""

    def __init__(self, gangs: GangSettings) -> None:
        self._scheduler = on_tree(NODE_COUNT, gangs)
        self._jobs: dict[str, Job] = {}

    def offer(self, job: Job, now: float) -> None:
        self._jobs[str(job.number)] = job
        for pod in gang_of(str(job.number), job.size, job.tier, WHOLE_NODE):
            self._scheduler.handle(events.PendingPodSeen(pod), now)

    def finish(self, job: Job, now: float) -> None:
        for rank in range(job.size):
            self._scheduler.handle(events.BoundPodGone(f"{job.number}-{rank}"), now)

    def next_deadline(self) -> float:
        return self._scheduler.next_plan()

    def start_jobs(self, now: float) -> Iterator[tuple[Job, list[int]]]:
        nodes: defaultdict[str, list[int]] = defaultdict(list)
        while self._scheduler.next_plan() <= now:
            for action in self._scheduler.handle(events.Plan(DEFAULT_BATCH), now):
                if isinstance(action, actions.Bind):
                    bound = msgspec.structs.replace(action.pod, node_name=action.node_name)
                    self._scheduler.handle(events.BoundPodSeen(bound), now)
                    nodes[bound.name.partition("-")[0]].append(int(action.node_name))
        return ((self._jobs.pop(name), taken) for name, taken in nodes.items())
