"""The rule for the cluster's time, and what a step of it does to live work."""

import pytest

from clew.core.access.commands import IssueToken
from clew.core.access.tokens import Grant
from clew.core.applications.commands import SetDeadline
from clew.core.applications.reports import GetApplication
from clew.core.events.clock_steps import ClockStepped
from clew.core.nodes.commands import DrainNode
from clew.core.values.clock import Clock, describe_offset
from clew.core.values.units import DAY, FOREVER, HOUR, MINUTE, SECOND

START = 1_700_000_000_000


class Machine:
    """`error` is how far its wall clock is from the true time."""

    def __init__(self):
        self.uptime = self.error = 0
        self.clock = Clock(lambda: START + self.uptime + self.error, lambda: self.uptime)

    @property
    def ahead_of_truth(self):
        return self.clock.now() - START - self.uptime

    def lead(self, duration, earliest=FOREVER):
        """Gives the steps that were made."""
        steps = []
        for _ in range(duration // SECOND):
            if step := self.clock.correction(earliest):
                self.clock.synchronize(self.clock.now() + step)
                steps.append(step)
            self.uptime += SECOND
        return steps


@pytest.fixture
def machine():
    return Machine()


@pytest.mark.parametrize("error", [2 * SECOND, HOUR, 31 * DAY, -2 * SECOND, -31 * DAY])
def test_a_brief_step_of_the_wall_clock_changes_nothing(machine, error):
    machine.error = error
    assert machine.lead(59 * SECOND, earliest=0) == []
    assert (machine.ahead_of_truth, machine.clock.offset) == (0, error)

    machine.error = 0
    assert machine.lead(HOUR) == []
    assert (machine.ahead_of_truth, machine.clock.offset) == (0, 0)


@pytest.mark.parametrize(("error", "wait"), [(HOUR, MINUTE), (31 * DAY, 5 * MINUTE), (-HOUR, MINUTE)])
def test_a_lasting_step_is_followed(machine, error, wait):
    machine.error = error

    assert machine.lead(wait, earliest=0) == []
    assert machine.lead(SECOND, earliest=0) == [error]
    assert (machine.ahead_of_truth, machine.clock.offset) == (error, 0)


def test_a_clock_that_keeps_jumping_is_never_followed(machine):
    for machine.error in [HOUR, 2 * HOUR] * 10:
        assert machine.lead(50 * SECOND) == []


def test_small_adjustments_and_sleep_are_followed_at_once(machine):
    for machine.error in range(0, 10 * SECOND, 500):
        assert machine.ahead_of_truth == machine.error

    machine.uptime += 3 * DAY

    assert (machine.ahead_of_truth, machine.clock.offset) == (machine.error, 0)


def test_time_that_may_not_step_back_runs_one_percent_slow_until_the_clock_catches_up(machine):
    machine.clock.synchronize(START + 10 * SECOND)

    assert machine.lead(MINUTE + 500 * SECOND) == []
    assert machine.clock.offset == -5 * SECOND
    assert machine.lead(500 * SECOND) == []
    assert machine.ahead_of_truth == 0


def test_time_steps_back_once_the_clock_has_passed_the_last_event(machine):
    last_event = START + HOUR
    machine.clock.advance_to(last_event)

    assert machine.lead(HOUR, earliest=last_event) == []
    assert len(machine.lead(SECOND, earliest=last_event)) == 1
    assert machine.ahead_of_truth == 0


def test_a_late_reply_from_the_leader_does_not_set_a_standby_back(machine):
    machine.uptime += 20 * SECOND

    machine.clock.synchronize(START, uncertainty=20 * SECOND)

    assert machine.ahead_of_truth == 0


def test_a_standby_waits_afresh_when_it_takes_over(machine):
    machine.error = HOUR
    for _ in range(10):
        machine.uptime += MINUTE
        machine.clock.synchronize(START + machine.uptime)

    assert machine.lead(MINUTE) == []


def test_an_offset_is_described_to_the_nearest_second():
    assert describe_offset(31 * DAY - 3).startswith("31d ahead of the cluster's time")
    assert describe_offset(-HOUR).startswith("1h behind the cluster's time")


def step(world, length):
    world.now += length
    world.engine.record([ClockStepped(world.cluster.id, length)], world.now)
    world.settle()


@pytest.mark.parametrize("limit", [{"time_limit": "1h"}, {"lifetime_ms": HOUR}])
def test_skipped_time_is_not_charged_and_counts_against_no_limit(world, limit):
    world.add_node()
    job = world.run(**limit)
    world.wait("20m")

    step(world, 31 * DAY)
    world.restart()

    world.wait("39m")
    assert job.state == "RUNNING"
    world.wait("2m")
    assert job.state == "KILLED"
    assert world.query(GetApplication(job.id)).usage.vcore_seconds == 3600
    assert "of 1h" in job.diagnostics


def test_a_worker_that_is_granted_after_a_step_has_the_rest_of_its_masters_time_limit(world):
    world.add_node()
    master = world.run_master(time_limit="1h")
    world.wait("20m")

    step(world, 31 * DAY)
    master.want(1)

    assert [each.deadline for each in world.cluster.containers.values()] == [world.now + 40 * MINUTE] * 2


def test_a_queues_longest_lifetime_leaves_out_skipped_time_when_a_deadline_is_changed(world):
    world.configure({"default": {"max_lifetime_ms": HOUR}})
    job = world.run(lifetime_ms=10 * MINUTE)

    step(world, 31 * DAY)
    world.do(SetDeadline(job.id, world.now + DAY))

    assert job.deadline == world.now + HOUR


def test_a_step_ends_no_drain_and_no_grant_that_awaits_its_launch(world):
    node = world.add_node()
    master = world.run_master()
    master.want(1, launch=False)
    world.do(DrainNode(node.name, MINUTE))

    step(world, DAY)

    assert [container.stop for container in world.cluster.containers.values()] == [None, None]
    world.wait("2m")
    assert node.node.state == "DECOMMISSIONED"


def test_a_token_expires_on_the_date_that_it_was_given(world):
    world.do(IssueToken("short", Grant(name="alice", life_ms=HOUR)))
    world.do(IssueToken("long", Grant(name="alice", life_ms=3 * HOUR)))

    step(world, 2 * HOUR)

    assert list(world.cluster.tokens) == ["long"]
