"""Where a retry goes, which ends use up a try, and how the rest are kept from repeating for ever."""

from itertools import pairwise

import pytest

from clew.core.applications.events import NodeAvoided, RetryDelayed
from clew.core.applications.spec import Kind
from clew.core.containers.events import PreemptionWarned
from clew.core.containers.exits import ExitStatus
from clew.core.masters.commands import ReleaseContainer
from clew.core.nodes.commands import DrainNode, ResumeNode
from clew.core.queues.config import PlanSettings
from clew.core.values.units import SECOND
from tests.core.checks import check_replays
from tests.core.world import BOB, NO_ACCOUNT, NO_DESCRIPTORS, NO_PROGRAM, World, bound

KINDS = {"task": {}, "gang": {"tasks": 2, "gang": True}, "master": {"kind": Kind.MASTER}}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
every_level = pytest.mark.parametrize("level", [1, 2])


def add_faulty_node(world, failure=NO_ACCOUNT, vcores=64, **offer):
    """It has the most free vcores, so it is the scheduler's first choice."""
    agent = world.add_node(vcores=vcores, **offer)
    agent.start_failure = lambda launch: failure
    return agent


def first_members(job):
    return [each for each in job.all_containers if not each.task]


def nodes_tried(job):
    return [each.assigned_node for each in first_members(job)]


@every_level
@every_kind
def test_a_retry_prefers_the_nodes_on_which_it_has_not_failed(level, kind):
    world = World(level)
    for vcores in (64, 32, 16):
        world.add_node(vcores=vcores)
    job = world.run(attempts=5, **kind)

    for _ in range(4):
        world.exit(job.container, 1)

    assert nodes_tried(job) == ["node1", "node2", "node3", "node1", "node2"]


def test_a_retry_takes_the_same_node_if_no_other_has_room(world):
    world.add_node(vcores=64)
    world.add_node("1G")
    job, _ = world.run("8G", attempts=2), world.run("1G")

    world.exit(job.container, 1)

    assert nodes_tried(job) == ["node1", "node1"]


def test_each_task_keeps_off_only_the_nodes_on_which_it_failed_itself(world):
    world.add_node("1G", 64)
    world.add_node("2G", 32)
    job = world.run(tasks=2, attempts=3)
    world.add_node("2G", 8)

    world.exit(job.containers[0], 1)
    world.exit(job.containers[0], 1)

    placed = [(each.task, each.assigned_node) for each in job.all_containers]
    assert placed == [(0, "node1"), (1, "node2"), (0, "node2"), (1, "node1")]


@every_level
@every_kind
def test_a_nodes_own_failure_uses_up_no_try_while_another_node_could_do_better(level, kind):
    world = World(level)
    add_faulty_node(world)
    add_faulty_node(world, vcores=32)
    world.add_node()

    job = world.run(attempts=1, **kind)

    assert nodes_tried(job) == ["node1", "node2", "node3"]
    assert job.container.phase == "RUNNING"
    check_replays(world)


@every_level
@every_kind
def test_it_uses_up_tries_once_every_node_has_failed(level, kind):
    world = World(level)
    add_faulty_node(world)
    add_faulty_node(world, vcores=32)

    job = world.run(attempts=2, **kind)

    assert (job.state, nodes_tried(job)) == ("FAILED", ["node1", "node2", "node1"])
    assert "This node has no such account." in job.diagnostics


@pytest.mark.parametrize("other", [{"memory": "512M", "labels": ("ssd",)}, {}])
def test_a_node_that_is_too_small_or_lacks_the_label_could_not_do_better(world, other):
    add_faulty_node(world, labels=("ssd",))
    world.add_node(**other)

    job = world.run(labels=("ssd",))

    assert (job.state, nodes_tried(job)) == ("FAILED", ["node1"])


def test_a_failure_to_start_that_is_not_the_nodes_own_uses_up_a_try(world):
    add_faulty_node(world, NO_PROGRAM)
    world.add_node()

    once, twice = world.run(), world.run(attempts=2)

    assert (once.state, twice.state) == ("FAILED", "RUNNING")


