import gzip
import re

import pytest

from clew import LocalCluster, ReservationDefinition, ReservationStage, Resource, Submission
from clew.adapters.api_contract.timestamps import AsOf, now
from clew.adapters.console import page_context
from clew.adapters.console.routes import PAGES
from clew.adapters.export_import.input_file import InputFile
from clew.adapters.traces.importing import import_trace
from clew.adapters.traces.swf_trace import swf_trace
from clew.core.values.units import DAY, HOUR
from tests.adapters.console.jobs import add_schedule, start, words
from tests.processes import eventually
from tests.shared_data import shared_path


@pytest.fixture
def http(cluster, visitor):
    return visitor(cluster.url, cluster.token)


def listed(response):
    return re.findall(r'<tr id="([^"]+)"', response.text)


def test_empty_pages_say_what_to_do_next(visitor):
    advice = {
        "/": "clew run",
        "/queues": "clew queue apply",
        "/apps": "clew run",
        "/nodes": "clew agent",
        "/reservations": "reservable = true",
    }
    with LocalCluster(0) as cluster:
        http = visitor(cluster.url, cluster.token)

        assert [path for path, command in advice.items() if command not in words(http.get(path))] == []


def test_a_waiting_application_says_why_here_and_on_the_overview(cluster, http):
    admin = cluster.client()
    start(admin, queue="prod", resource=Resource(1024, 8))
    app = admin.submit_application(Submission(command=["true"], queue="prod", name="patient"))

    assert "patient" in words(http.get("/"))
    assert admin.explain(app).reasons[0].message[:20] in words(http.get(f"/apps/{app}"), "why")
    assert words(http.get("/queues"), "root.prod") == "prod 8 1 4 8 8 1 1 1"
    assert words(http.get("/nodes"), "node-node1").startswith("node1 8 of 8 vcores Running 8 of 8 1 GiB of 8 GiB 1")


def test_the_timeline_shows_resizes_and_preemptions(cluster, http):
    admin = cluster.client()
    app = start(admin, queue="default", resource=Resource(2048, 8))
    container = admin.get_containers(app)[0].container_id
    admin.resize_container(container, Resource(1024, 8))
    eventually(lambda: admin.get_container_report(container).allocated_resource == Resource(1024, 8))
    admin.resize_container(container, Resource(1024, 4))
    eventually(lambda: admin.get_container_report(container).allocated_resource == Resource(1024, 4))
    victim = start(admin, queue="default", tasks=2, resource=Resource(1024, 2))
    admin.submit_application(Submission(command=["true"], queue="prod", resource=Resource(1024, 2)))

    page = http.get(f"/apps/{app}").text

    assert re.findall(r'height="([\d.]+)%"><title>(.*?)<', page) == [
        ("100.0", "2 GiB, 8 vcores"),
        ("75.0", "1 GiB, 8 vcores"),
        ("50.0", "1 GiB, 4 vcores"),
    ]
    assert page.count('class="mark resize"') == 2
    eventually(lambda: any('class="mark warning"' in http.get(f"/apps/{each}").text for each in (app, victim)))


def test_long_output_shows_its_end_as_a_terminal_would(cluster, http):
    script = r"seq 30000; printf '10%%\r\033[1m100%%\033[0m\r\n\377'; echo oops >&2"
    app = cluster.client().submit_application(Submission(command=["sh", "-c", script]))
    cluster.client().wait_for_application(app, 60)

    page = http.get(f"/apps/{app}")

    assert words(page, "output").endswith("29999 30000 100% \ufffd")
    assert " 20000 " not in words(page, "output")
    assert http.get(re.search(r'href="(/containers/[^"]+)"', page.text)[1]).text.startswith("1\n2\n")
    assert words(http.get(f"/apps/{app}?stream=stderr"), "output").endswith("oops")


def test_a_failure_opens_on_what_the_failed_task_complained_of(cluster, http):
    script = "[ $CLEW_TASK_INDEX = 0 ] || { echo no such table >&2; exit 3; }"
    app = cluster.client().submit_application(Submission(command=["sh", "-c", script], tasks=2))
    eventually(lambda: [each.state for each in cluster.client().get_containers(app)] == ["COMPLETE"] * 2)

    page = http.get(f"/apps/{app}")

    assert words(page, "output").endswith("no such table")
    assert "Failed exit 3" in words(page, "containers")


def test_applications_are_searched_filtered_and_paged(visitor):
    with LocalCluster(0) as cluster:
        http, admin, other = visitor(cluster.url, cluster.token), cluster.client(), cluster.client("other")
        apps = [admin.submit_application(Submission(command=["true"], name=f"Step {n}")) for n in range(55)]
        theirs = other.submit_application(Submission(command=["true"], name="50% done_"))
        admin.kill_application(apps[7])

        first = http.get("/apps?search=step")
        second = http.get(re.search(r'rel="next" href="([^"]+)"', first.text)[1].replace("&amp;", "&"))

        assert listed(first) + listed(second) == apps[::-1]
        assert listed(http.get("/apps?state=killed")) == [apps[7]]
        assert listed(http.get("/apps?user=other&queue=default")) == listed(http.get("/apps?search=%25")) == [theirs]
        assert "No application matches" in words(http.get("/apps?search=zzz"))


