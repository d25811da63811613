"""The simulation's broken nodes and harmful jobs put the rules for retries to the test."""

import pytest

from clew.core.applications import outcomes, retry_policy
from clew.core.units import FOREVER
from tests.simulation import troublemakers
from tests.simulation.test_simulation import is_caught


@pytest.mark.slow
def test_it_catches_a_harmful_job_that_is_retried_for_ever(monkeypatch):
    monkeypatch.setattr(troublemakers, "SHARE_OF_RUNS", 1)
    monkeypatch.setattr(retry_policy, "FREE_ENDS_A_DAY", FOREVER)

    assert is_caught("Work is stuck")


def test_it_catches_tries_that_are_lost_to_a_broken_node(monkeypatch):
    monkeypatch.setattr(troublemakers, "SHARE_OF_RUNS", 1)
    monkeypatch.setattr(retry_policy, "_another_node_could_do_better", lambda *arguments: False)
    monkeypatch.setattr(outcomes, "restrict_retry", lambda *arguments: ())

    assert is_caught("is FAILED.*on broken")