@pytest.mark.parametrize("faulty_nodes", [1, 6])
def test_a_retry_waits_for_a_busy_good_node_however_long_that_takes(world, faulty_nodes):
    world.add_node()
    busy = world.run("8G")
    for _ in range(faulty_nodes):
        add_faulty_node(world)
    job = world.run()
    world.wait("1m")
    assert job.why == ["no_room", "avoiding_nodes"]
    assert "node2" in job.reasons[1].message and "no such account" in job.reasons[1].message

    world.wait("10d")
    busy.finish()

    assert (job.state, job.container.assigned_node) == ("RUNNING", "node1")


def test_a_job_that_no_node_can_set_up_fails_without_trying_them_all(world):
    for _ in range(30):
        add_faulty_node(world)

    job = world.run()
    world.wait("5m")

    assert (job.state, len(job.all_containers)) == ("FAILED", 11)


@every_level
@every_kind
def test_drains_are_neither_delayed_nor_capped(level, kind):
    world = World(level)
    world.add_node()
    world.add_node()
    job = world.run(attempts=1, **kind)

    for _ in range(15):
        node = job.container.assigned_node
        world.do(DrainNode(node, SECOND))
        world.wait("10s")
        world.do(ResumeNode(node))

    assert (len(first_members(job)), job.container.phase, world.events(RetryDelayed)) == (16, "RUNNING", [])


def test_a_node_that_was_mended_is_tried_again(world):
    world.add_node()
    world.run("8G")
    faulty = add_faulty_node(world)
    job = world.run()

    faulty.start_failure = lambda launch: None
    world.wait("2m")

    assert job.container.assigned_node == faulty.name


def test_an_avoided_node_is_used_at_once_when_no_other_is_left(world):
    good = world.add_node()
    world.run("8G")
    faulty = add_faulty_node(world, NO_DESCRIPTORS)
    job = world.run()

    faulty.start_failure = lambda launch: None
    world.do(DrainNode(good.name))

    assert job.container.assigned_node == faulty.name


def test_one_jobs_avoided_nodes_are_still_given_to_others(world):
    world.add_node()
    world.run("8G")
    world.add_node().start_failure = lambda launch: NO_ACCOUNT if launch.user == "alice" else None

    waiting, other = world.run(), world.run(caller=BOB)

    assert (waiting.state, other.state) == ("ACCEPTED", "RUNNING")


def test_a_masters_workers_keep_off_a_node_that_could_not_set_one_up(world):
    world.add_node()
    job = world.run_master()
    add_faulty_node(world)

    job.want(1)
    job.want(3)

    assert [each.assigned_node for each in job.all_containers[1:]] == ["node2", "node1", "node1"]


