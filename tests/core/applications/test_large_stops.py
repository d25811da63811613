"""A large application is stopped over several decisions, so that no one of them holds up the leader."""

from itertools import groupby

import pytest

from clew.core.applications import decisions
from clew.core.applications.commands import KillApplication
from clew.core.applications.events import AttemptStarted
from clew.core.containers.events import ContainerStopOrdered
from clew.core.containers.exits import ExitStatus
from clew.core.nodes.events import NodeLost
from clew.core.nodes.lifecycle import NodeState
from clew.core.values.units import SECOND
from tests.core.checks import check_replays
from tests.core.test_any_history import run_random_history
from tests.core.world import World


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(decisions, "MAX_STOPS_PER_DECISION", 3)


def stops_in_each_decision(world):
    entries, decisions = world.events(), []
    for entry in entries:
        decisions.append(0 if entry.position == 1 else decisions[-1] + entries[entry.position - 2].ends_decision)
    stops = (decisions[entry.position - 1] for entry in entries if isinstance(entry.event, ContainerStopOrdered))
    return [len(list(each)) for _, each in groupby(stops)]


def test_a_kill_takes_effect_at_once_and_its_containers_are_stopped_a_batch_at_a_time(world):
    world.add_node()
    job = world.run(tasks=8)

    world.send(KillApplication(job.id, "x" * 1000))
    assert (job.state, stops_in_each_decision(world)) == ("KILLED", [3])
    world.settle()

    assert stops_in_each_decision(world) == [3, 3, 2]
    assert {each.exit_status for each in job.all_containers} == {ExitStatus.KILLED_BY_RESOURCEMANAGER}
    assert max(len(each.diagnostics) for each in job.all_containers) < 1000 < len(job.diagnostics)
    check_replays(world)


def test_a_new_leader_stops_the_rest(world):
    world.add_node()
    job = world.run(tasks=8)
    world.send(KillApplication(job.id))

    world.restart()

    assert job.containers == [] and world.cluster.applications == {}


def test_at_format_level_1_a_kill_is_one_decision_as_0_1_0_expects():
    world = World(format_level=1)
    world.add_node()

    world.run(tasks=8).kill()

    assert stops_in_each_decision(world) == [8]


def test_a_masters_next_attempt_begins_once_all_its_workers_have_been_told_to_stop(world):
    world.add_node("16G", 16)
    job = world.run_master()
    job.want(8)

    world.exit(job.container, 1)

    assert stops_in_each_decision(world) == [3, 3, 2]
    assert world.events(AttemptStarted)[1].position > world.events(ContainerStopOrdered)[-1].position
    assert len(job.containers) == 1


def test_nodes_that_are_lost_together_are_given_up_in_steps_and_one_that_calls_meanwhile_is_kept(world):
    agents = [world.add_node() for _ in range(6)]
    for _ in range(62):
        world.now += SECOND
        world.engine.check_liveness(world.now)

    world.engine.advance(world.now, max_events=2)
    assert len(world.events(NodeLost)) == 2
    world.engine.volatile.last_heartbeat[agents[-1].node.timer] = world.now
    world.settle()

    assert [agent.node.state for agent in agents] == [NodeState.LOST] * 5 + [NodeState.RUNNING]


@pytest.mark.parametrize("seed", range(100, 104))
def test_any_history_holds_with_the_smallest_batches(seed, monkeypatch):
    monkeypatch.setattr(decisions, "MAX_STOPS_PER_DECISION", 1)

    run_random_history(seed)
