"""A SparkApplication stands for its driver, and for the executors that it starts with."""

import copy
import itertools
import re
from collections.abc import Iterator

import msgspec

from lambdag.inputs.creation_order import After
from lambdag.inputs.jobs.cron_job import SCHEDULE_SUSPENDED
from lambdag.inputs.jobs.expansion import (
    FINISHED,
    SUSPENDED,
    Existing,
    JobKind,
    Made,
    Member,
    Pods,
    file_kind,
    is_active,
    owned_by,
    pod_from,
)
from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs.spec import checked_count, whole_number
from lambdag.model.values import quantity
from lambdag.model.workloads.spark import EXECUTOR_ID, ROLE, RUN

_VERSION = "sparkoperator.k8s.io/v1beta2"
_NAME, _SCHEDULE = "sparkoperator.k8s.io/app-name", "sparkoperator.k8s.io/scheduled-app-name"
_ENDINGS = ("COMPLETED", "FAILED")
_LEAST_OVERHEAD_MIB = 384
_SIZE = re.compile(r"([0-9]{1,18})(?:([kmgtp])i?b?|(b))?")


class _Gpu(wire.Fields):
    name: str
    quantity: wire.Count


class _Role(wire.PodSpec):
    """The driver or the executors. It has several fields of a pod's spec, under the same names."""

    template: wire.Pod = msgspec.field(default_factory=wire.Pod)
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    instances: wire.Count | None = None
    cores: wire.Count | None = None
    core_request: str = ""
    memory: str = ""
    memory_overhead: str = ""
    gpu: _Gpu | None = None
    sidecars: list[wire.Container] = []
    volume_mounts: list[wire.Named] = []


class _DynamicAllocation(wire.Fields):
    enabled: bool = False
    initial_executors: wire.Count = 0
    min_executors: wire.Count = 0


class _Spec(wire.Fields):
    driver: _Role
    executor: _Role
    type: str = ""
    image: str = ""
    spark_conf: dict[str, str] = {}
    memory_overhead_factor: str = ""
    dynamic_allocation: _DynamicAllocation = msgspec.field(default_factory=_DynamicAllocation)
    node_selector: dict[str, str] = {}
    volumes: list[wire.Volume] = []
    suspend: bool = False


class _State(wire.Fields):
    state: str = ""


class _Status(wire.Fields):
    application_state: _State = msgspec.field(default_factory=_State)


class _Application(wire.Object, kw_only=True):
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


class _ScheduleSpec(wire.Fields):
    template: _Spec
    suspend: bool = False


class _Schedule(wire.Object, kw_only=True):
    spec: _ScheduleSpec


def _make(found: _Application, existing: Existing, field: str = "spec") -> Iterator[Made]:
    metadata, spec, pods = found.metadata, found.spec, existing.pods(found, _NAME)
    drivers = [each for each in pods if each.metadata.labels.get(ROLE) == "driver"]
    has_exited = any(each.status.finished for each in drivers)
    if (is_finished := has_exited or _has_ended(found)) or spec.suspend:
        yield FINISHED if is_finished else SUSPENDED
        return
    run = next((p.metadata.labels[RUN] for p in pods if RUN in p.metadata.labels), metadata.name)
    executors = [p for p in pods if p.metadata.labels.get(ROLE) == "executor" and is_active(p)]
    taken = {each.metadata.labels.get(EXECUTOR_ID) for each in pods}
    ids = (each for each in map(str, itertools.count(1)) if each not in taken)
    lacking = max(
        checked_count("the number of executors", _executor_count(spec)) - len(executors), 0
    )
    members = {
        "driver": [] if drivers else [Member(f"{metadata.name}-driver")],
        "executor": [
            Member(f"{metadata.name}-exec-{each}", {EXECUTOR_ID: each})
            for each in itertools.islice(ids, lacking)
        ],
    }
    driver = drivers[0].metadata.name if drivers else f"{metadata.name}-driver"
    for name, role in (("driver", spec.driver), ("executor", spec.executor)):
        owned = owned_by(_APPLICATIONS, metadata)
        if role is spec.executor:
            owned.owner_references = [wire.OwnerReference("Pod", driver, "", True, "v1")]
        labels = metadata.labels | role.labels | {RUN: run, ROLE: name}
        labels |= dict.fromkeys((_NAME, "spark-app-name"), metadata.name)
        pod = pod_from(role.template, owned, labels, role.annotations, pods)
        _fill_in(pod.spec, spec, copy.deepcopy(role), _requests(spec, name, role, field))
        yield Pods(pod, f"{field}.{name}", members[name])
    yield After({RUN: run, ROLE: "executor"}, [{RUN: run, ROLE: "driver"}])


def _has_ended(found: _Application) -> bool:
    return found.status.application_state.state in _ENDINGS


