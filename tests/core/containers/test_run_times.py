"""How long work ran, when the leader learns of its start or its end late."""

import pytest

from clew.core.applications.reports import GetApplication, ListAttempts
from clew.core.commands.engine import FIRST_REPORT_TIMEOUT
from clew.core.containers.reports import GetContainer
from clew.core.errors import InvalidRequestError
from clew.core.events.clock_steps import ClockStepped
from clew.core.nodes.commands import ReportNode
from clew.core.nodes.protocol import ContainerStatus, NodeStatus
from clew.core.values.units import DAY, SECOND
from tests.core.world import World

NODE_CLOCK = 5_000_000
"""Unrelated to the cluster's time."""


@pytest.fixture
def node(world):
    """It says only what the test has it say."""
    agent = world.add_node()
    agent.responsive = False
    return agent


def report(node, container, started_ago, ran=None, exit_status=0):
    """Times are in seconds. A container that `ran` has ended."""
    ended = {} if ran is None else {"run_ms": ran * SECOND, "exit_status": exit_status}
    start = NODE_CLOCK - started_ago * SECOND
    status = ContainerStatus(container_id=container.container_id, started=True, start_clock_ms=start, **ended)
    request = ReportNode(node.name, node.offer.instance, NodeStatus(containers=(status,), clock_ms=NODE_CLOCK))
    node.world.do(request, node.caller)


def outage(world, seconds):
    world.now += seconds * SECOND
    world.restart()


def ran(world, job, **when):
    """In seconds: the application, then each attempt, then each container."""
    reports = [
        world.query(GetApplication(job.id), **when),
        *world.query(ListAttempts(job.id), **when),
        *(world.query(GetContainer(each.container_id), **when) for each in job.all_containers),
    ]
    return [None if each.run_ms is None else each.run_ms / SECOND for each in reports]


def test_a_job_that_ended_while_there_was_no_leader_ran_for_as_long_as_its_node_says(world, node):
    job = world.run()
    report(node, job.container, started_ago=0)

    outage(world, 12)
    report(node, job.container, started_ago=12, ran=6)

    assert ran(world, job) == [6, 6, 6]
    assert world.query(GetApplication(job.id)).usage.vcore_seconds == 12, "No other job could have its vcore until now."


def test_a_start_that_is_reported_late_counts_from_when_it_happened(world, node):
    job = world.run()
    outage(world, 10)
    assert ran(world, job) == [None, None, None]

    report(node, job.container, started_ago=9)
    world.wait(2 * SECOND)

    assert ran(world, job) == [11, 11, 11]
    assert ran(world, job, at=world.now - SECOND) == [10, 10, 10]


def test_the_time_in_which_an_agent_was_not_there_to_launch_it_does_not_count(world, node):
    job = world.run()
    world.wait(20 * SECOND)

    report(node, job.container, started_ago=3, ran=3)

    assert ran(world, job) == [3, 3, 3]


def test_a_job_runs_from_its_first_start_to_its_last_exit_in_whatever_order_they_are_reported(world, node):
    job = world.run(tasks=2)
    first, second = job.containers
    outage(world, 30)

    report(node, second, started_ago=25, ran=10)
    report(node, first, started_ago=29, ran=6)

    assert ran(world, job) == [14, 14, 6, 10]


def test_each_attempt_has_its_own_time(world, node):
    job = world.run(attempts=2)
    outage(world, 10)
    report(node, job.container, started_ago=10, ran=2, exit_status=1)
    world.wait(20 * SECOND)

    report(node, job.container, started_ago=5, ran=3)

    assert ran(world, job) == [28, 2, 3, 2, 3]


def test_a_report_that_was_delayed_on_its_way_does_not_shorten_the_run(world, node):
    job = world.run()
    world.wait(5 * SECOND)
    report(node, job.container, started_ago=0)
    world.wait(SECOND)

    report(node, job.container, started_ago=6, ran=6)

    assert ran(world, job) == [6, 6, 6]


@pytest.mark.parametrize(("started_ago", "expected"), [(-4000, 0), (4000, 5)])
def test_after_a_reboot_of_the_node_a_start_is_still_between_the_grant_and_now(world, node, started_ago, expected):
    job = world.run()
    world.wait(5 * SECOND)

    report(node, job.container, started_ago)

    assert ran(world, job) == [expected] * 3


def test_a_negative_run_time_is_refused(world, node):
    with pytest.raises(InvalidRequestError, match="run time"):
        report(node, world.run().container, started_ago=0, ran=-1)


def test_time_that_the_clock_skipped_does_not_count(world, node):
    job = world.run()
    report(node, job.container, started_ago=0)
    world.wait(2 * SECOND)

    world.now += DAY
    world.engine.record([ClockStepped(world.cluster.id, DAY)], world.now)

    assert ran(world, job) == [2, 2, 2]


@pytest.mark.parametrize("measured", [False, True], ids=["an agent of 0.1.0", "format level 1"])
def test_without_a_logged_measurement_the_times_of_the_events_are_used(measured):
    world = World(format_level=1) if measured else World()
    node, job = world.add_node(), world.run()
    world.wait(12 * SECOND)

    if measured:
        report(node, job.container, started_ago=12, ran=6)
    else:
        world.exit(job.container)

    assert ran(world, job) == [12, 12, 12]


@pytest.mark.parametrize("limit", [{"time_limit": "10s"}, {"lifetime_ms": 10 * SECOND}])
def test_a_job_that_finished_within_its_limit_is_not_killed_when_a_leader_returns_after_it(world, node, limit):
    job = world.run(**limit)
    report(node, job.container, started_ago=0)

    outage(world, 12)
    report(node, job.container, started_ago=12, ran=6)

    assert job.final_status == "SUCCEEDED"


def test_a_job_that_is_past_its_limit_is_killed_once_its_node_has_reported_or_has_had_time_to(world, node):
    reported = world.run(time_limit="10s")
    outage(world, 12)
    report(node, reported.container, started_ago=12)
    assert reported.final_status == "KILLED"

    unreported = world.run(time_limit="10s")
    outage(world, 12)
    world.wait(FIRST_REPORT_TIMEOUT - 1)
    assert unreported.final_status == "UNDEFINED"
    world.wait(1)
    assert unreported.final_status == "KILLED"
