from lambdag.config.config import DEFAULT_BATCH
from lambdag.operator.batch_window import LONGEST_SECONDS, QUIET_SECONDS, BatchWindow


def after(*times, others_are_unbound=True):
    window = BatchWindow()
    for now in times:
        window.note_arrival(now, "a", others_are_unbound=others_are_unbound)
    return window


def test_a_lone_pod_never_waits():
    assert after(5).ends_at(waiting=1) < 0
    assert after(5, 6).ends_at(waiting=1) < 0
    assert after(5, 5.001, others_are_unbound=False).ends_at(waiting=1) < 0


def test_a_burst_is_planned_once_it_pauses_or_has_gone_on_for_long():
    assert after(5, 5.001).ends_at(waiting=2) == 5.001 + QUIET_SECONDS
    steady = after(*(5 + step / 100 for step in range(50)))
    assert steady.ends_at(waiting=50) == 5 + LONGEST_SECONDS


def test_a_full_batch_or_an_older_backlog_does_not_wait():
    assert after(*[5] * DEFAULT_BATCH).ends_at(waiting=DEFAULT_BATCH) < 0
    assert after(5, 5.001).ends_at(waiting=3) < 0


def test_a_plan_ends_the_burst():
    window = after(5, 5.001)
    window.note_plan()
    window.note_arrival(9, "a", others_are_unbound=True)
    assert window.ends_at(waiting=1) < 0


def test_a_burst_holds_up_no_pod_that_is_alone_in_its_namespace():
    window = after(5, 5.001)
    window.note_arrival(5.002, "b", others_are_unbound=True)
    assert window.ends_at(waiting=3) < 0
    window.note_plan()
    for namespace in "ab":
        window.note_arrival(5.003, namespace, others_are_unbound=True)
    assert window.ends_at(waiting=2) == 5.003 + QUIET_SECONDS
