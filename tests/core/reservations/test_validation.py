import pytest
from msgspec.structs import replace

from clew.core.errors import ReservationNotFoundError
from clew.core.reservations import validation
from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage
from clew.core.resources import ZERO, Resource
from clew.core.values.units import DAY, FOREVER, HOUR

NOW = 20_000 * DAY
HUGE = 10**30
CAPACITY = Resource(8192, 8)
STAGE = ReservationStage(capability=Resource(), num_containers=4, concurrency=2, duration_ms=HOUR)
GOOD = ReservationDefinition(arrival=NOW, deadline=NOW + HOUR, stages=(STAGE,))


def with_stage(**changes):
    return replace(GOOD, stages=(replace(STAGE, **changes),))


def label_of(check, *arguments, **options):
    with pytest.raises(validation.InvalidReservationError) as refusal:
        check(*arguments, **options)
    return refusal.value.label


@pytest.mark.parametrize(
    ("definition", "label"),
    [
        (None, "definition_missing"),
        (replace(GOOD, deadline=NOW, stages=()), "deadline_in_past"),
        (replace(GOOD, deadline=-HUGE), "deadline_in_past"),
        (replace(GOOD, stages=()), "no_resources"),
        (replace(GOOD, name="x" * 257), "past_limit"),
        (replace(GOOD, stages=(STAGE,) * 65), "past_limit"),
        (replace(GOOD, arrival=-1), "past_limit"),
        (replace(GOOD, arrival=HUGE), "past_limit"),
        (replace(GOOD, deadline=NOW * 1000), "past_limit"),
        (with_stage(capability=ZERO), "stage_invalid"),
        (with_stage(capability=Resource(-1, 1)), "stage_invalid"),
        (with_stage(num_containers=0), "stage_invalid"),
        (with_stage(num_containers=HUGE), "stage_invalid"),
        (with_stage(concurrency=0), "stage_invalid"),
        (with_stage(concurrency=3), "stage_invalid"),
        (with_stage(duration_ms=0), "stage_invalid"),
        (with_stage(duration_ms=HUGE), "stage_invalid"),
        (with_stage(duration_ms=HOUR + 1), "window_too_short"),
        (replace(GOOD, stages=(STAGE, STAGE), interpreter=Interpreter.R_ORDER), "window_too_short"),
        (with_stage(capability=Resource(gpus=1)), "gang_too_large"),
        (replace(GOOD, period_ms=-1), "recurrence_negative"),
        (replace(GOOD, period_ms=HOUR // 2), "window_exceeds_period"),
        (replace(GOOD, period_ms=7 * HOUR), "period_not_a_divisor"),
        (replace(GOOD, period_ms=HUGE), "period_not_a_divisor"),
        (replace(with_stage(duration_ms=1), deadline=NOW + 1, period_ms=1500), "period_not_a_divisor"),
    ],
)
def test_a_bad_definition_fails_the_first_check_that_applies(definition, label):
    assert label_of(validation.require_valid, definition, now=NOW, capacity=CAPACITY) == label


@pytest.mark.parametrize(
    "definition",
    [
        replace(GOOD, arrival=0),
        replace(GOOD, stages=(STAGE,) * 64),
        replace(GOOD, period_ms=HOUR),
        replace(with_stage(capability=Resource(gpus=1), duration_ms=DAY), interpreter=Interpreter.R_ANY),
    ],
)
def test_a_good_definition_passes(definition):
    assert validation.require_valid(definition, now=NOW, capacity=CAPACITY) is definition


def test_a_listing_is_open_on_a_side_that_is_absent_or_negative():
    assert validation.listing_window(None, -1) == validation.listing_window(-5, None) == (0, FOREVER)
    assert validation.listing_window(0, 0) == (0, 0)
    assert label_of(validation.listing_window, 2, 1) == "end_before_start"


def test_a_request_must_name_a_reservation_and_a_queue_with_a_plan():
    assert label_of(validation.require_id, "") == "id_missing"
    assert label_of(validation.require_queue, "") == "queue_missing"
    assert label_of(validation.require_reservable, "root.etl", None) == "queue_not_reservable"
    assert label_of(validation.require_plan, "reservation_1_0001", None) == "reservation_has_no_plan"
    with pytest.raises(ReservationNotFoundError):
        validation.require_known("reservation_1_0001", {})


def test_a_recurrence_is_a_decimal_number():
    assert validation.parse_recurrence("3600000") == HOUR
    assert label_of(validation.parse_recurrence, "1h") == "recurrence_not_a_number"
