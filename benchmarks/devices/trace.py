"""The GPU nodes and the pod lists of Alibaba's production trace, with shares and models."""

import csv
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from lambdag.model.errors import BadInput

T = TypeVar("T")
WHOLE = 1000
LOAD = 1.3
# The share of GPU capacity that FGD allocates, in percent: Weng et al., USENIX ATC 2023.
PAPER = {
    "default": 95.39,
    "multigpu50": 97.18,
    "cpu250": 93.41,
    "gpushare100": 86.90,
    "gpuspec33": 94.55,
}


class Machine(NamedTuple):
    """A node of the trace."""

    millicores: int
    mebibytes: int
    gpus: int
    model: str


class Task(NamedTuple):
    """A pod of the trace."""

    millicores: int
    mebibytes: int
    gpus: int
    share: int  # Of each of them.
    models: tuple[str, ...]  # Empty for any.

    @property
    def demand(self) -> int:
        return self.gpus * self.share


def read_machines(data: Path) -> list[Machine]:
    def machine(row: dict[str, str]) -> Machine:
        return Machine(*(int(row[key]) for key in ("cpu_milli", "memory_mib", "gpu")), row["model"])

    return _rows(data, "openb_node_list_gpu_node.csv", machine)


def read_tasks(data: Path, name: str) -> list[Task]:
    def task(row: dict[str, str]) -> Task:
        amounts = (int(row[key]) for key in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"))
        models = set((row.get("gpu_spec") or "").split("|")) - {""}
        return Task(*amounts, tuple(sorted(models)))

    tasks = _rows(data, f"openb_pod_list_{name}.csv", task)
    if not any(each.demand for each in tasks):
        raise BadInput(f"the pod list {name} asks for no GPU")
    return tasks


def arrivals(tasks: list[Task], machines: list[Machine], seed: int) -> list[Task]:
    """Shuffled, then cut or lengthened with random copies, until they ask for 130% of the GPUs."""
    chance, wanted = random.Random(seed), LOAD * WHOLE * sum(each.gpus for each in machines)
    chosen, demand = chance.sample(tasks, len(tasks)), sum(each.demand for each in tasks)
    while demand > wanted:
        demand -= chosen.pop().demand
    while demand + (copy := chance.choice(tasks)).demand <= wanted:
        chosen.append(copy)
        demand += copy.demand
    return chosen


def _rows(data: Path, name: str, read: Callable[[dict[str, str]], T]) -> list[T]:
    """From that folder, or from `openb` within it."""
    path = (data / "openb" if (data / "openb").is_dir() else data) / name
    try:
        with path.open(encoding="utf-8-sig") as lines:
            rows = [read(row) for row in csv.DictReader(lines)]
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except KeyError as error:
        raise BadInput(f"{path}: expected comma-separated values with the column {error}") from None
    except (TypeError, ValueError, csv.Error):
        raise BadInput(f"{path}: expected UTF-8 CSV with integer amounts") from None
    if not rows:
        raise BadInput(f"{path}: it has no rows")
    return rows
