import pytest

from clew.core.applications.commands import MoveApplication, SetPriority
from clew.core.applications.spec import Kind
from clew.core.errors import ConflictError, InvalidRequestError, QueueFileError
from clew.core.queues.config import Bound, IfMissing, Order, PlacementRule
from clew.core.queues.fairness_reports import GetFairness, GetPoolMetadata
from clew.core.queues.reports import ListQueues
from clew.core.resources import Resource
from tests.core.world import BOB, Job, bound, size


def counts(*jobs):
    return [len(job.containers) for job in jobs]


def test_queues_share_by_weight_at_each_level_and_lend_what_they_do_not_need(world):
    world.configure({"prod": {"weight": 3}, "lab": {}, "lab.x": {}, "lab.y": {"weight": 2}, "idle": {"weight": 9}})
    jobs = [world.run(queue=name, tasks=30) for name in ("prod", "x", "y")]

    world.add_node("24G", 24)

    assert counts(*jobs) == [18, 2, 4]
    assert world.queue("prod").fair_share == size("18G", 18)


def test_a_minimum_comes_before_weights_and_weight_zero_gets_the_leftovers(world):
    world.configure({"heavy": {"weight": 100}, "owed": {"min": bound("4G", vcores=4)}, "last": {"weight": 0}})
    last, heavy, owed = (world.run(queue=name, tasks=n) for name, n in (("last", 9), ("heavy", 5), ("owed", 5)))

    world.add_node("8G", 8)
    assert counts(owed, heavy, last) == [4, 4, 0]

    world.add_node("4G", 4)
    assert counts(owed, heavy, last) == [5, 5, 2]


def test_a_node_of_another_shape_changes_which_application_has_less(world):
    world.add_node("8G", 8)
    memory_heavy, cpu_heavy = (
        Job(world, world.send(world.submission(*each, tasks=9))) for each in [("3G", 1), ("1G", 2)]
    )
    world.settle()
    assert counts(memory_heavy, cpu_heavy) == [2, 2]

    world.add_node("100G", 2)

    assert counts(memory_heavy, cpu_heavy) == [4, 2]


def test_dominant_shares_come_out_equal(world):
    """The example of Ghodsi and others' paper on dominant resource fairness."""
    memory_heavy, cpu_heavy = world.run("4G", 1, tasks=9), world.run("1G", 3, tasks=9)
    world.add_node("18G", 9)
    assert counts(memory_heavy, cpu_heavy) == [3, 2]


@pytest.mark.parametrize(("order", "expected"), [(Order.DRF, [2, 8]), (Order.FAIR, [4, 4]), (Order.FIFO, [5, 0])])
def test_a_leafs_order_says_which_application_goes_next(world, order, expected):
    world.configure({"default": {"order": order}})
    older, newer = world.run("1G", 4, tasks=20), world.run("1G", 1, tasks=20)
    world.add_node("100G", 16 if order is Order.DRF else 20)
    assert counts(older, newer) == expected


def test_a_higher_priority_goes_first_and_takes_nothing_away(world):
    world.add_node("2G")
    running, older, newer = world.run(tasks=2), world.run(), world.run()
    world.do(SetPriority(newer.id, 1))

    world.exit(running.container)

    assert counts(running, older, newer) == [1, 0, 1]


def test_a_parents_maximum_binds_its_leaves_together_and_follows_the_clusters_size(world):
    world.configure({"lab": {"max": Bound(percents={"*": 50})}, "lab.x": {}, "lab.y": {}})
    jobs = [world.run(queue=name, tasks=9) for name in "xy"]
    world.add_node()
    assert (counts(*jobs), jobs[0].why, jobs[0].reasons[0].queue) == ([2, 2], ["queue_max"], "root.lab")

    world.add_node()
    assert counts(*jobs) == [4, 4]
    jobs[0].kill()
    assert counts(*jobs) == [0, 8]


def test_one_users_limit_does_not_delay_another(world):
    world.configure({"default": {"user_max": bound(vcores=2), "order": Order.FIFO}})
    world.add_node()
    alices, bobs = world.run(tasks=5), world.run(caller=BOB)

    assert (counts(alices, bobs), alices.why) == ([2, 1], ["user_max"])


def test_applications_past_a_running_limit_wait_and_past_the_total_are_refused(world):
    world.configure({"default": {"max_running_apps": 2, "max_apps": 4}}, user_max_running_apps={"alice": 1})
    world.add_node()
    first, second = world.run(), world.run()
    assert second.why == ["user_running_apps"]
    bobs = [world.run(caller=BOB), world.run(caller=BOB)]
    assert bobs[1].why == ["queue_running_apps"]
    with pytest.raises(ConflictError, match="its limit of 4 applications"):
        world.run()

    first.finish()

    assert counts(second, *bobs) == [1, 1, 0]


