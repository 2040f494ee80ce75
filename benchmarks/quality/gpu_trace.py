"""Whole GPUs, with the nodes and pods of Alibaba's production trace."""

import csv
import itertools
import random
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.quality.simulation import CONFIG, Figures, SimulatedCluster, make_node, make_pod
from lambdag.config.config import Config
from lambdag.model.errors import BadInput

GPU = "nvidia.com/gpu"
NODE_FILE, POD_FILE = "openb_node_list_all_node.csv", "openb_pod_list_multigpu50.csv"
LARGE = 8
ROUNDS, FIRST_MEASURED_ROUND, TURNOVER = 50, 26, 0.1


class Size(NamedTuple):
    """The resources of a node, or the requests of a pod."""

    millicores: int
    mebibytes: int
    gpus: int

    @property
    def listed(self) -> dict[str, object]:
        return {"cpu": f"{self.millicores}m", "memory": f"{self.mebibytes}Mi", GPU: self.gpus}


class Trace(NamedTuple):
    """The nodes and pods of a recorded cluster."""

    nodes: list[Size]
    pods: list[Size]

    @property
    def gpu_nodes(self) -> list[Size]:
        return [node for node in self.nodes if node.gpus]


def read_trace(data: Path) -> Trace:
    """From that folder, or from `openb` within it."""
    folder = data / "openb" if (data / "openb").is_dir() else data
    return Trace(_sizes(folder / NODE_FILE, "gpu"), _sizes(folder / POD_FILE, "num_gpu"))


def fill(profile: str, trace: Trace, seed: int, config: Config = CONFIG) -> Figures:
    """Pods arrive one at a time, until they ask for every GPU."""
    cluster, pods = (
        _cluster(trace.nodes, profile, config),
        random.Random(seed).sample(trace.pods, len(trace.pods)),
    )
    sizes = _up_to(sum(node.gpus for node in trace.nodes), pods)
    large = _offer(cluster, {f"p{number}": size for number, size in enumerate(sizes)})
    return {"gpus": cluster.percent(GPU), "large": 100 * statistics.fmean(large)}


def churn_rounds(
    trace: Trace, load: float, seed: int
) -> Iterator[tuple[list[str], dict[str, Size]]]:
    """The pods that leave and those that arrive, in each of endless rounds."""
    arriving, leaving = random.Random(seed), random.Random(f"leaving {seed}")
    staying: list[str] = []  # Refused pods too, so that every profile meets the same departures.
    numbers, stream = itertools.count(), (arriving.choice(trace.pods) for _ in itertools.count())
    demand = load * sum(node.gpus for node in trace.nodes)
    for wanted in itertools.chain([demand], itertools.repeat(TURNOVER * demand)):
        leavers = dict.fromkeys(uid for uid in staying if leaving.random() < TURNOVER)
        arrivals = {f"p{next(numbers)}": size for size in _up_to(wanted, stream)}
        staying = [uid for uid in staying if uid not in leavers] + list(arrivals)
        yield list(leavers), arrivals


def churn(profile: str, trace: Trace, load: float, seed: int, config: Config = CONFIG) -> Figures:
    cluster = _cluster(trace.gpu_nodes, profile, config)
    large, allocated, packed = list[bool](), list[float](), list[float]()
    rounds = itertools.islice(churn_rounds(trace, load, seed), ROUNDS)
    for round_number, (leavers, arrivals) in enumerate(rounds, start=1):
        for uid in leavers:
            cluster.remove(uid)
        outcomes = _offer(cluster, arrivals)
        if round_number >= FIRST_MEASURED_ROUND:
            large += outcomes
            allocated.append(cluster.percent(GPU))
            packed.append(cluster.percent(GPU, among=cluster.occupied()))
    return {
        "gpus": statistics.fmean(allocated),
        "large": 100 * statistics.fmean(large),
        "packed": statistics.fmean(packed),
    }


def _cluster(nodes: list[Size], profile: str, config: Config) -> SimulatedCluster:
    return SimulatedCluster(
        [make_node(f"n{i}", size.listed) for i, size in enumerate(nodes)], profile, config
    )


def _up_to(gpus: float, pods: Iterable[Size]) -> Iterator[Size]:
    for pod in pods:
        yield pod
        if (gpus := gpus - pod.gpus) <= 0:
            return


def _offer(cluster: SimulatedCluster, arrivals: dict[str, Size]) -> list[bool]:
    """Drops a refused pod. Returns whether each large pod was placed."""
    large = []
    for name, size in arrivals.items():
        pod = make_pod(name, size.listed)
        if not (is_placed := cluster.offer(pod)):
            cluster.remove(pod.uid)
        if size.gpus == LARGE:
            large.append(is_placed)
    return large


def _sizes(path: Path, gpu_column: str) -> list[Size]:
    columns = ("cpu_milli", "memory_mib", gpu_column)
    try:
        with path.open(encoding="utf-8-sig") as lines:
            sizes = [Size(*(int(row[each]) for each in columns)) for row in csv.DictReader(lines)]
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except (KeyError, TypeError, ValueError, csv.Error):
        raise BadInput(
            f"{path}: expected UTF-8 CSV with integers in {', '.join(columns)}"
        ) from None
    if not any(each.gpus == LARGE for each in sizes):
        raise BadInput(f"{path}: no row has {LARGE} GPUs")
    return sizes
