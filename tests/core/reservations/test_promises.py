import pytest

from clew.core.containers.events import PreemptionWarned
from clew.core.errors import AccessDeniedError, ConflictError, InvalidRequestError, PlanningError, QueueFileError
from clew.core.nodes.commands import DrainNode, ResumeNode
from clew.core.queues.config import PlanSettings
from clew.core.reservations.commands import DeleteReservation, SubmitReservation, UpdateReservation
from clew.core.values.units import HOUR
from tests.core.world import ALICE, BOB, MIDNIGHT, bound

RESERVABLE = {"plan": PlanSettings()}


@pytest.fixture
def world(world):
    """Two nodes, of which prod may promise one's worth."""
    world.configure({"default": {}, "prod": RESERVABLE})
    world.add_node("4G", 4)
    world.add_node("4G", 4)
    return world


@pytest.mark.parametrize("shape", [{"tasks": 4}, {"tasks": 4, "gang": True}, {"memory": "4G"}])
@pytest.mark.parametrize("borrowing", ["default", "prod"])
def test_a_job_submitted_early_waits_and_starts_on_time_on_a_full_cluster(world, shape, borrowing):
    reservation = world.reserve(4, "1h", "1h")
    job = world.run(reservation_id=reservation, **shape)
    assert (job.why, job.reasons[0].expected_start) == (["reservation_not_started"], MIDNIGHT + HOUR)
    borrower = world.run(queue=borrowing, tasks=50, caller=BOB)

    world.wait("59m44s")
    assert (len(borrower.containers), world.events(PreemptionWarned)) == (8, [])
    world.wait("16s")

    assert (job.launch_time, job.pending.memory_mb, len(borrower.containers)) == (MIDNIGHT + HOUR, 0, 4)
    assert [entry.time for entry in world.events(PreemptionWarned)] == [MIDNIGHT + HOUR - 15_000] * 4


def test_unused_room_is_lent_and_taken_back_as_it_is_needed(world):
    reservation = world.reserve(4, "0s", "1h")
    borrower = world.run(tasks=50)
    world.wait("10m")
    assert len(borrower.containers) == 8

    job = world.run_master(reservation_id=reservation)
    world.wait("1s")
    job.register()
    job.want(9)
    world.wait("10m")

    assert (len(job.containers), len(borrower.containers)) == (4, 4)


def test_neither_a_protected_queue_nor_a_hold_nor_a_users_limit_breaks_the_promise(world):
    limits = {"user_max": bound(vcores=1), "max_running_apps": 0}
    world.configure({"default": {"preemptable": False}, "prod": RESERVABLE | limits})
    world.run(tasks=7)
    gang, _ = world.run(tasks=8, gang=True), world.run()
    assert "holding" in gang.why
    job = world.run(tasks=4, reservation_id=world.reserve(4, "1m", "1h"))

    world.wait("1m")

    assert len(job.containers) == 4


def test_one_reservation_follows_another_and_the_first_job_becomes_a_borrower(world):
    world.run(tasks=4)
    first = world.run(tasks=4, reservation_id=world.reserve(4, "0s", "1h"))
    second = world.run(tasks=3, reservation_id=world.reserve(4, "1h", "1h"))

    world.wait("1h")

    assert (len(first.containers), len(second.containers), first.state) == (1, 3, "RUNNING")
    assert world.reservation(first.reservation_id).state == "EXPIRED"


def test_a_repeating_reservation_holds_room_in_each_period(world):
    reservation = world.reserve(2, "10m", "10m", period_ms=HOUR)
    world.wait("30m")
    job = world.run(reservation_id=reservation)
    assert job.why == ["reservation_not_started"]

    world.wait("40m")

    assert (job.launch_time, world.reservation(reservation).state) == (world.now, "ACTIVE")


def test_an_update_moves_the_job_and_spares_those_who_were_warned(world):
    borrower = world.run(tasks=8)
    job = world.run(reservation_id=world.reserve(4, "1m", "1h"))
    world.wait("50s")

    world.do(UpdateReservation(job.reservation_id, world.booking(4, "5m", "1h")), ALICE)
    world.wait("3m")
    assert len(borrower.all_containers) == len(borrower.containers) == 8

    world.wait("70s")
    assert job.state == "RUNNING"


def test_a_deleted_reservations_job_runs_as_ordinary_work(world):
    job = world.run(reservation_id=world.reserve(4, "1h", "1h"))

    for _ in range(2):
        world.do(DeleteReservation(job.reservation_id), ALICE)

    assert (job.state, world.reservation(job.reservation_id).state) == ("RUNNING", "DELETED")
    with pytest.raises(ConflictError, match="is DELETED"):
        world.run(reservation_id=job.reservation_id)


def test_a_reservation_is_at_risk_while_a_node_is_away_and_kept_if_it_returns(world):
    reservation = world.reserve(4, "1h", "1h")
    world.do(DrainNode("node2"))
    world.wait("58m")
    assert world.reservation(reservation).at_risk

    world.do(ResumeNode("node2"))
    world.wait("2m")

    assert (world.reservation(reservation).state, world.reservation(reservation).at_risk) == ("ACTIVE", False)


def test_the_latest_reservation_is_dropped_when_it_is_about_to_be_broken_and_preempts_no_one(world):
    earlier, later = world.reserve(2, "1h", "1h"), world.reserve(2, "1h", "1h")
    world.do(DrainNode("node2"))
    world.run(tasks=4)
    world.run(reservation_id=later)

    world.wait("1h")

    assert [world.reservation(each).state for each in (earlier, later)] == ["ACTIVE", "DROPPED"]
    assert "shrank to 2 GiB, 2 vcores" in world.reservation(later).diagnostics
    assert world.events(PreemptionWarned) == []


def test_the_plan_is_the_queues_steady_share(world):
    world.reserve(3, "1h", "1h")
    with pytest.raises(PlanningError):
        world.reserve(2, "90m", "1h")
    with pytest.raises(InvalidRequestError):
        world.reserve(1, "1h", "1h", queue="default")


def test_a_reservation_is_its_owners_and_keeps_its_queue_reservable(world):
    reservation = world.reserve(1, "1h", "1h")

    assert world.do(SubmitReservation(reservation, "prod", world.booking(1, "1h", "1h")), ALICE) == reservation
    with pytest.raises(ConflictError, match="a different reservation"):
        world.do(SubmitReservation(reservation, "prod", world.booking(2, "1h", "1h")), ALICE)
    with pytest.raises(AccessDeniedError, match="belongs to alice"):
        world.run(reservation_id=reservation, caller=BOB)
    with pytest.raises(QueueFileError, match="must stay reservable"):
        world.configure({"default": {}, "prod": {}})
