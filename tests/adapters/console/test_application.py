"""The facts on an application's page."""

from clew import Resource, Submission
from clew.core.values.units import SECOND, format_duration
from tests.adapters.console.jobs import start, words
from tests.processes import eventually


def test_a_finished_job_says_plainly_why_it_waited_and_for_how_long_it_ran(cluster, visitor):
    admin, http = cluster.client(), visitor(cluster.url, cluster.token)
    blocker = start(admin, queue="prod", resource=Resource(1024, 8))
    app = admin.submit_application(Submission(command=["sleep", "1"], queue="prod"))
    eventually(lambda: admin.get_application_report(app).wait_ms > SECOND)
    assert words(http.get(f"/apps/{app}"), "why").startswith("Why it waits")
    admin.kill_application(blocker)
    report = admin.wait_for_application(app, 60)
    waited, ran = (format_duration(each // SECOND * SECOND) for each in (report.wait_ms, report.run_ms))

    page = http.get(f"/apps/{app}")

    messages = [reason.message for reason in admin.explain(app).waits]
    assert messages and words(page, "why") == " ".join(["Why it waited", *messages])
    assert 'class="notice"' not in page.text
    assert f"Waited {waited} Ran {ran}" in words(page, "facts")
    assert f" {waited} {ran} " in words(http.get("/apps"), app)
