"""Warnings by signal, the kill grace, and the restart count."""

import pytest

from clew.core.applications.events import RoomHeld
from clew.core.applications.spec import Kind
from clew.core.applications.task_commands import KillTask
from clew.core.applications.warning_signal import WarningCause, WarningSignal
from clew.core.containers.events import ContainerStopOrdered, ContainerWarned
from clew.core.containers.exits import ExitStatus
from clew.core.decisions.timers import heartbeat_expired
from clew.core.errors import InvalidRequestError, UpgradeRequiredError
from clew.core.events.clock_steps import ClockStepped
from clew.core.masters.commands import ReleaseContainer
from clew.core.nodes.commands import DrainNode, ResumeNode
from clew.core.queues.config import PlanSettings
from clew.core.values.units import DAY, HOUR, MINUTE, SECOND
from tests.core.world import BOB, MIDNIGHT, World, bound

USR1 = WarningSignal("USR1", 2 * MINUTE)
PREEMPTS = {"default": {}, "prod": {"min": bound("8G", vcores=8), "preempt_for_min_after_ms": 0}}
RESERVABLE = {"default": {}, "prod": {"min": bound("8G", vcores=8), "plan": PlanSettings()}}


def warnings(world):
    return [(entry.time - MIDNIGHT, entry.event.cause) for entry in world.events(ContainerWarned)]


def stops(world):
    """When each stop was ordered, and its grace."""
    return [(entry.time - MIDNIGHT, entry.event.grace_ms) for entry in world.events(ContainerStopOrdered)]


def restart_counts(*nodes):
    return [int(launch.env["CLEW_RESTART_COUNT"]) for node in nodes for launch in node.launches.values()]


@pytest.fixture
def node(world):
    """A node whose containers ignore TERM, so that each uses all its grace."""
    agent = world.add_node()
    agent.ignores_term = True
    return agent


@pytest.mark.parametrize(
    ("text", "meaning"),
    {
        "USR1@2m": "USR1@2m",
        "sigusr2@90": "USR2@1m30s",
        "10": "USR1@1m",
        " SIGTERM @ 00:05:00": "TERM@5m",
        "B:usr1@120": "B:USR1@2m",
    }.items(),
)
def test_a_signal_is_read_as_users_write_it(text, meaning):
    assert str(WarningSignal.parse(text)) == meaning


@pytest.mark.parametrize("text", ["", "@2m", "KILL@1m", "9", "STOP", "USR3", "USR1@", "USR1@soon", "USR1@0", "USR1:2m"])
def test_what_cannot_warn_a_job_is_refused(text):
    with pytest.raises(InvalidRequestError):
        WarningSignal.parse(text)


def test_the_signal_comes_once_before_the_time_limit_whoever_leads(world, node):
    job = world.run(time_limit="10m", signal=USR1)
    world.wait(8 * MINUTE - 1)
    [order] = node.orders()
    assert (order.signal, order.time_limit_at) == (None, MIDNIGHT + 10 * MINUTE)

    world.wait("1m")
    [order] = node.orders()
    world.restart()
    world.wait("30s")

    assert order.signal.name == "USR1"
    assert node.orders() == (order,)
    world.wait("1m")
    assert warnings(world) == [(8 * MINUTE, WarningCause.TIME_LIMIT)]
    assert job.state == "KILLED"


def test_a_lead_time_longer_than_the_limit_warns_at_the_start(world, node):
    world.run(time_limit="1m", signal=USR1)
    assert warnings(world) == [(0, WarningCause.TIME_LIMIT)]


def test_a_step_of_the_clock_does_not_bring_the_signal_forward(world, node):
    world.run(time_limit="10m", signal=USR1)
    world.now += DAY
    world.engine.record([ClockStepped(world.cluster.id, DAY)], world.now)

    world.wait("9m")

    assert warnings(world) == [(DAY + 8 * MINUTE, WarningCause.TIME_LIMIT)]


