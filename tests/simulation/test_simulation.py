import gc
import weakref

import pytest

from clew.adapters.server.leader import Leader
from clew.core.applications import decisions
from clew.core.applications.dependencies import Condition
from clew.core.applications.task_state import Tasks
from clew.core.state import accounting
from tests.simulation import log
from tests.simulation.world import SimulationError, simulate

BATCH = 50


@pytest.mark.parametrize("first", range(0, 3 * BATCH, BATCH))
def test_the_cluster_stays_safe_under_faults_and_all_work_ends_after_them(first):
    worlds = (simulate(seed) for seed in range(first, first + BATCH))

    assert sum(world.log.truth.cluster.epoch for world in worlds) > 2 * BATCH


def test_a_seed_repeats_its_run_to_the_byte():
    assert [simulate(seed).log.values for seed in range(5)] == [simulate(seed).log.values for seed in range(5)]


def test_a_finished_run_is_freed(caplog):
    # A captured record holds its exception, and so the frames of the run.
    caplog.set_level("CRITICAL", logger="clew")
    world = weakref.ref(simulate(0))
    gc.collect()

    assert world() is None


def is_caught(match):
    with pytest.raises(SimulationError, match=f"(?s)({match}).*--seed") as caught:
        for seed in range(200):
            simulate(seed)
    return caught.value


def test_it_catches_a_reply_sent_before_its_commit(monkeypatch):
    async def at_once(self):
        pass

    monkeypatch.setattr(Leader, "wait_until_durable", at_once)

    assert is_caught("left before its commit")


def test_it_catches_missing_fencing(monkeypatch):
    monkeypatch.setattr(log.Writer, "is_fenced", lambda self: False)

    assert is_caught("Two leaders wrote")


def test_it_catches_a_dependent_that_runs_after_the_wrong_outcome(monkeypatch):
    monkeypatch.setattr(Condition, "is_met_by", lambda self, outcome: True)

    assert is_caught("started before its dependencies were met")


def test_it_catches_a_killed_task_that_starts(monkeypatch):
    monkeypatch.setattr(Tasks, "kill_waiting", lambda self, indexes, index: None)

    assert is_caught("is KILLED, and becomes RUNNING")


def test_it_catches_a_task_that_fails_by_heeding_a_warning(monkeypatch):
    monkeypatch.setattr(decisions, "exit_after_warning", lambda container, exit_code, now: None)

    assert is_caught("failed by leaving in time")


def test_it_catches_a_double_release(monkeypatch):
    remove = accounting.remove_container

    def twice_if_it_was_stopped(cluster, app, container):
        if container.stop:
            cluster.nodes[container.node].free += container.resource
        remove(cluster, app, container)

    monkeypatch.setattr(accounting, "remove_container", twice_if_it_was_stopped)

    assert is_caught("What is used on")