def _executor_count(spec: _Spec) -> int:
    def setting(key: str) -> int | None:
        return whole_number(spec.spark_conf.get(f"spark.{key}", ""))

    count, dynamic = spec.executor.instances, spec.dynamic_allocation
    count = setting("executor.instances") if count is None else count
    if dynamic.enabled or spec.spark_conf.get("spark.dynamicAllocation.enabled") == "true":
        stated = (setting(f"dynamicAllocation.{key}Executors") or 0 for key in ("initial", "min"))
        return max(count or 0, dynamic.initial_executors, dynamic.min_executors, *stated)
    return 1 if count is None else count


def _fill_in(pod: wire.PodSpec, spec: _Spec, role: _Role, requests: wire.Quantities) -> None:
    """Adds to the template what Spark and the operator's webhook add."""
    pod.containers = pod.containers or [wire.Container("spark", spec.image)]
    is_spark = (each for each in pod.containers if each.name.startswith("spark-kubernetes-"))
    next(is_spark, pod.containers[0]).resources.requests |= requests
    pod.containers += role.sidecars
    pod.init_containers += role.init_containers
    pod.node_selector |= spec.node_selector | role.node_selector
    pod.tolerations += role.tolerations
    pod.unknown_constraints += role.unknown_constraints
    mounted = {each.name for each in role.volume_mounts}
    pod.volumes += [each for each in spec.volumes if each.name in mounted]
    for name in ("affinity", "scheduler_name", "priority_class_name", "host_network"):
        if getattr(role, name) != getattr(wire.PodSpec(), name):
            setattr(pod, name, getattr(role, name))


def _requests(spec: _Spec, name: str, role: _Role, field: str) -> wire.Quantities:
    """The fields win over `sparkConf`."""
    settings, place = spec.spark_conf, f"{field}.{name}"
    cpu = role.core_request or settings.get(f"spark.kubernetes.{name}.request.cores")
    cpu = cpu or str(role.cores or settings.get(f"spark.{name}.cores", 1))
    quantity.parse_quantity(cpu, place, "coreRequest")
    memory = _mib(role.memory or settings.get(f"spark.{name}.memory", "1g"), f"{place}.memory")
    if overhead := role.memory_overhead or settings.get(f"spark.{name}.memoryOverhead"):
        memory += _mib(overhead, f"{place}.memoryOverhead")
    else:
        factor = settings.get(f"spark.{name}.memoryOverheadFactor") or spec.memory_overhead_factor
        factor = factor or settings.get("spark.kubernetes.memoryOverheadFactor", "")
        factor = factor or ("0.4" if spec.type in ("Python", "R") else "0.1")
        thousandths = quantity.parse_quantity(factor, field, "memoryOverheadFactor")
        memory += max(memory * thousandths // 1000, _LEAST_OVERHEAD_MIB)
    for key, applies in (
        ("spark.executor.pyspark.memory", spec.type == "Python"),
        ("spark.memory.offHeap.size", settings.get("spark.memory.offHeap.enabled") == "true"),
    ):
        if applies and name == "executor" and key in settings:
            memory += _mib(settings[key], f"{field}.sparkConf.{key}", is_in_bytes="offHeap" in key)
    gpus = {role.gpu.name: role.gpu.quantity} if role.gpu else {}
    return {quantity.CPU: cpu, quantity.MEMORY: f"{memory}Mi", **gpus}


def _mib(text: str, field: str, *, is_in_bytes: bool = False) -> int:
    """A size as Java writes it: `1g` is 1Gi. `is_in_bytes` is for a number with no unit."""
    if (match := _SIZE.fullmatch(text.strip().lower())) is None:
        raise BadInput(f"{field}: {text[:40]!r} is not a size such as 512m or 4g")
    unit = match[2] or match[3] or ("b" if is_in_bytes else "m")
    return int(match[1]) << 10 * "bkmgtp".index(unit) >> 20


def _make_run(found: _Schedule, existing: Existing) -> Iterator[Made]:
    """The next run, unless one is active."""
    runs = existing.children(_APPLICATIONS, _SCHEDULES.name, found)
    if found.spec.suspend:
        yield SCHEDULE_SUSPENDED
    elif all(map(_has_ended, runs)) and not any(map(is_active, existing.pods(found, _SCHEDULE))):
        metadata = owned_by(_SCHEDULES, found.metadata, f"{found.metadata.name}-next")
        metadata.labels = found.metadata.labels | {_SCHEDULE: found.metadata.name}
        yield from _make(
            _Application(metadata, spec=found.spec.template), existing, "spec.template"
        )


_APPLICATIONS = file_kind("SparkApplication", _VERSION, _Application)
_SCHEDULES = file_kind("ScheduledSparkApplication", _VERSION, _Schedule)
KINDS = [JobKind(_APPLICATIONS, _Application, _make), JobKind(_SCHEDULES, _Schedule, _make_run)]