def test_moving_offers_only_queues_that_would_take_it(cluster, visitor):
    http = visitor(cluster.url, cluster.client().create_token(user="mover").token)
    app = start(cluster.client("mover"), queue="default")

    assert re.findall(r'<option value="([^"]+)"', http.get(f"/apps/{app}").text) == ["root.prod"]
    assert "may not submit to root.private" in words(http.post(f"/apps/{app}/move", data={"queue": "private"}))


def test_the_plan_shows_each_repeat_of_a_reservation(cluster, http):
    stage = ReservationStage(capability=Resource(1024, 2), num_containers=1, duration_ms=HOUR)
    arrival = now() + HOUR
    nightly = ReservationDefinition(
        arrival=arrival, deadline=arrival + 2 * HOUR, stages=(stage,), name="nightly", period_ms=DAY
    )
    reservation = cluster.client().submit_reservation("prod", nightly)

    page = http.get("/reservations")

    assert words(page, reservation).startswith("nightly Repeats every 1d Accepted")
    assert re.search(r'<path class="c0" d="([^"]+)"', page.text)[1].count("V52.8") == 3
    cluster.client().delete_reservation(reservation)


def test_events_are_paged_back_to_the_first(cluster, http):
    app = start(cluster.client())

    assert listed(http.get("/events"))[0] == f"event-{cluster.client().get_cluster_metrics().position}"
    assert listed(http.get("/events?before=3")) == listed(http.get("/events?at=3&before=3")) == ["event-2", "event-1"]
    assert len(listed(http.get(f"/events?subject={app}&type=ContainerStarted"))) == 1


def test_a_relative_time_becomes_one_that_can_be_shared(cluster, http):
    before = now()

    address = http.get("/apps?state=running&at=1ms+ago&before=x").headers["location"]

    assert re.fullmatch(r"/apps\?state=running&at=[-\dT:.]+Z", address)
    assert before - 1 <= AsOf.parse(address.rpartition("=")[2]).time <= now()
    assert http.get("/apps?at=2999-01-01").headers["location"] == "/apps"
    assert "No node has joined by this time" in words(http.get("/nodes?at=1999-01-01", follow_redirects=True))


def test_before_its_submission_an_application_says_so(cluster, http):
    app = start(cluster.client())

    assert "It had not been submitted yet" in words(http.get(f"/apps/{app}?at=2"))


def test_the_past_offers_nothing_to_change(cluster, http):
    app = start(cluster.client())
    position = cluster.client().get_cluster_metrics().position

    assert "Kill" not in words(http.get(f"/apps/{app}?at={position}"))
    assert "Kill" in words(http.get(f"/apps/{app}"))


@pytest.mark.parametrize("path", PAGES)
def test_no_address_makes_a_page_fail_or_hold_markup(cluster, http, path):
    path = path.format(application_id=start(cluster.client()), node="node1", schedule=add_schedule(cluster.client()))
    names = "at span until resource state search queue user node before skip container stream type subject actor"
    names += " after from to order path task"
    for name in names.split():
        for value in ('"><u>\0', "9" * 18):
            response = http.get(path, params={name: value}, follow_redirects=True)

            assert response.status_code in (200, 400, 404), (name, value)
            assert "<u>" not in response.text
            assert response.headers["content-security-policy"].startswith("default-src 'none'")


def test_while_a_long_log_is_being_indexed_pages_say_so_and_kill_still_works(cluster, http, monkeypatch):
    app = start(cluster.client())
    monkeypatch.setattr(page_context, "INDEX_EVERY", 1)
    monkeypatch.setattr(page_context, "_INDEX_TIMEOUT", 0)

    page = http.get("/")

    assert (page.status_code, 'http-equiv="refresh"' in page.text) == (503, True)
    assert "indexing the log" in words(page)
    assert http.post(f"/apps/{app}/kill").status_code == 303


def test_an_unknown_application_is_not_found(http):
    assert http.get("/apps/application_1_0001").status_code == 404
    assert http.get("/apps/nonsense").status_code == 400


@pytest.mark.vectors
def test_an_imported_trace_opens_read_only(tmp_path, visitor):
    with gzip.open(shared_path("data/traces/swf/CERIT-SC-2013-extended.swf.gz"), "rt") as trace:
        (tmp_path / "part.swf").write_text("".join(trace.readlines()[:400]))
    log = f"sqlite:///{tmp_path / 'trace.db'}"
    import_trace(swf_trace(InputFile(tmp_path / "part.swf")), log)

    with LocalCluster(0, log=log, home=tmp_path / "home") as cluster:
        http, app = visitor(cluster.url, cluster.token), cluster.client().get_applications()[100]
        at = str(AsOf(time=app.launch_time))

        for path in PAGES.keys() - {"/schedules/{schedule}"}:
            page = http.get(path.format(application_id=app.application_id, node="node1"), params={"at": at})
            assert (page.status_code, "Imported, read-only" in page.text) == (200, True), path
        assert words(http.get(f"/apps/{app.application_id}", params={"at": at}), "state") == "Running"
        assert "can be read and not changed" in words(http.post(f"/apps/{app.application_id}/kill"))
