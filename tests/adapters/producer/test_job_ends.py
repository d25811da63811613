"""A producer can always learn how its job ended, even if that was before it sent the request."""

import pytest

from clew import InvalidRequestError, Producer, Submission, WaitTimeoutError
from tests.adapters.producer.test_producer import definition

pytestmark = pytest.mark.kafka
FAILS = Submission(command=["sh", "-c", "exit 3"], request_id="nightly")
WAITS = Submission(command=["true"], request_id="waits")


def test_the_outcome_of_a_retry_says_that_the_job_has_ended(start, topic):
    with start(1) as cluster:
        with Producer() as first:
            accepted = first.wait(first.submit(FAILS))
        report = cluster.client().wait_for_application(accepted.application_id, 60)
        with Producer() as second:
            retried = second.wait(second.submit(FAILS))

            unchanged, outcome = [entry for entry in topic.events() if entry.request_id == "nightly"][-2:]
            assert (unchanged.type, unchanged.ends_decision) == ("ApplicationUnchanged", False)
            assert (unchanged.offset, unchanged.position + 1) == (outcome.offset, outcome.position)
            assert accepted.state is None
            assert (retried.state, retried.final_status) == (report.state, "FAILED")
            assert (retried.exit_status, retried.diagnostics) == (3, report.diagnostics)
            assert second.wait_for_end("nightly", 0) == retried


@pytest.mark.parametrize("format_level", [1, 2])
def test_a_producer_learns_the_end_whenever_and_however_the_job_was_submitted(start, format_level):
    with start(1, format_level=format_level) as cluster:
        client = cluster.client()
        by_http = client.submit_application(Submission(command=["true"], request_id="by-http"))
        client.wait_for_application(by_http, 60)
        with Producer() as first:
            assert first.wait_for_end(first.submit(FAILS), 60).exit_status == 3

        with Producer() as second:
            assert second.wait_for_end("nightly", 60).exit_status == 3
            assert second.wait_for_end(second.submit(FAILS), 60).exit_status == 3
            retry = second.submit(Submission(command=["true"]), request_id="by-http")
            assert second.wait_for_end(retry, 60).final_status == "SUCCEEDED"
            assert second.wait_for_end(second.kill(by_http), 60).final_status == "SUCCEEDED"
        assert client.get_cluster_metrics().format_level == format_level


def test_the_retry_of_a_live_job_says_so_and_its_end_follows(start):
    with start(), Producer() as producer:
        app = producer.wait(producer.submit(WAITS)).application_id
        assert producer.wait(producer.submit(WAITS)).state == "ACCEPTED"
        with pytest.raises(WaitTimeoutError, match=f"{app} has not ended after 0 seconds"):
            producer.wait_for_end("waits", 0)

        assert producer.wait(producer.kill(app, "why not")).state == "KILLED"

        assert producer.wait_for_end("waits", 60).diagnostics.endswith("why not")
        assert producer.wait("waits").state == "ACCEPTED"


def test_a_request_about_no_application_has_no_end_to_wait_for(start, tmp_path):
    queues = tmp_path / "queues.toml"
    queues.write_text('[queues.default]\nmin = "50%"\nreservable = true\n')
    with start(1, queues=queues), Producer() as producer, pytest.raises(InvalidRequestError, match="no application"):
        producer.wait_for_end(producer.submit_reservation("default", definition(1)), 60)
