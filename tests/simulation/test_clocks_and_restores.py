"""The simulation's clock steps and restores catch the faults that they are there for."""

import asyncio

import pytest

from clew.adapters.server.high_water_marks import HighWaterMark
from clew.core.events.clock_steps import ClockStepped
from clew.core.values.clock import Clock
from tests.simulation import restores
from tests.simulation.test_simulation import is_caught


def test_it_catches_a_server_that_trusts_its_wall_clock(monkeypatch):
    monkeypatch.setattr(Clock, "now", lambda clock: clock._wall())

    assert is_caught("is KILLED|was charged for more")


@pytest.mark.slow
def test_it_catches_a_step_that_moves_no_deadline(monkeypatch):
    monkeypatch.setattr(ClockStepped, "apply", lambda event, cluster: None)

    assert is_caught("is KILLED|was charged for more")


def test_it_catches_a_server_that_serves_a_shorter_log(monkeypatch):
    monkeypatch.setattr(restores, "SHARE_OF_RUNS", 1)
    monkeypatch.setattr(HighWaterMark, "matches", lambda seen, log: True)

    assert is_caught("served a log that is shorter")


def test_it_catches_a_restore_that_running_agents_take_for_the_old_cluster(monkeypatch):
    monkeypatch.setattr(restores, "SHARE_OF_RUNS", 1)
    monkeypatch.setattr(restores, "successor_id", lambda cluster_id, random: cluster_id)
    monkeypatch.setattr(HighWaterMark, "matches", lambda seen, log: True)
    monkeypatch.setattr(restores, "_require_refusal", lambda server: asyncio.sleep(0))

    assert is_caught("Work is stuck")
