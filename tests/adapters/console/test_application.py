"""The facts on an application's page."""

from clew import Resource, Submission
from clew.adapters.api_contract.timestamps import now
from clew.core.values.units import SECOND, format_duration
from tests.adapters.console.jobs import start, words
from tests.processes import Processes, eventually, running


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


def test_a_job_that_ended_while_the_server_was_down_ran_only_until_its_exit(tmp_path, visitor):
    script = f"until [ -e {tmp_path}/end ]; do sleep 0.05; done; sleep 1; touch {tmp_path}/ended"
    with Processes(tmp_path) as cluster:
        server = cluster.add_server()
        cluster.add_agent()
        admin = cluster.client()
        app = admin.submit_application(Submission(command=["sh", "-c", script]))
        [container] = running(admin, app)
        server.kill()
        (tmp_path / "end").touch()
        eventually((tmp_path / "ended").exists)
        ended = now()
        # Pages show whole seconds, so the outage must last long enough to change the figure.
        eventually(lambda: now() > ended + 2 * SECOND)
        server.start()
        report = admin.wait_for_application(app, 60)
        http = visitor(server.url, server.token)
        page, listing = http.get(f"/apps/{app}"), http.get("/apps")

    assert report.run_ms // SECOND < (report.finish_time - report.launch_time) // SECOND
    ran = format_duration(report.run_ms // SECOND * SECOND)
    assert f" Ran {ran} Vcore time held " in words(page, "facts")
    assert f" 1 vcore {ran} " in words(page, container.container_id)
    assert f" {ran} " in words(listing, app)


def test_the_audit_trail_shows_the_command_as_code_and_the_size_of_each_task(cluster, visitor):
    app = start(cluster.client(), "exec sleep `expr 600` <&0", tasks=2)

    page = visitor(cluster.url, cluster.token).get(f"/apps/{app}")

    assert "to run <code>sh -c &#39;exec sleep `expr 600` &lt;&amp;0&#39;</code>." in page.text
    assert "2 task containers so far, counting retries, each of 1 GiB, 1 vcore." in words(page, "story")
