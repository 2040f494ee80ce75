"""Prometheus metrics, under kube-scheduler's names and buckets so that its dashboards work."""

import functools
from collections.abc import Callable
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from lambdag.operator.status.move_metrics import MoveMetrics
from lambdag.planner import actions, queries
from lambdag.planner.scheduler import Scheduler

_MANY_ATTEMPTS = 15
_BY_RESULT = ("result", "profile")


def _doubling(first: float, count: int) -> list[float]:
    return [first * 2**step for step in range(count)]


@functools.lru_cache(maxsize=256)
def _series(metric: Counter | Histogram, *labels: str) -> Any:
    return metric.labels(*labels)


class Metrics:
    """Every series that the operator exports. `planner` gives the scheduler now in use."""

    def __init__(self, scheduler_name: str, planner: Callable[[], Scheduler]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter = functools.partial(Counter, registry=registry)
        histogram = functools.partial(Histogram, registry=registry)
        self._attempts = counter(
            "scheduler_schedule_attempts", "Attempts to schedule a pod, by result.", _BY_RESULT
        )
        self._attempt_seconds = histogram(
            "scheduler_scheduling_attempt_duration_seconds",
            "Time of one attempt: planning, and the binding if there is one.",
            _BY_RESULT,
            buckets=_doubling(0.001, 15),
        )
        self._pod_seconds = histogram(
            "scheduler_pod_scheduling_sli_duration_seconds",
            "Time from entering the queue, or losing the last gate, to being bound.",
            ["attempts"],
            buckets=_doubling(0.01, 20),
        )
        self._pod_attempts = histogram(
            "scheduler_pod_scheduling_attempts",
            "Attempts that a pod needed to be bound.",
            buckets=_doubling(1, 5),
        )
        self._preemptions = counter(
            "scheduler_preemption_attempts", "Searches for pods to preempt."
        )
        self._victims = histogram(
            "scheduler_preemption_victims",
            "Victims chosen by one preemption.",
            buckets=_doubling(1, 7),
        )
        self._collision_waits = histogram(
            "lambdag_collision_wait_seconds",
            "Time that a pod waited for other schedulers' pods to land, if it waited at all.",
            buckets=_doubling(0.002, 15),
        )
        self.dropped_events = counter(
            "lambdag_events_dropped",
            "Events that were not written: too many waited, or the API server refused them.",
        )
        self.lost_rooms = counter(
            "lambdag_preemption_rooms_lost",
            "Times that a pod or gang had evicted pods, and needed more victims all the same.",
        )
        self.stand_ins = self._gauge("stand_ins", "Pods that hold room against kube-scheduler.")
        self.failed_holds = counter(
            "lambdag_hold_failures", "Times that a stand-in could not be made or refreshed."
        )
        self.moves = MoveMetrics(registry)
        self.skipped_pools = self._gauge(
            "device_pools_skipped",
            "Pools of devices that are not used, because they are incomplete or inconsistent.",
        )
        self.config_is_current = self._gauge(
            "config_last_reload_successful",
            "0 while the config file is refused, and an earlier one is in use.",
        )
        self.config_is_current.set(1)
        pending = Gauge(
            "scheduler_pending_pods", "Waiting pods, by queue.", ["queue"], registry=registry
        )
        for name in queries.SUB_QUEUES:
            size = functools.partial(lambda name: queries.queue_size(planner(), name), name)
            pending.labels(name).set_function(size)
        assumed = self._gauge("bookings", "Pods with room held that no watch shows bound yet.")
        assumed.set_function(lambda: queries.assumed_count(planner()))
        waiting = self._gauge("collision_waits", "Pods that wait for other schedulers' to land.")
        waiting.set_function(lambda: queries.collision_wait_count(planner()))
        self.leads = self._gauge("leader", "1 while this replica may bind pods.")
        self.is_fit = self._gauge("ready", "1 while this replica is in sync, warm and not stuck.")
        self.standby_leads = self._gauge("standby_leads", "1 while the standby holds the Lease.")
        self.standby_ready = self._gauge("standby_ready", "Pods of the standby that are Ready.")
        self.standby_lag = self._gauge(
            "standby_releases_behind",
            "Minor releases that the standby is behind the API server. NaN if its tag names none.",
        )
        self.certificate_fails = self._gauge(
            "webhook_certificate_failing", "1 while the self-signed certificate cannot be kept."
        )
        self.admissions = self._by_result(
            "admissions",
            "New pods that the webhook saw.",
            *("taken", "strict", "exempt", "unhealthy", "unsupported", "error"),
        )
        self.dry_run_plans = self._by_result(
            "dry_run_plans", "Pods that a dry run has planned.", "placed", "refused"
        )
        self.dry_run_comparisons = self._by_result(
            "dry_run_comparisons",
            "Pods that their own scheduler has bound, by what the dry run had planned.",
            *("same_node", "other_node", "refused", "not_planned"),
        )
        # A rate or an alert needs the series to exist before the first attempt.
        for result in ("scheduled", "unschedulable", "error"):
            self._attempts.labels(result, scheduler_name)
            self._attempt_seconds.labels(result, scheduler_name)

    def count_bound(self, bind: actions.Bind, now: float) -> None:
        self._count_attempt("scheduled", bind.pod.scheduler_name, now - bind.planned_at)
        attempts = str(bind.attempts) if bind.attempts < _MANY_ATTEMPTS else f"{_MANY_ATTEMPTS}+"
        _series(self._pod_seconds, attempts).observe(now - bind.queued_at)
        self._pod_attempts.observe(bind.attempts)
        if bind.collision_wait:
            self._collision_waits.observe(bind.collision_wait)

    def count_failure(self, mark: actions.MarkUnschedulable, seconds: float) -> None:
        result = "error" if mark.failure.reason == actions.SCHEDULER_ERROR else "unschedulable"
        self._count_attempt(result, mark.pod.scheduler_name, seconds)
        self._preemptions.inc(mark.tried_preemption)
        if mark.victims:
            self._victims.observe(len(mark.victims))

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"lambdag_{name}", meaning, registry=self.registry)

    def _by_result(self, name: str, meaning: str, *results: str) -> Counter:
        counter = Counter(f"lambdag_{name}", meaning, ["result"], registry=self.registry)
        for result in results:
            counter.labels(result)
        return counter

    def _count_attempt(self, result: str, profile: str, seconds: float) -> None:
        _series(self._attempts, result, profile).inc()
        _series(self._attempt_seconds, result, profile).observe(seconds)
