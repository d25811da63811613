"""A master that gives back more containers in one call than a decision may hold."""

from contextlib import closing

import pytest

from clew import AccessDeniedError, LocalCluster, Resource, Submission
from clew.adapters.client.transport import Transport
from clew.adapters.server.handlers import submissions
from clew.core.applications.asks import Demand
from clew.core.masters.commands import AskUpdate, PlaceAsks, RegisterMaster
from tests.processes import eventually


def obtain(cluster, client, count):
    app = client.submit_application(Submission(unmanaged=True))
    master = Transport(cluster.url, token=client.get_amrm_token(app))
    master.send(RegisterMaster())
    master.send(PlaceAsks((AskUpdate("work", Demand(resource=Resource(memory_mb=1)), count),)))
    eventually(lambda: client.get_application_report(app).containers == count)
    return app, master, tuple(each.container_id for each in client.get_containers(app))


def test_all_are_checked_before_any_is_released_and_each_decision_is_small(monkeypatch):
    monkeypatch.setattr(submissions, "MAX_STOPS_PER_DECISION", 4)
    with LocalCluster(capacity=Resource(memory_mb=100, vcores=100)) as cluster:
        client = cluster.client()
        (app, master, own), (_, other, foreign) = obtain(cluster, client, 10), obtain(cluster, client, 1)
        with closing(master), closing(other):
            with pytest.raises(AccessDeniedError, match=foreign[0]):
                master.send(PlaceAsks(release=own + foreign))
            assert client.get_application_report(app).containers == 10

            master.send(PlaceAsks(release=own))

        ends = [event.position for event in client.events(types="ContainerFinished")]
        assert [client.at(end).get_application_report(app).containers for end in ends] == [
            10,
            10,
            10,
            6,
            6,
            6,
            6,
            2,
            2,
            0,
        ]
