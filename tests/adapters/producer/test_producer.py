"""`Producer`, on a real broker and a real cluster."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from clew import (
    AccessDeniedError,
    ApplicationNotFoundError,
    AuthenticationError,
    ClewError,
    ConflictError,
    ContainerResourceDecrease,
    InvalidRequestError,
    QueueNotFoundError,
    ReservationDefinition,
    ReservationStage,
    Resource,
    Submission,
    WaitTimeoutError,
)
from clew.adapters.api_contract import timestamps
from clew.adapters.producer.producer import Producer
from clew.core.values.units import HOUR, MINUTE
from tests.adapters.log.events import wait_until

pytestmark = pytest.mark.kafka
JOB = Submission(command=["true"])


def definition(containers):
    stage = ReservationStage(capability=Resource(), num_containers=containers, duration_ms=MINUTE)
    arrival = timestamps.now() + HOUR
    return ReservationDefinition(arrival=arrival, deadline=arrival + HOUR, stages=(stage,))


def test_a_producer_submits_resizes_moves_kills_and_reserves(start, tmp_path):
    queues = tmp_path / "queues.toml"
    queues.write_text('[queues.default]\n[queues.prod]\nmin = "50%"\nreservable = true\n')
    job = Submission(command=["sh", "-c", "echo $WORD; exec sleep 600"], env={"WORD": "yarn"})
    with start(1, queues=queues) as cluster:
        client = cluster.client()
        with Producer(cluster.log_url, token=client.create_token(user="alice").token) as producer:
            app = producer.wait(producer.submit(job)).application_id
            wait_until(lambda: [each.state for each in client.get_containers(app)] == ["RUNNING"])
            container = client.get_containers(app)[0].container_id
            assert next(client.read_output(container, follow=True)) == b"yarn\n"

            assert (
                producer.wait(producer.resize(ContainerResourceDecrease(container, Resource(512)))).application_id
                == app
            )
            wait_until(lambda: client.get_container_report(container).allocated_resource == Resource(512))
            producer.wait(producer.move(app, "prod"))
            producer.wait(producer.kill(app, "no longer needed"))
            report = client.get_application_report(app)
            assert (report.user, report.queue, report.state) == ("alice", "root.prod", "KILLED")
            assert report.diagnostics == "Killed by alice: no longer needed"

            reservation = producer.wait(producer.submit_reservation("prod", definition(1))).reservation_id
            producer.wait(producer.update_reservation(reservation, larger := definition(2)))
            assert [(each.reservation_id, each.definition) for each in client.list_reservations()] == [
                (reservation, larger)
            ]
            producer.wait(producer.delete_reservation(reservation))
            assert all(each.state == "DELETED" for each in client.list_reservations())


def test_a_producer_submits_a_sweep_kills_its_tasks_and_reruns_it(start):
    with start(1) as cluster, Producer(cluster.log_url, token=cluster.token) as producer:
        sweep = producer.submit(Submission(command=["sh", "-c", "sleep $CLEW_TASK_INDEX"], array="0,600"))
        app = producer.wait(sweep).application_id
        producer.wait(producer.kill_task(app, 600))
        assert producer.wait_for_end(sweep, 60).state == "KILLED"

        again = producer.wait(producer.rerun(app, failed=True)).application_id

        assert [each.task for each in cluster.client().get_tasks(again)] == [600]


def test_a_refusal_is_raised_as_a_client_would_raise_it(start):
    with start() as cluster:
        admin = cluster.client()
        theirs, issued = cluster.client("bob").submit_application(JOB), admin.create_token(user="alice")
        with Producer(cluster.log_url, token=issued.token) as producer:
            with pytest.raises(AccessDeniedError, match="alice"):
                producer.wait(producer.kill(theirs))
            with pytest.raises(ApplicationNotFoundError):
                producer.wait(producer.kill("application_1_0001"))
            with pytest.raises(InvalidRequestError, match="is not an id like"):
                producer.wait(producer.kill("the last one"))
            with pytest.raises(QueueNotFoundError, match="Did you mean"):
                producer.wait(producer.move(producer.wait(producer.submit(JOB)).application_id, "defalt"))

            admin.cancel_token(issued.token)
            with pytest.raises(AuthenticationError, match="expired or was cancelled"):
                producer.wait(producer.submit(JOB))


def test_a_request_sent_again_is_executed_once_whichever_way_it_comes(start):
    with start() as cluster:
        client, named = cluster.client(), Submission(command=["true"], env={"A": "1"}, request_id="nightly")
        with Producer() as producer:
            app = producer.wait(producer.submit(named)).application_id
            assert producer.wait(producer.submit(named)).application_id == client.submit_application(named) == app
            with pytest.raises(ConflictError, match="already used for a different request"):
                producer.wait(producer.kill(app, request_id="nightly"))

            other = client.submit_application(Submission(command=["true"], request_id="by-http"))
            assert producer.wait(producer.submit(JOB, request_id="by-http")).application_id == other

        with Producer() as later, Producer(token=client.create_token(user="bob").token) as bob:
            assert later.wait("nightly").application_id == app
            with pytest.raises(WaitTimeoutError):
                bob.wait("nightly", timeout=0)
            assert bob.wait(bob.submit(named)).application_id not in (app, other)
        assert len(client.get_applications()) == 3


def test_requests_wait_on_the_topic_until_a_server_leads(start):
    with start() as cluster:
        cluster_id = cluster.client().get_cluster_metrics().cluster_id

    with Producer(cluster_id=cluster_id) as producer, Producer(life_ms=1) as hasty:
        request, lapsed = producer.submit(JOB), hasty.submit(JOB)
        with pytest.raises(WaitTimeoutError, match="Check that a server leads"):
            producer.wait(request, timeout=0.1)

        with start() as cluster:
            app = producer.wait(request).application_id
            with pytest.raises(AuthenticationError, match="expired at"):
                hasty.wait(lapsed)
            assert [each.application_id for each in cluster.client().get_applications()] == [app]


def test_threads_share_a_producer_under_simple_authentication(start):
    with start(auth="simple") as cluster, Producer(user="carol") as producer, ThreadPoolExecutor(8) as pool:

        def submit(number):
            request = producer.submit(Submission(command=["true"], name=f"job {number}"))
            return producer.wait(request).application_id, f"job {number}", "carol"

        submitted = set(pool.map(submit, range(40)))

        assert {(app.application_id, app.name, app.user) for app in cluster.client().get_applications()} == submitted


def test_what_cannot_be_sent_is_refused_at_once(kafka, kafka_url, topic):
    with pytest.raises(InvalidRequestError, match="needs a log on Kafka"):
        Producer("sqlite:///events.db")
    with pytest.raises(ClewError, match=r"Topic misspelt\.requests does not exist"):
        Producer(f"kafka://{kafka}/misspelt")
    with pytest.raises(AuthenticationError, match="not a Clew token"):
        Producer(kafka_url, token="hunter2")
    with pytest.raises(ClewError, match="The log is empty"):
        Producer(kafka_url, token="clew_0.token_0.0")

    with Producer(kafka_url, user="alice") as producer:
        with pytest.raises(InvalidRequestError, match="neither ship files"):
            producer.submit(Submission(command=["true"], files=[__file__]))
        with pytest.raises(InvalidRequestError, match="no command to run"):
            producer.submit(Submission())
        with pytest.raises(InvalidRequestError, match="malformed"):
            producer.resize("container_1_0001_01_000001", Resource(1.5))
        with pytest.raises(InvalidRequestError, match="malformed"):
            producer.kill("application_1_0001", "\ud800")
        with pytest.raises(InvalidRequestError, match="larger than the limit"):
            producer.kill("application_1_0001", "x" * 2**20)


def test_many_submissions_are_sent_in_order_or_not_at_all(start, monkeypatch):
    monkeypatch.setattr("clew.adapters.producer.producer._UNACKNOWLEDGED", 8)
    jobs = [Submission(command=["true"], name=f"job{number}", request_id=f"r{number}") for number in range(20)]
    with start() as cluster, Producer(cluster.log_url, token=cluster.token) as producer:
        with pytest.raises(InvalidRequestError):
            producer.submit_many([JOB, Submission(command=[])])

        *sent, unplaced = producer.submit_many([*jobs, *jobs[:2], Submission(command=["true"], queue="a.b.c")])

        with pytest.raises(QueueNotFoundError):
            producer.wait(unplaced)
        ids = [producer.wait(each).application_id for each in sent]
        found = {each.application_id: each.name for each in cluster.client().get_applications()}
    assert [found[each] for each in ids] == [each.name for each in (*jobs, *jobs[:2])]
    assert sorted(found) == ids[:20]