def test_masters_leave_half_of_the_queue_to_their_workers(world):
    world.add_node("4G")
    jobs = [world.run(kind=Kind.MASTER) for _ in range(4)]
    assert (counts(*jobs), jobs[2].why) == ([1, 1, 0, 0], ["master_share"])


def test_a_masters_first_workers_go_before_a_backlog_of_newer_jobs(world):
    world.add_node("3G")
    job, *others = world.run_master(), *(world.run() for _ in range(6))
    job.want(1)

    others[0].finish()

    assert len(job.workers) == 1


def test_labels_and_gpus_go_to_those_who_ask_and_plain_work_spares_them(world):
    world.configure({"default": {}, "plain": {"labels": ()}})
    world.add_node("16G", 16, name="fast", labels=("ssd",))
    world.add_node("16G", 16, name="gpu", gpus=1)
    world.add_node("1G", name="small")

    jobs = world.run(), world.run(labels=("ssd",)), world.run(gpus=1, tasks=2), world.run("16G", queue="plain")

    assert [[each.assigned_node for each in job.containers] for job in jobs] == [["small"], ["fast"], ["gpu"], []]
    with pytest.raises(InvalidRequestError, match='may not use nodes labelled "ssd"'):
        world.run(queue="plain", labels=("ssd",))


def test_sizes_are_rounded_up_only_if_configured(world):
    world.add_node()
    exact = world.run("100M")
    world.configure({"default": {}}, round_up_to=Resource(512, 1))
    assert (exact.used, world.run("100M").used) == (size("100M"), size("512M"))


def test_a_stopped_queue_finishes_what_it_has(world):
    job = world.run()
    world.configure({"root": {"stopped": True}, "default": {}})
    with pytest.raises(ConflictError, match="is stopped"):
        world.run()

    world.add_node()
    assert world.queue().state == "DRAINING"
    job.finish()
    assert world.queue().state == "STOPPED"


def test_a_queue_in_use_cannot_be_removed_and_one_that_a_rule_made_stays(world):
    by_user = PlacementRule("{requested}"), PlacementRule("{user}", IfMissing.CREATE)
    world.configure({"etl": {}}, placement=by_user)
    etl, own = world.run(queue="etl"), world.run()
    with pytest.raises(QueueFileError, match=r"root\.etl has 1 application"):
        world.configure({"prod": {}}, placement=by_user)

    etl.kill()
    world.configure({"prod": {}}, placement=by_user)

    assert [queue.name for queue in world.query(ListQueues())] == ["root", own.queue, "root.prod"]


def test_a_lower_maximum_stops_nothing_and_a_higher_one_starts_what_waited(world):
    world.add_node()
    running = world.run(tasks=4)
    world.configure({"default": {"max": bound("2G")}})
    waiting = world.run()
    assert counts(running, waiting) == [4, 0]

    world.configure({"default": {"max": bound("5G")}})
    assert counts(running, waiting) == [4, 1]


def test_a_move_frees_room_under_the_old_queues_maximum_and_must_fit_under_the_new(world):
    world.configure({"default": {"max": bound("2G")}, "tiny": {"max": bound("1G")}, "prod": {}})
    world.add_node()
    job, waiting = world.run(tasks=2), world.run()
    with pytest.raises(ConflictError, match=r"root\.tiny may use 1 GiB"):
        world.do(MoveApplication(job.id, "tiny"))

    world.do(MoveApplication(job.id, "prod"))

    assert counts(job, waiting) == [2, 1]


def test_a_waiting_application_moves_between_queues_that_are_alike(world):
    world.configure({"a": {}, "b": {}})
    job = world.run(queue="a")
    world.add_node("1M")
    world.run("1M", queue="a").finish()
    for target in "babab":
        world.send(MoveApplication(job.id, target))
        world.run("1M", queue="a").finish()
    assert job.queue == "root.b"


def test_pools_show_who_has_more_than_is_expected(world):
    world.configure({"a": {}, "b": {"weight": 3}})
    world.add_node()
    world.run(queue="a", tasks=8)
    world.run(queue="b", tasks=8)

    vcores = world.query(GetPoolMetadata("b")).resources["vcores"]
    weighted = world.query(GetFairness()).weighted.pools

    assert (vcores.used, vcores.desired, vcores.expected) == (0, 8, 4)
    assert [pool.resources["vcores"].expected for pool in weighted] == [2, 6]
