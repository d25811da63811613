"""Lists give their number of matches, page both ways, sort, and filter by time."""

import html
import re

import pytest

from clew import LocalCluster, Resource, Submission
from clew.adapters.api_contract.timestamps import AsOf, now
from clew.core.values.units import HOUR
from tests.adapters.console.jobs import start, words
from tests.processes import eventually


@pytest.fixture(scope="module")
def backlog():
    """A cluster with no nodes, and the ids of its 120 waiting applications, oldest first."""
    with LocalCluster(0) as cluster:
        admin = cluster.client()
        yield cluster, [admin.submit_application(Submission(command=["true"], name=f"step {n}")) for n in range(120)]


def rows(response):
    return re.findall(r'<tr id="([^"]+)"', response.text)


def follow(http, page, relation):
    found = re.search(rf'rel="{relation}" href="([^"]+)"', page.text)
    return found and http.get(html.unescape(found[1]))


@pytest.mark.parametrize("path", ["/apps?search=step", "/apps?order=wait&state=waiting", "/events?subject=step"])
def test_paging_back_shows_the_same_pages_as_paging_forward(backlog, visitor, path):
    http = visitor(backlog[0].url, backlog[0].token)
    forward = [http.get(path)]
    while page := follow(http, forward[-1], "next"):
        forward.append(page)
    backward = [forward[-1]]
    while page := follow(http, backward[-1], "prev"):
        backward.append(page)

    listed = [row for page in forward for row in rows(page)]
    assert len(forward) > 2 and len(set(listed)) == len(listed)
    assert list(map(rows, backward)) == list(map(rows, reversed(forward)))
    assert {words(page, "matches").split()[0] for page in forward} == {str(len(listed))}


def test_the_wait_heading_sorts_one_way_and_then_the_other(backlog, visitor):
    (cluster, apps), orders = backlog, []
    http = visitor(cluster.url, cluster.token)
    page = http.get("/apps?search=step+1")
    for _ in range(2):
        page = http.get(html.unescape(re.search(r'href="([^"]+)">Wait<', page.text)[1]))
        orders.append(rows(page))

    oldest_first = [app for n, app in enumerate(apps) if str(n).startswith("1")]
    assert orders == [oldest_first, oldest_first[::-1]]
    assert words(page, "matches") == "31 matches, of 120 in all"


def test_a_running_job_that_lacks_containers_is_listed_as_waiting(cluster, visitor):
    admin = cluster.client()
    start(admin, queue="prod")
    app = admin.submit_application(
        Submission(command=["sleep", "600"], queue="prod", tasks=3, resource=Resource(64, 7))
    )
    eventually(lambda: admin.get_application_report(app).state == "RUNNING")

    page = visitor(cluster.url, cluster.token).get("/apps?state=waiting")

    assert rows(page) == [app] and "so far" in words(page, app)


def test_time_filters_take_the_times_that_the_page_shows(cluster, visitor):
    admin, http = cluster.client(), visitor(cluster.url, cluster.token)

    def job_in_a_second_of_its_own():
        second = now() // 1000
        eventually(lambda: now() // 1000 > second)
        app = admin.submit_application(Submission(command=["true"], name="timed", labels=["absent"]))
        admin.kill_application(app)
        return app

    apps = [job_in_a_second_of_its_own() for _ in range(3)]
    submitted = str(AsOf(time=admin.get_application_report(apps[1]).start_time))
    shown = re.search(rf'<time datetime="{submitted}"[^>]*>([^<]+)', http.get("/apps?search=timed").text)[1]

    assert rows(http.get("/apps", params={"search": "timed", "from": shown})) == apps[:0:-1]
    assert rows(http.get("/apps", params={"search": "timed", "to": shown})) == apps[1::-1]
    events = http.get("/events", params={"type": "ApplicationSubmitted", "from": shown, "to": shown})
    assert words(events, "matches") == "1 event" and apps[1] in events.text
    in_an_hour = str(AsOf(time=now() + HOUR))[11:16]
    assert rows(http.get("/apps", params={"search": "timed", "from": shown, "to": in_an_hour})) == apps[:0:-1]
    assert "is not a time" in words(http.get("/apps?from=yesterday-ish"))
