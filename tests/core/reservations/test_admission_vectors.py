"""The cases that come from Hadoop's own tests of its planner, validator and sharing policies."""

import pytest

from clew.core.errors import OverCommitError, PlanningError, PlanningQuotaError
from clew.core.queues.config import PlanSettings, SharingPolicy
from clew.core.reservations import validation
from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage, Segment
from clew.core.reservations.plan import Booking, Plan
from clew.core.reservations.planner import admit
from clew.core.reservations.policies import AdmissionPolicy
from clew.core.resources import Resource
from tests.shared_data import vectors

ERRORS = {
    "PlanningQuotaException": PlanningQuotaError,
    "ResourceOverCommitException": OverCommitError,
    "any": PlanningError,
}


def segments(rows):
    return tuple(Segment(row["start_ms"], row["end_ms"], Resource(row["memory_mb"], row["vcores"])) for row in rows)


def definition(row):
    stages = [stage | {"capability": Resource.of(stage["capability"])} for stage in row["stages"] or []]
    return ReservationDefinition(
        arrival=row["arrival_ms"],
        deadline=row["deadline_ms"],
        interpreter=Interpreter(row["interpreter"]),
        stages=tuple(ReservationStage(**stage) for stage in stages),
        period_ms=validation.parse_recurrence(row.get("recurrence", "0")),
    )


def capacity_over_time(row, **more):
    return PlanSettings(
        window_ms=row["window_ms"],
        user_peak_percent=row["instantaneous_max_percent"],
        user_average_percent=row["average_max_percent"],
        **more,
    )


@vectors("reservation_placement")
def test_placement(case):
    plan = Plan()
    for number, row in enumerate(case["existing"]):
        plan.add(f"existing-{number}", Booking(row["user"], segments(row["allocation"])))

    def submit(row):
        return admit(
            plan,
            definition(row),
            user=row["user"],
            capacity=Resource.of(case["plan"]["capacity"]),
            settings=capacity_over_time(case["plan"], pack_late=case["direction"] == "late"),
            now=0,
            max_container=case["plan"]["max_allocation"],
            step_ms=case["plan"]["step_ms"],
        )

    for number, row in enumerate(case["submissions"]):
        if row["expected"] == "rejected":
            with pytest.raises(PlanningError):
                submit(row)
        else:
            allocation = submit(row)
            assert allocation == segments(row["expected"])
            plan.add(f"new-{number}", Booking(row["user"], allocation))


@vectors("sharing_policy")
def test_sharing_policy(case):
    over_time = case["policy"]["name"] == "CapacityOverTimePolicy"
    settings = capacity_over_time(case["policy"]) if over_time else PlanSettings(policy=SharingPolicy.NO_OVERCOMMIT)
    plan = Plan()

    def submit(user):
        booking = Booking(user, segments([case["each"]]), case["each"]["period_ms"])
        policy = AdmissionPolicy(plan, user=user, capacity=Resource.of(case["plan_capacity"]), settings=settings)
        policy.require_within_limits(booking, since=0)
        policy.require_average(booking, since=0)
        plan.add(str(len(plan.bookings)), booking)

    for user in case["submitters"][: case["expected_accepted"]]:
        submit(user)
    if case["expected_exception"]:
        with pytest.raises(ERRORS[case["expected_exception"]]):
            submit(case["submitters"][case["expected_accepted"]])
    assert len(plan.bookings) == case["expected_accepted"]


def validate(operation, state, request):
    settings = PlanSettings() if state["queue_has_plan"] else None
    if operation == "list":
        validation.listing_window(request["start_ms"], request["end_ms"])
    else:
        reservation_id = validation.require_id(request["reservation_id"])
    if operation in ("submit", "list"):
        validation.require_reservable(validation.require_queue(request["queue"]), settings)
    else:
        validation.require_known(reservation_id, {reservation_id: "booked"} if state["reservation_known"] else {})
        validation.require_plan(reservation_id, settings)
    if operation in ("submit", "update"):
        wanted = request["definition"] and definition(request["definition"])
        validation.require_valid(wanted, now=state["now_ms"], capacity=Resource.of(state["plan_capacity"]))


@vectors("reservation_validation")
def test_validation(case):
    outcome = "ok"
    try:
        validate(case["operation"], case["state"], case["request"])
    except validation.InvalidReservationError as error:
        outcome = error.label
    assert outcome == case["expected"]
