"""The simulation's schedules meet the faults that they are there for, and it catches one that runs twice."""

from collections import Counter

import pytest

from clew.adapters.avro.event_codec import decode
from clew.core.commands import restores as restore_commands
from clew.core.schedules.events import ScheduleReencrypted
from tests.simulation import restores, schedules
from tests.simulation.test_simulation import is_caught
from tests.simulation.world import simulate


@pytest.fixture(autouse=True)
def a_schedule_in_every_run(monkeypatch):
    monkeypatch.setattr(schedules, "SHARE_OF_RUNS", 1)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_occurrences_meet_steps_of_the_clock_and_overlap():
    seen = Counter()
    for seed in range(150):
        entries = (decode(value, at) for at, value in enumerate(simulate(seed).log.values, 1))
        seen.update(getattr(entry, "cause", entry.type) for entry in entries)

    assert all(seen[each] for each in ("OccurrenceSubmitted", "ClockStepped", "MISSED", "OVERLAP"))


def test_it_catches_a_restore_that_leaves_a_schedule_active(monkeypatch):
    monkeypatch.setattr(restores, "SHARE_OF_RUNS", 1)
    monkeypatch.setattr(restore_commands, "SchedulePaused", lambda name, why: ScheduleReencrypted(name, "", b""))

    assert is_caught("ran twice")
