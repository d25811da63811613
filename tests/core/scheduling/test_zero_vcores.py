"""A container with no vcores escapes neither a queue's limits nor a bound on how many a node runs."""

import pytest
from msgspec.structs import replace

from clew.core.applications.commands import MoveApplication
from clew.core.containers.events import PreemptionWarned
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.ids import ReservationId
from clew.core.queues.config import Bound, PlanSettings
from clew.core.reservations.commands import SubmitReservation
from clew.core.resources import Resource
from tests.core.world import ALICE, BOB, bound, size

TWO_VCORES = {"max": bound(vcores=2)}
SLOTS_IN_1G = 20


def sizes(containers):
    return [each.allocated_resource for each in containers]


@pytest.mark.parametrize(
    "tree",
    [
        {"default": TWO_VCORES},
        {"root": TWO_VCORES, "default": {}},
        {"default": {"user_max": bound(vcores=2)}},
        {"default": {"max": Bound(percents={"*": 25})}},
        {"default": {"max": Bound(percents={"vcores": 25})}},
    ],
)
def test_a_limit_on_vcores_binds_tasks_that_ask_for_none(world, tree):
    world.configure(tree)
    world.add_node()

    job = world.run("64M", 0, tasks=10)

    assert sizes(job.containers) == [size("64M", 1)] * 2


def test_a_masters_workers_are_rounded_up_too(world):
    world.configure({"default": {"max": bound(vcores=3)}})
    world.add_node()
    job = world.run_master("64M", 0)

    job.want(10, "64M", 0)

    assert sizes(job.containers) == [size("64M", 1)] * 3


def test_a_gang_that_cannot_fit_beside_its_rounded_master_is_refused(world):
    world.configure({"default": TWO_VCORES})
    world.add_node()
    job = world.run_master("64M", 0)

    with pytest.raises(InvalidRequestError, match="3 vcores at once, its master included"):
        job.want(2, gang=True)


@pytest.mark.parametrize(
    ("step", "granted"), [(Resource(512, 2), size("512M", 2)), (Resource(512, 0), size("512M", 0))]
)
def test_no_vcores_are_rounded_up_if_vcores_are_rounded(world, step, granted):
    world.configure({"default": {"max": bound("4G")}}, round_up_to=step)
    world.add_node()

    assert world.run("64M", 0).container.allocated_resource == granted


def test_a_resize_cannot_give_up_the_last_vcore_under_a_limit(world):
    world.configure({"default": TWO_VCORES})
    world.add_node()
    job = world.run("1G", 2)

    world.resize(job.container, "1G", 0)

    assert job.container.allocated_resource == size("1G", 1)


def test_a_new_limit_binds_tasks_that_were_waiting_and_spares_those_that_run(world):
    world.add_node("1G")
    job = world.run("1G", 0, tasks=10)

    world.configure({"default": TWO_VCORES})
    world.add_node()
    world.resize(job.container, "512M", 0)

    assert sizes(job.containers) == [size("512M", 0), size("1G", 1), size("1G", 1)]


def test_a_move_does_not_get_round_the_limit(world):
    world.configure({"default": {}, "small": TWO_VCORES})
    world.add_node("1G")
    running, waiting = world.run("1G", 0), world.run("1G", 0, tasks=10)

    with pytest.raises(ConflictError, match="Resize it to 1 vcore first"):
        world.do(MoveApplication(running.id, "small"))
    world.do(MoveApplication(waiting.id, "small"))
    world.add_node()

    assert sizes(waiting.containers) == [size("1G", 1)] * 2


def test_a_node_takes_only_so_many_containers_with_no_vcores(world):
    world.add_node("1G")

    job = world.run("1M", 0, tasks=150)

    [reason] = job.reasons
    assert (len(job.containers), reason.code, reason.limit) == (SLOTS_IN_1G, "container_limit", SLOTS_IN_1G)
    world.exit(job.container)
    assert (len(job.containers), len(job.all_containers)) == (SLOTS_IN_1G, SLOTS_IN_1G + 1)


def test_they_keep_no_other_work_off_the_node(world):
    world.add_node("1G")
    world.run("1M", 0, tasks=150)

    assert len(world.run("64M", 1, tasks=8, caller=BOB).containers) == 8


def test_a_gang_that_could_never_be_under_the_limit_is_too_large(world):
    world.add_node("1G")
    job = world.run("1M", 0, tasks=SLOTS_IN_1G + 1, gang=True)
    assert job.why == ["too_large"]

    world.add_node("1G")

    assert len(job.containers) == SLOTS_IN_1G + 1


def test_resizes_keep_to_the_limit(world):
    world.add_node("1G")
    tiny, other = world.run("1M", 0, tasks=150), world.run("1M", 1)

    with pytest.raises(ConflictError, match="limit of containers with no vcores"):
        world.resize(other.container, "1M", 0)
    world.resize(tiny.container, "64M", 0)
    assert (tiny.container.allocated_resource, len(tiny.containers)) == (size("64M", 0), SLOTS_IN_1G)
    world.resize(tiny.container, "64M", 1)
    assert len(tiny.containers) == SLOTS_IN_1G + 1


def test_waiting_under_the_limit_holds_and_preempts_nothing(world):
    world.configure({"default": {}, "prod": {"min": bound("512M"), "preempt_for_min_after_ms": 0}})
    world.add_node("1G")
    world.run("40M", 0, tasks=SLOTS_IN_1G)
    waiting = world.run("64M", 0, queue="prod")
    before = len(world.log)

    world.wait("10m")

    assert (waiting.why, world.events(PreemptionWarned), len(world.log)) == (["container_limit"], [], before)


@pytest.mark.parametrize(("queue", "rest"), [({"max": bound(vcores=8)}, {}), ({}, {"round_up_to": Resource(2048, 1)})])
def test_a_reservation_books_the_sizes_that_its_containers_are_rounded_to(world, queue, rest):
    world.configure({"prod": {"plan": PlanSettings(), **queue}}, **rest)
    world.add_node()
    booking = world.booking(1, "1m", "1h")
    booking = replace(booking, stages=(replace(booking.stages[0], capability=size("1G", 0)),))
    reservation = world.do(SubmitReservation(world.ids.issue(ReservationId), "prod", booking), ALICE)
    world.run(tasks=8, caller=BOB, queue="prod")

    job = world.run("1G", 0, queue="prod", reservation_id=reservation)
    world.wait("2m")

    assert job.state == "RUNNING"
