"""A dependency that ended long ago is found in the archive, by HTTP and through the requests topic alike."""

import pytest

from clew import ApplicationNotFoundError, Producer, Submission
from clew.adapters.history.archive import SqliteArchive

pytestmark = pytest.mark.kafka


def test_an_archived_dependency_is_found(start, monkeypatch):
    with start() as cluster:
        old = cluster.client().submit_application(Submission(command=["true"]))
        cluster.client().kill_application(old)
    from_archive, outcomes = [], SqliteArchive.outcomes

    def recorded(archive, application_ids):
        from_archive.append(outcomes(archive, application_ids))
        return from_archive[-1]

    monkeypatch.setattr(SqliteArchive, "outcomes", recorded)
    report = ["printenv", "CLEW_DEPENDENCIES"]
    with start(1) as cluster, Producer() as producer:
        client = cluster.client()
        by_http = client.submit_application(Submission(command=report, after_failure=[old]))
        assert from_archive == [{old: "KILLED"}]
        assert client.wait_for_application(by_http, 60).final_status == "SUCCEEDED"

        runs, cannot = (producer.submit(Submission(command=report, **{kind: [old]})) for kind in ("after_any", "after"))
        assert producer.wait_for_end(runs, 60).final_status == "SUCCEEDED"
        assert producer.wait_for_end(cannot, 60).diagnostics == f"It needed {old} to succeed, and that ended as KILLED."
        with pytest.raises(ApplicationNotFoundError, match="to depend on"):
            producer.wait(producer.submit(Submission(command=report, after=["application_1_0001"])))
