"""A schedule is driven through the requests topic, and read from the published topics."""

import pytest

from clew import ConflictError, InvalidRequestError, Producer, Submission, Timetable
from tests.adapters.publisher.destination import Destination, reach

pytestmark = pytest.mark.kafka


def test_a_schedule_through_kafka_alone(start, kafka_url, tmp_path):
    job = Submission(command=["printenv", "WORD"], env={"WORD": "secret"})
    with start(1) as cluster, Producer() as producer:
        client = cluster.client()
        for name in ("kept", "removed"):
            producer.wait(producer.add_schedule(name, Timetable("@yearly", "Asia/Tokyo"), job))
        with pytest.raises(ConflictError, match="A different schedule"):
            producer.wait(producer.add_schedule("kept", "@daily", job))
        with pytest.raises(InvalidRequestError, match="bad hour"):
            producer.wait(producer.add_schedule("bad", "0 25 * * *", job))

        first, retry = (producer.wait_for_end(producer.run_schedule("kept", request_id="once")) for _ in range(2))
        assert (retry.application_id, retry.final_status) == (first.application_id, "SUCCEEDED")
        producer.wait(producer.pause_schedule("kept", "on leave"))
        assert client.get_schedule_report("kept").diagnostics.endswith(": on leave")
        producer.wait(producer.resume_schedule("kept"))
        producer.wait(producer.remove_schedule("removed"))

        [report], destination = client.list_schedules(), Destination(kafka_url, tmp_path)
        with destination.publishing(kafka_url) as publisher:
            reach(publisher, client.get_cluster_metrics().position)

    tables = destination.consume().tables
    [(key, published)] = tables["schedules"].items()
    assert (key, published["state"], published["next_time"]) == (report.schedule_id, "ACTIVE", report.next_time)
    assert published["last_occurrence"]["final_status"] == "SUCCEEDED"
    assert tables["applications"][first.application_id]["schedule_id"] == key
