"""Large asks and gangs are not starved, and the room that is held for them is not wasted."""

import pytest

from clew.core.applications.events import RoomHeld
from clew.core.applications.spec import STOP_GRACE, Kind
from clew.core.masters.commands import FinishApplication
from clew.core.queues.config import Bound, Order
from clew.core.values.units import MINUTE
from tests.core.world import BOB, bound


def stream(world, until, small, every="10s", rounds=60, **options):
    """Keep replacing the oldest of the small jobs. How many rounds it takes for `until` to hold, or None."""
    for done in range(rounds):
        if until():
            return done
        world.wait(every)
        small.append(world.run(**options))
        if running := [job for job in small if job.containers]:
            running[0].finish()
            small.remove(running[0])
    return None


def test_no_room_is_held_until_an_ask_is_overtaken(world):
    world.add_node("8G")
    world.run("4G")
    large = world.run("8G")
    assert large.why == ["no_room"]

    small = world.run()

    assert (large.why, small.why, small.reasons[0].holders) == (["no_room", "holding"], ["room_held"], (large.id,))


@pytest.mark.parametrize("order", list(Order))
@pytest.mark.parametrize("large", [{"memory": "8G"}, {"memory": "4G", "tasks": 4, "gang": True}])
def test_a_stream_of_small_jobs_does_not_starve_a_large_one(world, order, large):
    world.configure({"default": {"order": order}})
    world.add_node()
    world.add_node()
    small = [world.run() for _ in range(16)]
    job = world.run(**large)

    assert stream(world, lambda: job.containers, small, every="1s") <= 16


@pytest.mark.parametrize("limit", ["max", "user_max"])
def test_nor_under_a_limit_and_the_nodes_stay_free_for_others(world, limit):
    world.configure({"default": {limit: bound("4G")}, "other": {}})
    world.add_node("8G")
    small = [world.run() for _ in range(4)]
    large = world.run("4G")

    assert stream(world, lambda: "holding" in large.why, small) is not None
    assert world.run("4G", queue="other").state == "RUNNING"
    assert stream(world, lambda: large.containers, small) <= 4


def test_nor_one_whose_application_already_has_more_than_each_small_job(world):
    world.add_node("8G")
    job = world.run_master()
    job.want(1, key="first")
    small = [world.run() for _ in range(3)]

    job.want(1, "6G")

    assert stream(world, lambda: len(job.workers) == 2, small) <= 12


def test_nor_one_whose_queue_uses_more_than_the_stream_but_less_than_its_share(world):
    world.configure({"default": {}, "prod": {"weight": 1}})
    world.add_node("16G", 16)
    world.run("4G", queue="prod")
    small = [world.run() for _ in range(2)]

    large = world.run("12G", queue="prod")

    assert stream(world, lambda: large.containers, small) <= 12


def test_nor_one_that_comes_after_an_ask_which_is_stuck_on_its_own_node(world):
    world.add_node("4G")
    growing, _ = world.run("2G"), world.run("2G")
    world.resize(growing.container, "4G")
    world.add_node("4G")
    small = [world.run() for _ in range(4)]
    large = world.run("4G")

    assert stream(world, lambda: large.containers, small, every="1s") <= 4


def test_nor_does_a_master_that_keeps_replacing_its_workers(world):
    world.add_node("4G")
    churner = world.run_master(kind=Kind.UNMANAGED)
    churner.want(100)
    large = world.run("4G")

    for _ in range(12):
        world.wait("1s")
        for worker in churner.workers[:1]:
            world.exit(worker)
        churner.launch()

    assert large.state == "RUNNING"


def test_a_master_that_is_in_the_way_gets_the_workers_that_it_needs_to_finish(world):
    world.add_node("8G")
    job, large, small = world.run_master(), world.run("8G"), world.run()
    assert "holding" in large.why

    job.want(2)
    assert (len(job.workers), small.containers) == (2, [])

    job.do(FinishApplication())
    job.finish()
    assert large.state == "RUNNING"


def test_holds_do_not_keep_a_newcomer_from_catching_up(world):
    world.add_node("16G", 16)
    early, late = world.run("2G", 2, tasks=99), world.run(tasks=99)

    for _ in range(4):
        world.wait("1m")
        world.exit(early.container)

    assert early.used == late.used


def test_held_room_is_backfilled_by_work_that_ends_in_time(world):
    world.add_node("8G")
    running = world.run("4G", time_limit="10m")
    large = world.run("8G")

    long, endless, short = world.run(time_limit="11m"), world.run(), world.run(time_limit="10m")

    assert [job.state for job in (long, endless, short)] == ["ACCEPTED", "ACCEPTED", "RUNNING"]
    assert large.reasons[-1].expected_start == running.start_time + 10 * MINUTE + STOP_GRACE
    world.wait("10m")
    assert large.state == "RUNNING"


@pytest.mark.parametrize("time_limit", ["10m", None])
def test_room_that_the_holder_will_not_need_is_used_at_once(world, time_limit):
    world.add_node("8G")
    running, large = world.run("6G", time_limit=time_limit), world.run("7G")

    spare, one_too_many = world.run(), world.run()
    assert (spare.state, one_too_many.why) == ("RUNNING", ["room_held"])

    running.finish()
    assert large.state == "RUNNING"


@pytest.mark.parametrize(
    ("hopeless", "code"),
    [
        ({"memory": "9G"}, "too_large"),
        ({"tasks": 9, "gang": True}, "too_large"),
        ({"gpus": 1}, "too_large"),
        ({"labels": ("ssd",)}, "no_matching_node"),
        ({"memory": "5G", "queue": "half"}, "queue_max"),
        ({"memory": "8G", "queue": "shut"}, "queue_running_apps"),
    ],
)
def test_work_that_cannot_be_placed_delays_nothing(world, hopeless, code):
    half, shut = {"max": Bound(percents={"*": 50})}, {"max_running_apps": 0}
    world.configure({"default": {"order": Order.FIFO}, "half": half, "shut": shut})
    world.add_node("8G")
    world.run()
    stuck = world.run(priority=9, **hopeless)
    world.wait("1m")

    jobs = world.run(tasks=2, queue="half"), world.run(tasks=5)

    assert ([len(job.containers) for job in jobs], stuck.why[0], world.events(RoomHeld)) == ([2, 5], code, [])


def test_a_hold_moves_away_from_work_that_never_ends(world):
    world.add_node("8G")
    world.run(name="service")
    world.add_node("8G")
    small = [world.run("2G")]
    large = world.run("8G")
    small.append(world.run())
    assert "node1" in large.reasons[-1].message

    assert stream(world, lambda: large.containers, small) <= 12


def test_held_room_is_given_out_when_the_holder_is_killed(world):
    world.add_node("8G")
    world.run("4G")
    large, small = world.run("8G"), world.run(caller=BOB)

    world.restart()
    assert small.why == ["room_held"]
    large.kill()

    assert small.state == "RUNNING"


def test_an_idle_cluster_with_a_hold_writes_ever_less(world):
    world.add_node("8G")
    for memory in "4G", "8G", "1G":
        world.run(memory)
    world.wait("7d")
    assert len(world.events(RoomHeld)) < 20
