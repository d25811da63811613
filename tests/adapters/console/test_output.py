"""Which output an application's page opens on, and what live updates do to it."""

import re
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from clew import LocalCluster, Resource, Submission
from tests.adapters.console.browser import PHONE, signed_in
from tests.adapters.console.jobs import start, words
from tests.processes import eventually


@pytest.fixture
def http(cluster, visitor):
    return visitor(cluster.url, cluster.token)


def open_page(open_tab, cluster, path, **settings):
    tab = signed_in(open_tab, cluster, **settings)
    tab.goto(cluster.url + path)
    return tab


def run_to_the_end(client, script, **settings):
    app = client.submit_application(Submission(command=["sh", "-c", script], **settings))
    client.wait_for_application(app, 120)
    eventually(lambda: client.get_application_report(app).containers == 0)
    return app


def test_a_memory_kill_opens_on_the_task_that_was_killed(cluster, http):
    script = """echo task $CLEW_TASK_INDEX; [ $CLEW_TASK_INDEX = 1 ] || exec sleep 600
        text=$(head -c 100000000 /dev/zero | tr '\\0' x); sleep 600"""
    app = run_to_the_end(cluster.client(), script, tasks=3, resource=Resource(64, 1))

    shown = words(http.get(f"/apps/{app}"), "output")

    assert shown.startswith("Output of task 1 (container 2)") and "status -104" in shown


def test_a_time_limit_opens_on_the_task_that_reached_it(cluster, http):
    script = "echo I am $CLEW_TASK_INDEX; [ $CLEW_TASK_INDEX = 0 ] || exec sleep 600"
    app = run_to_the_end(cluster.client(), script, tasks=2, time_limit_ms=3000)
    task = re.match(r"Task (\d) reached", cluster.client().get_application_report(app).diagnostics)[1]

    assert words(http.get(f"/apps/{app}"), "output").startswith(f"Output of task {task} ")


@pytest.mark.parametrize("last_status", [0, 2])
def test_a_retry_opens_on_the_last_try(cluster, http, tmp_path, last_status):
    script = (
        f"mkdir {tmp_path}/tried 2>&- && {{ echo first try >&2; exit 1; }}; echo second try >&2; exit {last_status}"
    )
    app = run_to_the_end(cluster.client(), script, attempts=2)
    first = cluster.client().get_containers(app)[0].container_id

    default, earlier = (words(http.get(f"/apps/{app}", params=each), "output") for each in ({}, {"container": first}))

    assert default.startswith("Output of task 0 (container 1, attempt 2)") and "second try" in default
    assert "first try" in earlier and "The outcome was settled by container 1 (task 0, attempt 2)" in earlier


def test_the_last_of_1100_tasks_opens_in_view_with_its_page_of_containers(open_tab):
    with LocalCluster(0) as cluster:
        admin, capacity = cluster.client(), {"memory_mb": 1099 * 1024, "vcores": 1099}
        # The first 1,099 tasks go to a node that never starts them, so only the last needs a process.
        idle_node = {"description": {"name": "idle", "instance": "1", "host": "127.0.0.1", "capacity": capacity}}
        headers = {"Authorization": f"Bearer {cluster.token}"}
        httpx.post(f"{cluster.url}/v1/nodes", json=idle_node, headers=headers).raise_for_status()
        script = "seq 200 >&2; echo no such table >&2; exit 3"
        app = admin.submit_application(Submission(command=["sh", "-c", script], tasks=1100))
        eventually(lambda: admin.get_application_report(app).containers == 1099)
        cluster.add_node()
        admin.wait_for_application(app, 120)

        tab = open_page(open_tab, cluster, f"/apps/{app}", **PHONE)
        for _ in "on opening", "through the link in the diagnostics":
            expect(tab.locator("#output h2")).to_contain_text("Output of task 1099")
            expect(tab.locator("#output pre")).to_be_in_viewport(ratio=1)
            expect(tab.locator(".chosen")).to_contain_text("Task 1099")
            assert tab.locator("pre").evaluate("pre => pre.scrollHeight - pre.scrollTop - pre.clientHeight") < 2
            tab.locator("#diagnostics a").click()

        tab.get_by_role("link", name="Previous").click()
        expect(tab.locator("#containers .pager")).to_contain_text("1,051 to 1,075 of 1,100")
        expect(tab.locator("#output h2")).to_contain_text("Output of task 1099")


def test_output_that_is_being_read_neither_switches_task_nor_scrolls(cluster, open_tab, tmp_path):
    def after(name):
        return f"until [ -e {tmp_path}/{name} ]; do sleep 0.1; done"

    script = f"""[ $CLEW_TASK_INDEX = 0 ] || {{ {after("fail")}; echo broken >&2; exit 1; }}
        seq 10000; {after("more")}; seq 20000 30000"""
    admin = cluster.client()
    app = start(admin, script, tasks=2)
    tab = open_page(open_tab, cluster, f"/apps/{app}")
    box, position = (
        tab.locator("#output pre"),
        "pre => [pre.scrollTop, Math.round(pre.getBoundingClientRect().top), pre.textContent]",
    )
    expect(box).to_contain_text("10000")
    box.evaluate("pre => pre.scrollTop = 500")
    before = box.evaluate(position)

    (tmp_path / "more").touch()
    expect(tab.get_by_text("There is new output")).to_be_visible()
    eventually(lambda: admin.get_containers(app)[0].exit_status == 0)
    (tmp_path / "fail").touch()
    expect(tab.locator("#state")).to_have_text("Failed")

    assert box.evaluate(position) == before
    box.evaluate("pre => pre.scrollTop = pre.scrollHeight")
    expect(box).to_contain_text("30000")
    expect(tab.get_by_text("There is new output")).to_be_hidden()
    expect(tab).to_have_url(f"{cluster.url}/apps/{app}")

    tab.locator("#outcome a").click()
    expect(box).to_have_text("broken")


def test_a_download_has_the_whole_stream_and_is_named_for_the_job_and_task(cluster, open_tab):
    script = "[ $CLEW_TASK_INDEX = 0 ] || { seq 30000 >&2; exit 1; }"
    app = run_to_the_end(cluster.client(), script, tasks=2, name='../Größe "v2";\r\nx')
    tab = open_page(open_tab, cluster, f"/apps/{app}")

    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download").click()

    assert download.value.suggested_filename == f"Größe-v2-x-{app[-9:]}-task-1-stderr.txt"
    assert Path(download.value.path()).read_text().split() == [str(n) for n in range(1, 30001)]


def test_the_address_cannot_show_another_applications_output(cluster, http):
    admin = cluster.client()
    mine, other = run_to_the_end(admin, "echo mine"), run_to_the_end(admin, "echo other")

    page = http.get(f"/apps/{mine}", params={"container": admin.get_containers(other)[0].container_id})

    assert "mine" in words(page, "output")