@every_kind
@every_level
def test_ends_that_use_no_try_slow_down_and_then_stop(level, kind):
    world = World(level)
    add_faulty_node(world, NO_DESCRIPTORS)

    job = world.run(attempts=1, **kind)
    world.wait("1h")

    pauses = [(later.start_time - each.start_time) // SECOND for each, later in pairwise(first_members(job))]
    assert pauses == ([0, 0, 0, 1, 2, 4, 8, 15, 15, 15] if level == 2 else [0] * 10)
    assert job.state == "FAILED"
    assert "open files. It was interrupted more than 10 times in a day, so this used up a try." in job.diagnostics
    check_replays(world)


def test_past_the_cap_each_end_uses_up_one_of_the_tries(world):
    add_faulty_node(world, NO_DESCRIPTORS)

    job = world.run(attempts=3)
    world.wait("1h")

    assert (job.state, len(job.all_containers)) == ("FAILED", 13)


@every_kind
def test_why_explains_a_back_off_and_a_new_leader_keeps_to_it(world, kind):
    world.add_node()
    job = world.run(**kind)
    for _ in range(4):
        world.exit(job.container, ExitStatus.ABORTED, "Its supervisor was killed.")

    world.restart()

    [reason] = job.reasons
    assert (reason.code, reason.expected_start) == ("backing_off", world.now + SECOND)
    assert "Its supervisor was killed. That makes 4 such ends in ten minutes." in reason.message
    assert world.run(**kind).containers
    world.wait("1s")
    assert job.containers


def test_a_long_job_survives_any_number_of_rare_interruptions(world):
    world.add_node()
    job = world.run()

    for _ in range(30):
        world.wait("3h")
        world.exit(job.container, ExitStatus.ABORTED)

    assert (job.state, world.events(RetryDelayed)) == ("RUNNING", [])


def test_many_tasks_that_are_each_interrupted_once_are_neither_delayed_nor_capped(world):
    world.add_node("32G", 32)
    job = world.run(tasks=30)

    world.add_node("32G", 32, name="node1", instance="second")

    assert len(job.containers) == 30


@every_level
@every_kind
def test_a_job_that_crashes_its_node_does_not_use_up_a_neighbours_tries(level, kind):
    world = World(level)
    world.add_node(vcores=64)
    crasher, neighbour = world.run(attempts=1), world.run(attempts=1, caller=BOB, **kind)
    world.add_node(vcores=64)

    for _ in range(11):
        agent = world.agents[crasher.container.assigned_node]
        for container in crasher.containers + neighbour.containers:
            if container.assigned_node == agent.name:
                agent.end(container.container_id, ExitStatus.ABORTED, "The machine restarted.")
        world.settle()
        world.wait("15s")

    assert crasher.state == "FAILED"
    assert neighbour.containers and len(nodes_tried(neighbour)) <= 3


def test_jobs_that_keep_being_interrupted_share_a_node_if_no_other_has_room(world):
    world.add_node()
    jobs = world.run(), world.run()

    for restart in range(3):
        world.add_node(name="node1", instance=f"restart{restart}")

    assert [job.container.phase for job in jobs] == ["RUNNING", "RUNNING"]


@every_kind
def test_preemption_is_neither_delayed_nor_capped(world, kind):
    world.configure({"default": {}, "prod": {"min": bound("8G"), "weight": 100, "preempt_for_min_after_ms": 0}})
    world.add_node()
    job = world.run(attempts=1, **kind)

    for _ in range(12):
        urgent = world.run("8G", queue="prod")
        world.wait("20s")
        urgent.finish()

    assert (len(first_members(job)), bool(job.containers), world.events(RetryDelayed)) == (13, True, [])


def test_a_master_that_replaces_aborted_workers_at_once_is_slowed_down(world):
    world.add_node()
    job = world.run_master()

    for count in range(1, 5):
        job.want(count)
        world.wait(10)
        world.exit(job.workers[0], ExitStatus.ABORTED)
    job.want(5)

    assert (job.workers, job.why) == ([], ["backing_off"])
    world.wait("1s")
    assert len(job.workers) == 1


def test_workers_that_fail_or_are_released_delay_nothing(world):
    world.add_node("32G", 32)
    job = world.run_master()
    job.want(20)

    for failing, released in zip(job.workers[:10], job.workers[10:], strict=True):
        world.wait("1s")
        world.exit(failing, 1)
        job.do(ReleaseContainer(released.container_id))

    assert world.events((RetryDelayed, NodeAvoided)) == []


def test_nothing_is_preempted_for_a_reserved_job_while_it_backs_off(world):
    world.configure({"default": {}, "prod": {"plan": PlanSettings(), "weight": 100}})
    world.add_node("2G")
    reservation = world.reserve(1, "1s", "1h")
    world.wait("1s")
    job = world.run(reservation_id=reservation)
    for _ in range(7):
        world.wait("10s")
        world.exit(job.container, ExitStatus.ABORTED)

    world.run("2G", caller=BOB)
    world.wait("7s")

    assert (job.why[0], world.events(PreemptionWarned)) == ("backing_off", [])
    world.wait("2s")
    assert job.containers
