import pytest

from clew.core.applications.reports import ListAttempts
from clew.core.containers.events import PreemptionWarned
from clew.core.containers.exits import ExitStatus
from clew.core.masters.reports import GetChanges
from clew.core.values.units import SECOND
from tests.core.world import bound, size

OWED = {"min": bound("4G", vcores=4), "preempt_for_min_after_ms": 10 * SECOND}
EAGER = {"preempt_for_share_after_ms": 0}


def warned(job):
    return [each.task for each in job.containers if each.preempt_at]


def preempted(job):
    return [each.task for each in job.all_containers if each.exit_status == ExitStatus.PREEMPTED]


def test_nothing_is_preempted_unless_a_queue_sets_a_timeout(world):
    world.configure({"default": {}, "prod": {"min": bound("4G")}})
    world.add_node()
    world.run(tasks=8)
    owed = world.run(queue="prod")
    world.wait("1d")
    assert (owed.why, world.events(PreemptionWarned)) == (["no_room"], [])


def test_a_queue_below_its_minimum_waits_warns_and_then_takes_the_newest(world):
    world.configure({"default": {}, "prod": OWED})
    world.add_node()
    borrower, owed = world.run(tasks=8), world.run(queue="prod", tasks=8)

    world.wait("9s")
    assert warned(borrower) == []
    world.wait("1s")
    assert (warned(borrower), owed.why) == ([4, 5, 6, 7], ["no_room", "preempting"])
    world.wait("14s")
    assert owed.containers == []
    world.wait("1s")
    assert (preempted(borrower), len(owed.containers)) == ([4, 5, 6, 7], 4)
    assert (borrower.preempted, borrower.preempted_containers, borrower.preempted_masters) == (size("4G", 4), 4, 0)

    world.wait("1h")
    warnings = [entry.preemption for entry in world.events(PreemptionWarned)]
    assert [each.for_application for each in warnings] == [owed.id] * 4
    assert "is guaranteed 4 GiB" in warnings[0].reason


def test_a_preempted_task_runs_again_and_uses_up_no_attempt(world):
    world.configure({"default": {}, "prod": OWED})
    world.add_node()
    borrower, owed = world.run(tasks=8), world.run(queue="prod")
    world.wait("25s")

    owed.finish()
    borrower.finish()

    assert (preempted(borrower), borrower.final_status) == ([7], "SUCCEEDED")
    assert len(world.query(ListAttempts(borrower.id))) == 1


def test_a_queue_far_below_its_fair_share_takes_it_and_no_more(world):
    world.configure({"root": EAGER, "default": {}, "prod": {"weight": 3}})
    world.add_node()
    borrower, owed = world.run(tasks=20), world.run(queue="prod", tasks=20)
    world.wait("1h")
    assert (len(borrower.containers), len(owed.containers), len(preempted(borrower))) == (2, 6, 6)


def test_shares_that_do_not_divide_evenly_still_settle(world):
    world.configure({"root": EAGER | {"preempt_share_threshold": 1}, "a": {}, "b": {}, "c": {}})
    world.add_node("10G", 10)
    jobs = [world.run(memory, queue=name, tasks=20) for name, memory in zip("abc", ("1G", "2G", "3G"), strict=True)]
    world.wait("5m")
    settled = len(world.events(PreemptionWarned))

    world.wait("1h")

    assert all(job.containers for job in jobs)
    assert len(world.events(PreemptionWarned)) == settled


@pytest.mark.parametrize("relief", ["the claimant is killed", "a node joins", "another task ends"])
def test_a_warning_is_withdrawn_when_the_room_is_no_longer_needed(world, relief):
    world.configure({"default": {}, "prod": OWED})
    world.add_node()
    borrower, owed = world.run(tasks=8), world.run(queue="prod")
    world.wait("24s")
    assert warned(borrower) == [7]

    {
        "the claimant is killed": owed.kill,
        "a node joins": world.add_node,
        "another task ends": lambda: world.exit(borrower.container),
    }[relief]()
    world.wait("1m")

    assert (warned(borrower), preempted(borrower)) == ([], [])


def test_only_room_that_the_claimant_can_use_is_freed(world):
    world.configure({"default": {}, "prod": OWED})
    for _ in range(4):
        world.add_node("4G", 4)
    borrower, owed = world.run(tasks=16), world.run("3G", queue="prod")

    world.wait("1h")

    victims = [each.assigned_node for each in borrower.all_containers if each.finish_time]
    assert victims == [owed.container.assigned_node] * 3


@pytest.mark.parametrize(
    ("default", "prod", "claim"),
    [
        ({"preemptable": False}, {}, {}),
        ({"min": bound("8G", vcores=8)}, {}, {}),
        ({}, {}, {"labels": ("ssd",)}),
        ({}, {}, {"gpus": 1}),
        ({}, {"max_running_apps": 0}, {}),
    ],
)
def test_nothing_is_taken_from_the_protected_or_for_work_that_could_not_run(world, default, prod, claim):
    world.configure({"default": default, "prod": OWED | prod})
    world.add_node()
    world.run(tasks=8)
    world.run(queue="prod", **claim)
    world.wait("1h")
    assert world.events(PreemptionWarned) == []


def test_room_is_taken_from_a_sibling_under_a_shared_maximum(world):
    world.configure({"lab": {"max": bound("8G")}, "lab.x": {}, "lab.y": OWED, "default": {}})
    world.add_node("32G", 32)
    outsider, sibling, owed = world.run(tasks=20), world.run(queue="x", tasks=8), world.run(queue="y", tasks=2)
    world.wait("1h")
    assert (preempted(outsider), preempted(sibling), len(owed.containers)) == ([], [6, 7], 2)


def test_a_gang_is_taken_last_and_whole(world):
    world.configure({"default": {}, "prod": {"min": bound("6G", vcores=6), "preempt_for_min_after_ms": 0}})
    world.add_node()
    plain, gang = world.run(tasks=2), world.run(tasks=6, gang=True)

    world.run(queue="prod")
    world.wait("1m")
    assert (preempted(plain), preempted(gang)) == ([1], [])

    owed = world.run("4G", queue="prod")
    world.wait("1s")
    assert warned(gang) == list(range(6))
    world.wait("1m")
    assert (owed.state, gang.state, gang.containers) == ("RUNNING", "ACCEPTED", [])


def test_a_master_is_warned_of_its_workers_and_is_itself_spared(world):
    world.configure({"default": {}, "prod": OWED})
    world.add_node()
    job = world.run_master()
    job.want(7)
    world.run(queue="prod", tasks=2)
    before = world.cluster.position

    world.wait("10s")

    told = world.query(GetChanges(before), job.master)
    assert ([each.preempt_at for each in told.containers], told.master_preempt_at) == ([world.now + 15_000] * 2, None)


def test_freed_room_goes_to_the_claimant_even_across_a_restart(world):
    world.configure({"default": {}, "prod": OWED})
    node = world.add_node()
    borrower, owed = world.run(tasks=50), world.run("4G", queue="prod")
    world.wait("24s")
    node.responsive = False
    world.wait("1s")

    for victim in [each for each in borrower.containers if each.phase == "STOPPING"]:
        world.restart()
        world.wait("1s")
        world.exit(victim, 143)

    assert (len(owed.containers), len(preempted(borrower))) == (1, 4)
