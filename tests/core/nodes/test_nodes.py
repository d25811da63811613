import pytest

from clew.core.containers.exits import ExitStatus
from clew.core.errors import AccessDeniedError, ConflictError, NodeNotFoundError
from clew.core.nodes.commands import DrainNode, LeaveCluster, RegisterNode, ResumeNode
from clew.core.nodes.reports import GetNode
from clew.core.resources import ZERO
from clew.core.values.units import HOUR, MINUTE
from tests.core.world import ALICE


def state(world, node):
    return world.query(GetNode(node.name)).state


def test_a_silent_node_is_lost_and_its_task_runs_again_when_it_returns(world):
    node = world.add_node()
    job = world.run()

    world.wait_in_silence("60s", "node:node1")
    assert state(world, node) == "RUNNING"
    world.wait_in_silence("2s", "node:node1")
    assert (state(world, node), world.cluster.capacity, job.why) == ("LOST", ZERO, ["no_nodes", "node_out_of_service"])
    with pytest.raises(NodeNotFoundError, match="must register again"):
        node.report()

    world.do(RegisterNode(node.offer), node.caller)
    assert [each.exit_status for each in job.all_containers] == [ExitStatus.ABORTED, None]


def test_time_in_which_the_leader_was_paused_counts_against_no_node(world):
    node = world.add_node()
    world.wait_in_silence("50s", "node:node1")

    world.now += HOUR
    world.wait_in_silence("5s", "node:node1")

    assert state(world, node) == "RUNNING"


def test_the_silence_of_a_node_that_never_calls_counts_from_when_it_registered(world):
    world.add_node()
    world.wait_in_silence("20s")
    late = world.add_node()

    world.wait_in_silence("60s", "node:node2")
    assert state(world, late) == "RUNNING"
    world.wait_in_silence("2s", "node:node2")
    assert state(world, late) == "LOST"


def test_a_clock_that_is_set_back_loses_no_node_that_calls_and_spares_none_that_does_not(world):
    calling, silent = world.add_node(), world.add_node()
    world.wait_in_silence("5s")

    world.now -= HOUR
    world.wait_in_silence("62s", "node:node2")

    assert (state(world, calling), state(world, silent)) == ("RUNNING", "LOST")


def test_an_agent_that_restarts_keeps_its_containers_and_the_log_does_not_grow(world):
    node = world.add_node()
    job, before = world.run(), len(world.log)

    world.do(LeaveCluster(node.name, node.offer.instance), node.caller)
    world.do(RegisterNode(node.offer), node.caller)

    assert (len(job.containers), len(world.log)) == (1, before)


def test_an_agent_that_comes_back_knowing_nothing_replaces_the_old_one(world):
    old = world.add_node()
    job = world.run()

    world.add_node(name=old.name, instance="second")

    assert [each.exit_status for each in job.all_containers] == [ExitStatus.ABORTED, None]
    with pytest.raises(ConflictError, match="Another agent serves"):
        old.report()


def test_an_unhealthy_node_keeps_its_work_and_takes_no_more(world):
    node = world.add_node()
    running = world.run()
    node.problem = "Its disk is full."
    world.settle()

    waiting = world.run()
    assert (state(world, node), running.state, waiting.state) == ("UNHEALTHY", "RUNNING", "ACCEPTED")

    node.problem = None
    world.settle()
    assert waiting.state == "RUNNING"


def test_a_drain_waits_for_containers_and_outlasts_the_agents_restart(world):
    node = world.add_node()
    job = world.run()
    world.do(DrainNode(node.name))
    waiting = world.run()
    assert state(world, node) == "DECOMMISSIONING"

    job.finish()
    world.add_node(name=node.name, instance="second")
    assert (state(world, node), waiting.state) == ("DECOMMISSIONED", "ACCEPTED")

    world.do(ResumeNode(node.name))
    assert waiting.state == "RUNNING"


def test_a_drain_with_a_timeout_moves_the_task_elsewhere(world):
    node = world.add_node()
    job = world.run()
    world.add_node()

    world.do(DrainNode(node.name, timeout_ms=MINUTE))
    world.wait("1m")

    assert (state(world, node), job.container.assigned_node) == ("DECOMMISSIONED", "node2")


def test_a_node_that_shrinks_under_its_containers_takes_no_more(world):
    node = world.add_node("8G")
    job = world.run("6G")

    world.add_node("4G", name=node.name)

    assert (len(job.containers), world.run().why) == (1, ["no_room"])


def test_an_agent_speaks_for_its_own_node_alone(world):
    one, other = world.add_node(), world.add_node()
    job = world.run()

    other.end(job.container.container_id, 0)

    assert job.state == "RUNNING"
    for command, caller in (RegisterNode(one.offer), other.caller), (DrainNode(one.name), ALICE):
        with pytest.raises(AccessDeniedError):
            world.do(command, caller)
