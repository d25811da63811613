"""Draining, resuming and removing nodes, whatever state they are in."""

import pytest

from clew.core.audit.sentences import sentence
from clew.core.decisions.timers import heartbeat_expired
from clew.core.errors import (
    AccessDeniedError,
    ConflictError,
    InvalidRequestError,
    NodeNotFoundError,
    UpgradeRequiredError,
)
from clew.core.nodes.commands import DrainNode, LeaveCluster, RegisterNode, RemoveNode, ResumeNode
from clew.core.nodes.events import NodeDrainStarted
from clew.core.nodes.reports import GetNode, ListNodes
from clew.core.values.units import MINUTE
from tests.core.checks import check_replays
from tests.core.world import ALICE, World

FULL = "Its disk is full."
every_level = pytest.mark.parametrize("level", [1, 2])
every_absence = pytest.mark.parametrize("absence", ["LOST", "SHUTDOWN"])


def report(world):
    return world.query(GetNode("node1"))


def leave(world, agent, absence):
    if absence == "LOST":
        world.engine.record(heartbeat_expired(world.cluster, agent.node.timer, MINUTE, world.now), world.now)
    else:
        world.send(LeaveCluster(agent.name, agent.offer.instance), agent.caller)


def report_once(agent, problem):
    """A real agent with no containers reports only when its health changes."""
    agent.problem, agent.responsive = problem, False
    agent.report()


@every_absence
def test_a_node_that_is_drained_while_it_is_away_takes_no_work_when_it_returns(world, absence):
    agent = world.add_node()
    leave(world, agent, absence)
    left = world.now
    world.wait("1m")
    job = world.run()

    world.do(DrainNode("node1", MINUTE, "New disk"))
    node = report(world)
    assert (node.state, node.since, node.drained, node.drain_deadline) == (absence, left, True, None)
    world.do(RegisterNode(agent.offer), agent.caller)

    assert (report(world).state, report(world).drain_reason, job.state) == ("DECOMMISSIONED", "New disk", "ACCEPTED")
    check_replays(world)


@every_absence
def test_a_node_that_is_resumed_while_it_is_away_takes_work_when_it_returns(world, absence):
    agent = world.add_node()
    world.do(DrainNode("node1", reason="New disk"))
    leave(world, agent, absence)

    world.do(ResumeNode("node1"))
    assert (report(world).state, report(world).drained, report(world).drain_reason) == (absence, False, "")
    world.do(RegisterNode(agent.offer), agent.caller)

    assert world.run().state == "RUNNING"


def test_draining_again_changes_only_what_is_given(world):
    world.add_node()
    job = world.run()
    world.do(DrainNode("node1", MINUTE, "New disk"))
    deadline, before = world.now + MINUTE, len(world.log)

    world.do(DrainNode("node1"))
    world.do(DrainNode("node1", reason="New disk"))
    assert len(world.log) == before
    world.do(DrainNode("node1", reason="New fan"))
    assert (report(world).drain_deadline, report(world).drain_reason) == (deadline, "New fan")
    world.do(DrainNode("node1", 2 * MINUTE))
    assert (report(world).drain_deadline, report(world).drain_reason) == (deadline + MINUTE, "New fan")
    job.finish()
    world.do(DrainNode("node1", reason="Sold"))
    assert (report(world).state, report(world).drain_reason) == ("DECOMMISSIONED", "Sold")


def test_the_audit_tells_the_reason_and_who_gave_it(world):
    world.add_node()
    world.do(DrainNode("node1", reason="New disk"))
    world.add_node("16G", name="node1")

    assert [sentence(each) for each in world.events(NodeDrainStarted)] == [
        'admin began to drain node1. Reason: "New disk"',
        'node1 stayed drained. Reason: "New disk"',
    ]


def test_a_reason_has_a_limit(world):
    world.add_node()

    with pytest.raises(InvalidRequestError, match="The reason is 257 characters long"):
        world.do(DrainNode("node1", reason="x" * 257))


@every_level
@pytest.mark.parametrize(("before", "during"), [(FULL, FULL), (None, FULL), (FULL, None)])
def test_a_resumed_node_has_the_health_that_its_agent_last_reported(level, before, during):
    world = World(level)
    agent = world.add_node()
    report_once(agent, before)
    world.do(DrainNode("node1"))
    report_once(agent, during)
    assert report(world).state == "DECOMMISSIONED"
    job = world.run()

    world.do(ResumeNode("node1"))

    assert (report(world).state, report(world).diagnostics) == (("UNHEALTHY", FULL) if during else ("RUNNING", ""))
    assert bool(job.containers) == (during is None)
    check_replays(world)


