"""The overview's figures, and the tooltips of its chart."""

import html
import re

import pytest
from playwright.sync_api import expect

from clew import LocalCluster, Resource, Submission
from clew.adapters.api_contract.timestamps import AsOf, now
from clew.adapters.console.login_tickets import link
from tests.adapters.console.jobs import start, words
from tests.processes import eventually

SLEEP = ["sleep", "600"]


@pytest.fixture
def cluster():
    """A new one for each test, because the page shows history."""
    with LocalCluster(capacity=Resource(8192, 2)) as cluster:
        yield cluster


@pytest.fixture
def http(cluster, visitor):
    return visitor(cluster.url, cluster.token)


def summarised(page):
    return re.findall(r'class="app-summary" id="([^"]+)"', page.text)


def test_the_longest_waits_are_listed_however_many_applications_wait(cluster, http):
    admin = cluster.client()
    submitted = [admin.submit_application(Submission(command=SLEEP, resource=Resource(1, 3))) for _ in range(320)]

    page = http.get("/")

    assert summarised(page) == submitted[:6]
    assert words(page, "waiting-tile").startswith("Waiting 320 applications")


def test_an_application_with_2_of_10_tasks_running_is_waiting(cluster, http):
    admin = cluster.client()
    app = admin.submit_application(Submission(command=SLEEP, tasks=10, name="sweep"))
    eventually(lambda: admin.get_application_report(app).state == "RUNNING")

    page = http.get("/")

    assert words(page, "waiting-tile") == "Waiting 1 application for 8 GiB, 8 vcores"
    assert summarised(page) == [app]
    assert "partly running" in words(page, "waiting")


def test_an_application_that_lost_its_only_container_is_not_called_partly_running(cluster, http):
    admin = cluster.client()
    app = start(admin)
    admin.drain_node("node1", 0)
    eventually(lambda: admin.get_application_report(app).pending)

    waiting = words(http.get("/"), "waiting")

    assert "started earlier" in waiting and "partly running" not in waiting


def test_a_brief_peak_of_waiting_work_is_the_same_in_every_span(cluster, http):
    admin = cluster.client()
    start(admin, resource=Resource(1024, 2))
    admin.submit_application(Submission(command=SLEEP, tasks=3))
    burst = admin.submit_application(Submission(command=SLEEP, tasks=35))
    submitted = admin.get_application_report(burst).start_time
    eventually(lambda: now() > submitted)
    admin.kill_application(burst)

    for span in ("5m", "1h", "all"):
        assert words(http.get(f"/?span={span}"), "waiting-peak").startswith("Waiting peaks at 38 vcores")
    assert words(http.get("/?resource=memory_mb"), "waiting-peak").startswith("Waiting peaks at 38 GiB")
    assert words(http.get(f"/?at={AsOf(time=submitted)}"), "waiting-tile").endswith("38 vcores")


def test_a_failure_is_shown_with_its_cause_to_those_who_may_view_it(cluster, http, visitor):
    assert words(http.get("/"), "failed-tile") == "Failed 0 applications in the last hour"
    alice = cluster.client("alice")
    failed = alice.submit_application(Submission(command=["sh", "-c", "exit 3"], name="import"))
    succeeded = alice.submit_application(Submission(command=["true"]))
    eventually(lambda: all(alice.get_application_report(app).finish_time for app in (failed, succeeded)))

    page, strangers = http.get("/"), visitor(cluster.url, cluster.client().create_token(user="bob").token).get("/")

    assert words(page, "failed-tile") == "Failed 1 application in the last hour"
    assert summarised(page) == summarised(strangers) == [failed]
    listed = http.get(html.unescape(re.search(r'id="failed-tile"[^>]* href="([^"]+)"', page.text)[1]))
    assert re.findall(r'<tr id="([^"]+)"', listed.text) == [failed]
    assert "exited with code 3" in words(page, "failures")
    assert re.fullmatch(r"Recent failures import from alice \S+ ago", words(strangers, "failures"))


def test_the_tooltip_follows_live_updates_and_the_keyboard(cluster, open_tab):
    admin, tab = cluster.client(), open_tab()
    start(admin, tasks=2)
    tab.goto(link(cluster.url, cluster.token))
    rows, plot = tab.get_by_role("tooltip").get_by_role("listitem"), tab.locator(".plot").first
    box = plot.bounding_box()

    tab.mouse.move(box["x"] + box["width"] - 2, box["y"] + 50)
    expect(rows).to_have_text(["default2", "capacity2"])
    admin.submit_application(Submission(command=SLEEP, tasks=5))
    expect(rows).to_have_text(["default2", "capacity2", "waiting5", "waiting, peak5"])

    tab.mouse.move(5, 5)
    expect(rows).to_have_count(0)
    plot.press("End")
    expect(rows.last).to_have_text("waiting, peak5")
    expect(tab).to_have_url(f"{cluster.url}/")


def test_a_tap_on_the_chart_shows_its_values_and_stays_live(cluster, open_tab):
    start(cluster.client(), tasks=2)
    tab = open_tab(viewport={"width": 390, "height": 900}, has_touch=True, is_mobile=True)
    tab.goto(link(cluster.url, cluster.token))
    box = tab.locator(".plot").first.bounding_box()

    tab.touchscreen.tap(box["x"] + 0.97 * box["width"], box["y"] + 50)

    expect(tab.get_by_role("tooltip").get_by_role("listitem")).to_have_text(["default2", "capacity2"])
    expect(tab).to_have_url(f"{cluster.url}/")
    tab.get_by_role("heading", name="Use by queue").tap()
    expect(tab.get_by_role("tooltip")).to_have_count(0)
