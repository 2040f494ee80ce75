import pytest

from lambdag.planner.scheduler import Scheduler
from tests.unit import invariants


@pytest.fixture(autouse=True)
def check_invariants(monkeypatch):
    """Ends each test by checking the state of every scheduler that it made."""
    made, create = [], Scheduler.__init__

    def remember(scheduler, config, **options):
        create(scheduler, config, **options)
        made.append(scheduler)

    monkeypatch.setattr(Scheduler, "__init__", remember)
    yield
    for scheduler in made:
        invariants.check(scheduler)
