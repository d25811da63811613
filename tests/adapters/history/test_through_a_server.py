"""A real server, agent and client."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

import clew
from clew import AccessDeniedError, ApplicationNotFoundError, LocalCluster, Master, Resource, Submission
from clew.adapters.history import archive
from clew.adapters.history.database import stamp_in
from clew.adapters.history.replica import Replica
from clew.adapters.history.stamps import INDEX_VERSION
from clew.core.containers.reports import ListContainers
from tests.processes import eventually
from tools.long_log import write_long_log


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CLEW_HOME", str(tmp_path / "reader"))


def run(client, *command, **options):
    app = client.submit_application(Submission(command=list(command), **options))
    client.wait_for_application(app, 60)
    return app


def answers(cluster, app):
    return cluster.audit(app), list(cluster.events()), cluster.get_usage("app"), cluster.get_applications()


def test_a_server_says_what_a_finished_job_waited_for():
    with LocalCluster() as cluster:
        alice = cluster.client("alice")
        app = alice.submit_application(Submission(command=["true"], labels=["absent"]))
        alice.kill_application(app)

        eventually(lambda: alice.explain(app).waits[0].code != "not_indexed")
        [wait] = alice.explain(app).waits

        assert wait.message == '1 task waited: there was no node in service with the label "absent".'
        with pytest.raises(AccessDeniedError):
            cluster.client("bob").explain(app)


def test_a_server_and_its_bare_log_give_the_same_history(log_url, tmp_path):
    with LocalCluster(log=log_url) as cluster, ThreadPoolExecutor() as threads:
        admin, alice, bob = cluster.client(), cluster.client("alice"), cluster.client("bob")
        followed = threads.submit(list, islice(alice.events(types="ApplicationFinished", follow=True), 2))
        app = run(alice, "true", env={"PASSWORD": "hunter2"})
        run(bob, "true")
        with pytest.raises(AccessDeniedError):
            bob.kill_application(app)
        second = run(alice, "false")
        assert [event.application_id for event in followed.result(60)] == [app, second]

        end = next(admin.events(last=1)).position
        served = answers(admin.at(end), app)
        assert "bob was denied" in served[0].lines[-1].sentence and "hunter2" not in str(served)
        assert [each.key for each in bob.get_usage()] == ["bob"]
        assert admin.verify().ok

        shutil.rmtree(cluster.home / "cache")
        assert answers(admin.at(end), app) == served

    with clew.replay(log_url, at=end) as log:
        assert answers(log, app) == served
    assert not (tmp_path / "reader").exists(), "a short log leaves no caches behind"


@pytest.mark.parametrize("others", [2_000, pytest.param(20_000, marks=pytest.mark.slow)])
def test_field_case_2_a_finished_job_does_not_vanish(tmp_path, monkeypatch, others):
    def about(client):
        report = client.get_application_report(app)
        facts = report.final_status, report.start_time, report.finish_time, report.diagnostics, report.usage
        return facts, client.get_application_attempts(app)

    def give_up(*search):
        raise archive.LongSearchError

    with LocalCluster(home=tmp_path) as cluster:
        app = run(cluster.client(), "true", name="the needle")
        before = about(cluster.client())
    write_long_log(cluster.log_url, applications=others, max_tasks=1)
    with LocalCluster(0, home=tmp_path):
        pass
    replayed, feed = [], Replica.feed
    monkeypatch.setattr(
        Replica, "feed", lambda self, values, **end: replayed.extend(values) or feed(self, values, **end)
    )

    with LocalCluster(0, home=tmp_path) as cluster:
        client = cluster.client()
        assert replayed == [], "a restart costs the same however much has finished"
        assert about(client) == before and before[0][0] == "SUCCEEDED"
        assert len(client.get_applications()) == others + 1
        with pytest.raises(ApplicationNotFoundError):
            client.get_application_report("application_1_0001")

        # Unasked, the server indexes what it has not.
        index = next(tmp_path.glob("cache/*")) / "index.db"
        eventually(lambda: index.exists() and stamp_in(index, INDEX_VERSION).position > 11 * others)

        # A search too long for the decision thread gives the same answer from elsewhere.
        monkeypatch.setattr(archive.SqliteArchive, "applications", give_up)
        assert [each.application_id for each in client.get_applications(search="needle")] == [app]


def test_containers_come_in_pages_whether_live_recent_or_archived(tmp_path):
    with LocalCluster(home=tmp_path, capacity=Resource(memory_mb=2_000, vcores=2_000)) as cluster:
        client = cluster.client()
        app = client.submit_application(Submission(unmanaged=True))
        token = client.get_amrm_token(app)
        with Master(cluster.url, token=token) as master:
            master.register()
            master.ask(Resource(memory_mb=1), 1_100)
            granted = []
            while len(granted) < 1_100:
                granted += [each.container_id for each in master.poll().granted]
            for container in granted[:1_090:2]:
                master.release(container)
    with LocalCluster(0, home=tmp_path) as cluster:
        client = cluster.client()
        with Master(cluster.url, token=token) as master:
            master.register()
            master.release(granted[999])
        (attempt,) = client.get_application_attempts(app)

        assert attempt.containers_granted == 1_100
        for owner in app, attempt.attempt_id:
            assert [each.container_id for each in client.get_containers(owner)] == granted
        page = client._ask(ListContainers(app, skip=998, limit=4))
        assert [(each.container_id, each.state) for each in page] == list(
            zip(granted[998:], ["COMPLETE", "COMPLETE", "COMPLETE", "NEW"], strict=False)
        )
