import pytest

from clew.adapters.serialization import from_plain, to_plain
from clew.core.nodes.commands import DrainNode
from clew.core.queues.config import PlanSettings
from clew.core.reservations.commands import DeleteReservation
from clew.core.reservations.definition import Segment
from clew.core.reservations.reports import ListReservations, ReservationReport
from clew.core.values.units import DAY, HOUR
from tests.core.world import MIDNIGHT, size


@pytest.fixture
def world(world):
    world.configure({"default": {}, "prod": {"plan": PlanSettings()}})
    world.add_node("4G", 4)
    world.add_node("4G", 4)
    return world


def listed(world, **query):
    return [each.reservation_id for each in world.query(ListReservations(**query))]


def test_a_recurring_reservation_reports_the_occurrence_under_way_or_the_next(world):
    nightly, once = world.reserve(2, "2h", "1h", period_ms=DAY), world.reserve(1, "1d12h", "1h")

    def day():
        return (world.reservation(nightly).occurrence.start_time - MIDNIGHT) // DAY

    assert world.reservation(nightly).occurrence == Segment(MIDNIGHT + 2 * HOUR, MIDNIGHT + 3 * HOUR, size("2G", 2))
    world.wait_until("1d2h59m")
    assert (day(), listed(world)) == (1, [nightly, once])
    world.wait_until("1d3h")
    assert (day(), listed(world)) == (2, [once, nightly])
    world.do(DeleteReservation(nightly))
    world.wait("5d")
    assert day() == 2
    assert world.reservation(once).occurrence.start_time == MIDNIGHT + DAY + 12 * HOUR


def test_a_dropped_reservation_is_listed_with_its_reason_for_a_week(world):
    kept, dropped = world.reserve(2, "1h", "30d"), world.reserve(2, "1h", "1h")
    world.do(DeleteReservation(world.reserve(1, "5h", "1h")))
    world.do(DrainNode("node2"))

    world.wait("6d")

    assert (listed(world), listed(world, dropped=True)) == ([kept], [kept, dropped])
    assert "2 GiB, 2 vcores" in world.query(ListReservations(dropped=True))[1].diagnostics
    world.wait("2d")
    assert listed(world, dropped=True) == [kept]
    assert dropped in listed(world, ended=True)


def test_a_report_from_a_server_that_sends_no_occurrence_has_the_first(world):
    report = world.reservation(world.reserve(2, "2h", "1h", period_ms=DAY))
    sent = {name: value for name, value in to_plain(report).items() if name != "occurrence"}

    assert from_plain(sent, ReservationReport) == report
