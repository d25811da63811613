from clew.adapters.history import archive
from clew.core.nodes.commands import DrainNode
from clew.core.queues.config import PlanSettings
from clew.core.reservations import reports
from clew.core.reservations.commands import DeleteReservation


def test_dropped_reservations_are_searched_for_from_the_newest_back(world, recording, miniature, monkeypatch):
    monkeypatch.setattr(reports, "DROPPED_SEARCHED", 60)
    monkeypatch.setattr(archive, "_ROWS_PER_READ", 7)
    world.configure({"prod": {"plan": PlanSettings()}})
    world.add_node("4G", 4)
    world.add_node("4G", 4)

    def churn(count):
        for _ in range(count):
            world.do(DeleteReservation(world.reserve(1, "5h", "1h")))

    def listed(**options):
        return [each.reservation_id for each in recording.seen_by().list_reservations(**options)]

    churn(70)
    dropped = world.reserve(8, "0s", "1h")
    world.do(DrainNode("node2"))
    churn(59)
    assert listed(dropped=True) == [dropped]

    churn(1)
    assert listed(dropped=True) == []
    assert len(listed(ended=True)) == 131