def test_each_task_of_a_sweep_and_each_container_of_a_master_is_warned(world, node):
    world.run(array="0-1", max_parallel=1, time_limit="10m", signal=USR1, kill_grace_ms=0)
    master = world.run_master(time_limit="5m", signal=USR1)
    world.wait("1m")
    master.want(1)

    world.wait("20m")

    assert [time // MINUTE for time, _ in warnings(world)] == [3, 3, 8, 18]


def test_a_preemption_that_is_withdrawn_and_comes_again_is_signalled_twice(world, node):
    world.configure(PREEMPTS)
    world.run("8G", signal=USR1)
    urgent = world.run("4G", queue="prod", caller=BOB)
    world.wait("1s")
    first = node.orders()[0].signal

    urgent.kill()
    assert node.orders()[0].signal is None
    world.run("4G", queue="prod", caller=BOB)
    world.wait("1s")

    assert node.orders()[0].signal.warning > first.warning
    assert [cause for _, cause in warnings(world)] == [WarningCause.PREEMPTION] * 2


def test_a_drain_warns_once_before_its_deadline_and_again_if_that_is_put_off(world, node):
    world.run(signal=USR1)
    world.do(DrainNode(node.name))
    world.wait("1h")
    world.do(DrainNode(node.name, 10 * MINUTE))
    world.restart()
    world.wait("9m")
    world.do(DrainNode(node.name, 2 * MINUTE))
    assert warnings(world) == [(68 * MINUTE, WarningCause.DRAIN)]
    assert node.orders()[0].drain_at == MIDNIGHT + 71 * MINUTE

    world.do(DrainNode(node.name, 10 * MINUTE))
    assert node.orders()[0].signal is None
    world.wait("9m")
    assert warnings(world)[1:] == [(77 * MINUTE, WarningCause.DRAIN)]

    world.do(ResumeNode(node.name))
    assert (node.orders()[0].signal, node.orders()[0].drain_at) == (None, None)


@pytest.mark.parametrize(("seconds", "status"), [(19, ExitStatus.PREEMPTED), (21, 75)])
def test_a_task_that_was_saving_its_work_when_its_preemption_was_withdrawn_does_not_fail(world, node, seconds, status):
    world.configure(PREEMPTS)
    job = world.run("8G", signal=USR1)
    world.wait("1s")
    world.run("4G", queue="prod", caller=BOB).kill()
    world.wait(seconds * SECOND)

    world.exit(job.container, 75)

    assert job.all_containers[0].exit_status == status


def test_a_task_that_exits_when_warned_of_preemption_runs_again_for_free(world, node):
    world.configure(PREEMPTS)
    job = world.run("8G", signal=USR1)
    urgent = world.run("4G", queue="prod", caller=BOB)
    world.wait("1s")

    world.exit(job.container, 75)
    urgent.finish()

    assert job.all_containers[0].exit_status == ExitStatus.PREEMPTED
    assert "It exited with code 75 after the warning." in job.all_containers[0].diagnostics
    assert job.container.restart_count == 1


def test_leaving_drained_nodes_early_is_never_held_against_a_task(world, node):
    job = world.run(signal=USR1)
    for _ in range(12):
        world.do(DrainNode(node.name, MINUTE))
        world.exit(job.container, 75)
        world.do(ResumeNode(node.name))
    assert restart_counts(node) == list(range(13))


@pytest.mark.parametrize(("signal", "timeout", "status"), [(None, MINUTE, 1), (USR1, HOUR, 1), (USR1, MINUTE, 0)])
def test_any_other_exit_during_a_drain_is_the_tasks_own(world, node, signal, timeout, status):
    job = world.run(signal=signal)
    world.do(DrainNode(node.name, timeout))
    world.exit(job.container, status)
    assert job.exit_status == status


@pytest.mark.parametrize("way", ["kill", "kill task", "time limit", "lifetime", "drain", "other task", "release"])
def test_every_stop_has_the_grace(world, node, way):
    limits = {"time limit": {"time_limit": "1m"}, "lifetime": {"lifetime_ms": MINUTE}, "kill task": {"array": "0"}}
    spec = {"kill_grace_ms": 40 * SECOND, **limits.get(way, {})}
    job = world.run_master(**spec) if way == "release" else world.run(tasks=1 + (way == "other task"), **spec)
    match way:
        case "kill":
            job.kill()
        case "kill task":
            world.do(KillTask(job.id, 0))
        case "drain":
            world.do(DrainNode(node.name, MINUTE))
        case "other task":
            world.exit(job.container, 1)
        case "release":
            job.want(1)
            job.do(ReleaseContainer(job.workers[0].container_id))
    world.wait("2m")
    assert [grace for _, grace in stops(world)] == [40 * SECOND]


@pytest.mark.parametrize("outage", [0, MINUTE])
@pytest.mark.parametrize("grace", [2 * SECOND, 30 * SECOND, 5 * MINUTE])
def test_a_queue_that_preempts_waits_for_the_whole_grace(world, node, grace, outage):
    world.configure(PREEMPTS)
    victim = world.run("8G", kill_grace_ms=grace, signal=USR1)
    world.wait("1s")
    urgent = world.run("4G", queue="prod", caller=BOB)
    world.now += outage
    world.settle()

    world.wait((0 if outage else 15 * SECOND) + grace - 1)
    assert victim.containers
    world.wait(1)

    assert stops(world) == [(SECOND + (outage or 15 * SECOND), grace)]
    assert (urgent.state, len(warnings(world))) == ("RUNNING", 1)


@pytest.mark.parametrize(
    ("asked", "term", "grace"),
    [
        ({}, 599, 1),
        ({"kill_grace_ms": 30 * SECOND}, 570, 30),
        ({"kill_grace_ms": 5 * MINUTE}, 540, 60),
        ({"kill_grace_ms": 5 * MINUTE, "signal": WarningSignal("USR1", 20 * SECOND)}, 560, 40),
        ({"kill_grace_ms": 5 * MINUTE, "signal": USR1}, 599, 1),
    ],
)
def test_before_a_reservation_a_long_grace_brings_term_forward(world, node, asked, term, grace):
    world.configure(RESERVABLE, preemption_grace_ms=MINUTE)
    world.run("8G", reservation_id=world.reserve(8, "10m", "10m"))
    world.run("8G", caller=BOB, **asked)

    world.wait_until("10m")

    assert stops(world) == [(term * SECOND, grace * SECOND)]


def test_a_reservation_does_not_wait_for_the_grace_of_another_queues_victim(world, node):
    world.configure(RESERVABLE | {"urgent": {"preempt_for_share_after_ms": 0}})
    reserved = world.run("8G", reservation_id=world.reserve(8, "10m", "10m"))
    world.run("8G", caller=BOB, kill_grace_ms=5 * MINUTE, signal=USR1)
    world.wait_until("9m40s")
    world.run("2G", queue="urgent", caller=BOB)

    world.wait_until("10m")

    assert (reserved.state, len(warnings(world))) == ("RUNNING", 1)


@pytest.mark.parametrize("killed_at", [None, "9m", "9m50s"])
@pytest.mark.parametrize("time_limit", [None, "9m", "9m58s"])
def test_a_reservation_starts_on_time_whatever_its_borrower_asked_for(world, node, time_limit, killed_at):
    world.configure(RESERVABLE)
    reserved = world.run("8G", reservation_id=world.reserve(8, "10m", "10m"))
    borrower = world.run("8G", caller=BOB, time_limit=time_limit, kill_grace_ms=5 * MINUTE, signal=USR1)
    if killed_at:
        world.wait_until(killed_at)
        borrower.kill()

    world.wait_until("9m59s")
    assert borrower.containers
    world.wait_until("10m")

    assert reserved.state == "RUNNING"


def test_a_queue_waits_for_a_stopping_container_and_preempts_no_other(world, node):
    world.configure(PREEMPTS)
    killed, running = world.run("4G", kill_grace_ms=5 * MINUTE), world.run("4G")
    killed.kill()
    urgent = world.run("4G", queue="prod", caller=BOB)

    world.wait("299s")
    assert killed.containers
    world.wait("1s")

    assert (urgent.state, len(running.all_containers), len(world.events(RoomHeld))) == ("RUNNING", 1, 1)


def test_a_warning_is_not_withdrawn_for_a_container_that_will_be_gone_too_late(world, node):
    world.configure(PREEMPTS)
    slow, _ = world.run("4G", kill_grace_ms=5 * MINUTE), world.run("4G")
    urgent = world.run("4G", queue="prod", caller=BOB)
    world.wait("1s")

    slow.kill()
    world.wait("20s")

    assert urgent.state == "RUNNING"


def test_backfill_counts_the_grace(world, node):
    world.run("4G", time_limit="10m")
    large = world.run("8G")
    slow = world.run(time_limit="9m", kill_grace_ms=2 * MINUTE)
    quick = world.run(time_limit="9m", kill_grace_ms=MINUTE)
    assert (bool(slow.containers), bool(quick.containers)) == (False, True)
    assert large.reasons[-1].expected_start == MIDNIGHT + 10 * MINUTE + 5 * SECOND


def test_only_the_task_that_ran_again_counts_a_restart(world, node):
    job = world.run(tasks=2, attempts=3)
    for _ in range(2):
        world.exit(next(each for each in job.containers if each.task == 1), 1)
    world.exit(next(each for each in job.containers if each.task == 0), 1)
    assert restart_counts(node) == [0, 0, 1, 2, 1]


@pytest.mark.parametrize("kind", [{"array": "7,9"}, {"tasks": 2, "gang": True}, {"kind": Kind.MASTER}])
def test_a_lost_node_counts_as_a_restart(world, kind):
    first = world.add_node()
    world.run(**kind)
    second = world.add_node()

    world.engine.record(heartbeat_expired(world.cluster, first.node.timer, MINUTE, world.now), world.now)
    world.settle()

    assert (set(restart_counts(first)), set(restart_counts(second))) == ({0}, {1})


def test_a_signal_needs_a_new_agent_and_a_grace_does_not(world):
    world.add_node(version=None)
    assert world.run(kill_grace_ms=MINUTE).state == "RUNNING"
    assert "agent_too_old" in world.run(signal=USR1).why


@pytest.mark.parametrize("asked", [{"signal": USR1}, {"kill_grace_ms": MINUTE}])
def test_both_need_format_level_2(asked):
    with pytest.raises(UpgradeRequiredError):
        World(format_level=1).run(**asked)