@every_level
def test_a_drains_deadline_outlasts_registering_again_and_changes_of_health(level):
    world = World(level)
    world.add_node()
    job = world.run()
    world.do(DrainNode("node1", MINUTE))
    world.wait("30s")

    agent = world.add_node("16G", name="node1")
    for agent.problem in (FULL, None):
        world.settle()
    assert len(job.containers) == 1
    world.wait("30s")

    assert (report(world).state, job.containers) == ("DECOMMISSIONED", [])


@every_level
@every_absence
def test_an_unhealthy_node_that_registers_again_takes_no_work_until_it_reports(level, absence):
    world = World(level)
    agent = world.add_node()
    report_once(agent, FULL)
    leave(world, agent, absence)
    job = world.run()

    world.do(RegisterNode(agent.offer), agent.caller)
    assert (report(world).state, job.containers) == ("UNHEALTHY", [])
    report_once(agent, None)
    world.settle()

    assert len(job.containers) == 1


@every_absence
def test_a_removed_node_leaves_the_list_and_its_history_stays(world, absence):
    agent = world.add_node()
    job = world.run()
    job.finish()
    world.do(DrainNode("node1"))
    leave(world, agent, absence)
    world.wait("1s")

    world.do(RemoveNode(world.agents.pop("node1").name))

    assert (world.query(ListNodes()), job.all_containers[0].assigned_node) == ([], "node1")
    assert world.query(GetNode("node1"), at=world.now - 1).state == absence
    with pytest.raises(NodeNotFoundError):
        world.do(RemoveNode("node1"))
    world.add_node()
    assert world.run().state == "RUNNING"
    check_replays(world)


def test_a_node_can_be_removed_before_the_scheduler_has_seen_it_go(world):
    agent = world.add_node()
    job = world.run()
    world.add_node()
    leave(world, agent, "LOST")

    world.do(RemoveNode(world.agents.pop("node1").name))

    assert job.container.assigned_node == "node2"


def test_only_an_administrator_removes_a_node_and_only_once_its_agent_is_gone(world):
    agent = world.add_node()

    with pytest.raises(ConflictError, match="Drain it and stop its agent first"):
        world.do(RemoveNode("node1"))
    world.do(DrainNode("node1"))
    with pytest.raises(ConflictError, match="Stop its agent first"):
        world.do(RemoveNode("node1"))
    leave(world, agent, "SHUTDOWN")
    with pytest.raises(AccessDeniedError):
        world.do(RemoveNode("node1"), ALICE)


@pytest.mark.parametrize(
    "command", [DrainNode("node1"), DrainNode("node2", reason="New disk"), ResumeNode("node3"), RemoveNode("node1")]
)
def test_a_cluster_that_was_not_upgraded_refuses_what_its_log_cannot_hold(command):
    world = World(format_level=1)
    gone, _, drained = world.add_node(), world.add_node(), world.add_node()
    world.do(DrainNode(drained.name))
    leave(world, gone, "LOST")
    leave(world, drained, "SHUTDOWN")

    with pytest.raises(UpgradeRequiredError, match="clew upgrade"):
        world.do(command)


def test_why_names_an_unhealthy_node_and_does_not_advise_starting_another(world):
    report_once(world.add_node(), FULL)

    job = world.run()

    assert [reason.message for reason in job.reasons] == [
        "There are no nodes in service. It would fit on node1 (unhealthy).",
        f"node1 is UNHEALTHY. {FULL}",
    ]


def test_why_names_only_the_drained_nodes_that_would_do(world):
    for labels in (), ("ssd",), ("ssd",):
        world.do(DrainNode(world.add_node(labels=labels).name, reason="New disk"))
    world.add_node()

    job = world.run(labels=("ssd",))

    assert job.why == ["no_matching_node", "node_out_of_service"]
    assert job.reasons[1].message == (
        'node2 is DECOMMISSIONED. It was drained: "New disk". To put it back in service, run `clew node resume node2`. '
        'node3 is DECOMMISSIONED. It was drained: "New disk". To put it back in service, run `clew node resume node3`.'
    )
