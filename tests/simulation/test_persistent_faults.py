"""The simulation's broken nodes and harmful jobs catch bugs in the rules for retries."""

import pytest

from clew.core.applications import decisions, retry_decisions
from clew.core.values.units import FOREVER
from tests.simulation import persistent_faults
from tests.simulation.test_simulation import is_caught


@pytest.mark.slow
def test_it_catches_a_harmful_job_that_is_retried_for_ever(monkeypatch):
    monkeypatch.setattr(persistent_faults, "SHARE_OF_RUNS", 1)
    monkeypatch.setattr(retry_decisions, "MAX_FREE_RETRIES_PER_DAY", FOREVER)

    assert is_caught("Work is stuck")


def test_it_catches_tries_that_are_lost_to_a_broken_node(monkeypatch):
    monkeypatch.setattr(persistent_faults, "SHARE_OF_RUNS", 1)
    monkeypatch.setattr(retry_decisions, "_another_node_could_do_better", lambda *arguments: False)
    monkeypatch.setattr(decisions, "restrict_retry", lambda *arguments: ())

    assert is_caught("is FAILED.*on broken")
