"""The scheduler's three promises, on random clusters that are always full."""

import random
from contextlib import suppress

import pytest

from clew.core.containers.events import PreemptionWarned
from clew.core.errors import InvalidRequestError, PlanningError
from clew.core.queues.config import Bound, Order, PlanSettings
from tests.core.world import ALICE, BOB, World

LEAVES = ["a", "b", "lab.x", "lab.y"]
SIZES = [("1G", 1), ("2G", 1), ("1G", 2), ("3G", 2), ("4G", 4)]
SEEDS = range(12)


def cluster(chance, **root):
    def settings():
        options = {
            "weight": chance.choice([2, 5]),
            "min": Bound(percents={"*": chance.choice([10, 20, 40])}),
            "max": Bound(percents={"*": chance.choice([50, 70])}),
            "order": chance.choice(list(Order)),
        }
        return {name: value for name, value in options.items() if chance.random() < 0.3}

    world = World()
    tree = {"root": root} | {name: settings() for name in ["lab", *LEAVES]}
    tree["a"]["plan"] = PlanSettings()
    world.configure(tree)
    for _ in range(chance.randint(2, 4)):
        world.add_node(chance.choice(["8G", "16G"]), 8)
    return world


def crowd(world, chance):
    for _ in range(chance.randint(3, 8)):
        shape = {"tasks": chance.randint(2, 4), "gang": True} if chance.random() < 0.25 else {"tasks": 50}
        world.run(*chance.choice(SIZES), queue=chance.choice(LEAVES), caller=BOB, **shape)
        world.wait(chance.choice([0, 1000, 20_000]))


@pytest.mark.parametrize("seed", SEEDS)
def test_preemption_settles(seed):
    chance = random.Random(seed)
    threshold = chance.choice([0.5, 1])
    world = cluster(chance, preempt_for_min_after_ms=0, preempt_for_share_after_ms=0, preempt_share_threshold=threshold)
    crowd(world, chance)
    world.wait("20m")
    settled = world.cluster.position

    world.wait("2h")

    assert world.events(PreemptionWarned, after=settled) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_reserved_jobs_have_their_room_at_the_start(seed):
    chance = random.Random(seed)
    world, jobs = cluster(chance, **chance.choice([{}, {"preempt_for_share_after_ms": 0}])), []
    for count in 1, chance.randint(1, 4):
        with suppress(PlanningError, InvalidRequestError):
            reservation = world.reserve(count, "10m", "1h", memory := chance.choice(["1G", "2G"]), queue="a")
            jobs.append(world.run(memory, tasks=count, gang=chance.random() < 0.5, reservation_id=reservation))
    crowd(world, chance)

    for moment in "10m", "69m":
        world.wait_until(moment)
        assert [len(job.containers) for job in jobs] == [job.tasks for job in jobs]
        assert [len(job.all_containers) for job in jobs] == [job.tasks for job in jobs]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_large_job_starts_while_others_come_and_go(seed):
    chance = random.Random(seed)
    world = cluster(chance)
    others = []
    shape = chance.choice([{"memory": "8G", "vcores": 8}, {"memory": "2G", "vcores": 2, "tasks": 4, "gang": True}])

    for step in range(150):
        if step == 30:
            large = world.run(queue=chance.choice(LEAVES), caller=ALICE, **shape)
        elif step > 30 and large.containers:
            return
        while sum(not job.containers for job in others) < chance.choice([1, 1, 4]):
            others.append(world.run(*chance.choice(SIZES[:3]), queue=chance.choice(LEAVES), caller=BOB))
        world.wait("5s")
        oldest = min((job for job in others if job.launch_time), key=lambda job: job.launch_time)
        oldest.finish()
        others.remove(oldest)
    pytest.fail(f"It still waits: {large.reasons}")
