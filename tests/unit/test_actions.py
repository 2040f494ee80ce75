"""Every action of the planner is handled by each of the three that carry actions out."""

from typing import get_args

import pytest
from structlog.testing import CapturingLogger

from lambdag.config.config import Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.gangs.sources.volcano import VolcanoSource
from lambdag.model.gangs.spec import GangId
from lambdag.model.moves.history import NO_HISTORY
from lambdag.model.moves.plan import MovePlan
from lambdag.model.moves.progress import Progress
from lambdag.model.pods.eviction_mark import EvictionMark
from lambdag.model.pods.pod import SchedulingFailure
from lambdag.offline.api_server.server import SimulatedApiServer
from lambdag.operator.dry_run import DryRun
from lambdag.operator.status.metrics import Metrics
from lambdag.operator.writers.applier import Applier
from lambdag.operator.writers.guard import WriteGuard
from lambdag.operator.writers.recorder import Recorder
from lambdag.operator.writers.turns import Tenants
from lambdag.planner import actions, events
from tests.unit.harness import node, pod

POD = pod("p")
FAILURE = SchedulingFailure(actions.UNSCHEDULABLE, "no room")
MARK = EvictionMark("GangReleased", "lambda-g", "first", "")
# With the events that the simulated API server answers.
ACTIONS = [
    (actions.Bind(POD, "n", 1, 0.0, 0.0, ""), []),
    (actions.Nominate(POD, "n"), [events.NominationWritten]),
    (actions.ClaimVolumes(POD, "n", ()), [events.VolumesClaimed]),
    (actions.ClaimDevices(POD, "n", (), 1), [events.DevicesWritten]),
    (actions.ReleaseDevices(POD, FAILURE, ()), []),
    (actions.Withdraw(POD), [events.BindFailed]),
    (actions.MarkUnschedulable(POD, FAILURE, announce=True), []),
    (actions.Verify(POD), []),
    (actions.Warn(POD, actions.INVALID_PROFILE, "no such profile"), []),
    (actions.EvictStaleGang(GangId(VolcanoSource.name, "default", "g"), (POD,), "stale"), []),
    (actions.MarkStarted((POD,)), []),
    (actions.FinishEviction(MARK, (POD,)), []),
    (actions.CancelEviction(MARK, (POD,)), []),
    (actions.Evict("plan", POD), []),
    (actions.WriteProgress(MovePlan(goal="pending", clearings=()), Progress(id="plan")), []),
    (actions.SetMoveTaint("n", None), []),
    (actions.WriteHistory(NO_HISTORY), []),
]


def simulated(*pods):
    return SimulatedApiServer(Snapshot([node("n")], list(pods)), Config())


def dry_run():
    return DryRun(None, Config(), (), None, Metrics("lambda-g", None))._answer


def applier():
    guard = WriteGuard(simulated().scheduler, None, None)
    submit = Applier(
        None, "lambda-g", guard, Tenants(), Metrics("lambda-g", None), None, None, None
    ).submit
    return lambda action: submit([action], 0.0)


@pytest.mark.parametrize("make", [lambda: simulated().apply, dry_run, applier])
def test_every_action_is_handled_and_an_unknown_one_is_refused(make):
    assert {type(action) for action, _ in ACTIONS} == set(get_args(actions.Action))
    carry_out = make()
    for action, _ in ACTIONS:
        carry_out(action)
    with pytest.raises(AssertionError, match="unreachable"):
        carry_out(object())


@pytest.mark.parametrize(("action", "answers"), ACTIONS)
def test_the_simulated_api_server_answers_each_action(action, answers):
    assert list(map(type, simulated().apply(action))) == answers


@pytest.mark.parametrize("replies", [True, False])
def test_victims_are_recorded_at_once_but_leave_only_with_replies(replies):
    server = simulated(pod("low", {"cpu": 4}, nodeName="n"))
    server.send(events.PendingPodSeen(pod("high", priority=1)))
    server.send(events.Plan(1), replies=replies)
    assert server.victims == {"default/high": ["default/low"]}
    assert ("low" in server.scheduler.cluster.placements) is not replies


@pytest.mark.parametrize(
    ("subject", "line", "field", "has_event"),
    [
        (POD, "ignoring an annotation", {"pod": "default/p"}, True),
        (actions.ObjectRef("Node", "x"), "ignoring a declared capacity", {"node": "x"}, False),
        (actions.ObjectRef("DevicePool", "x"), "skipping a pool of devices", {"pool": "x"}, False),
        (actions.ObjectRef("HyperNode", "x", "u"), "a HyperNode is invalid", {"name": "x"}, True),
    ],
)
def test_the_operator_logs_each_warning(subject, line, field, has_event, monkeypatch):
    log, recorded = CapturingLogger(), []
    monkeypatch.setattr("lambdag.operator.writers.applier.log", log)
    monkeypatch.setattr(Recorder, "record", lambda _, event: recorded.append(event))
    applier()(actions.Warn(subject, "Reason", "why"))
    assert log.calls == [("warning", (line,), field | {"message": "why"})]
    assert [(e.type, e.reason, e.note) for e in recorded] == [
        ("Warning", "Reason", "why")
    ] * has_event


@pytest.mark.parametrize("reason", [actions.NO_ROOM_FOR_FOLLOWERS, actions.GANG_NOT_INFERRED])
def test_a_warning_about_a_job_is_not_logged_as_one_about_an_annotation(reason, monkeypatch):
    monkeypatch.setattr("lambdag.operator.writers.applier.log", log := CapturingLogger())
    monkeypatch.setattr(Recorder, "record", lambda *_: None)
    applier()(actions.Warn(POD, reason, "why"))
    assert "annotation" not in log.calls[0].args[0]
