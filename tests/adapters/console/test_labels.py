"""Pages show names in place of ids, and their searches take whatever they show."""

import html
import re

import pytest

from clew import LocalCluster, ReservationDefinition, ReservationStage, Resource, Submission
from clew.adapters.api_contract.timestamps import now
from clew.core.values.units import HOUR
from tests.adapters.console.jobs import start, words


def rows(response):
    return re.findall(r'<tr id="([^"]+)"', response.text)


def sentences(response):
    cells = re.findall(r'<td class="fill text">(.*?)</td>', response.text, re.DOTALL)
    return [html.unescape(re.sub(r"<[^>]*>", "", cell)) for cell in cells]


def test_jobs_with_one_number_and_one_name_are_told_apart_after_a_restart(tmp_path, visitor):
    job = Submission(command=["true"], name="etl")
    with LocalCluster(0, home=tmp_path) as cluster:
        first = cluster.client("alice").submit_application(job)
    with LocalCluster(0, home=tmp_path) as cluster:
        second, http = cluster.client("bob").submit_application(job), visitor(cluster.url, cluster.token)
        accepted = sentences(http.get("/events?subject=etl&type=ApplicationAccepted"))

        assert first.endswith("_0001") and second.endswith("_0001")
        assert accepted == [
            f"root.default accepted etl (bob, {second[-9:]}).",
            f"root.default accepted etl (alice, {first[-9:]}).",
        ]
        assert words(http.get("/apps"), first).startswith(f"{first[-9:]} etl alice")
        for shown in f"etl (alice, {first[-9:]})", f"alice, {first[-9:]}", first[-9:], first:
            assert rows(http.get("/apps", params={"search": shown})) == [first], shown
            found = http.get("/events", params={"subject": shown, "type": "ApplicationAccepted"})
            assert sentences(found) == accepted[1:], shown


def test_containers_of_two_attempts_are_told_apart_and_found_by_their_labels(cluster, visitor):
    admin, http = cluster.client(), visitor(cluster.url, cluster.token)
    app = cluster.client("alice").submit_application(Submission(command=["false"], name="flaky (v2)", attempts=2))
    admin.wait_for_application(app, 60)
    containers = [each.container_id for each in admin.get_containers(app)]
    labels = [f"Container 1 (task 0, attempt {n}) of flaky (v2) (alice, {app[-9:]})" for n in (1, 2)]

    started = sentences(http.get(f"/events?subject={app}&type=ContainerStarted"))

    assert started == [f"{label} started." for label in reversed(labels)]
    for attempt, (container, label) in enumerate(zip(containers, labels, strict=True), 1):
        assert words(http.get(f"/apps/{app}"), container).startswith(f"Task 0 container 1, attempt {attempt} node1")
        by_label, by_id = (rows(http.get("/events", params={"subject": each})) for each in (label, container))
        assert by_label == by_id != []
        assert [rows(http.get("/apps", params={"search": each})) for each in (label, container)] == [[app], [app]]


def test_a_reservation_is_shown_and_found_by_its_name(cluster, visitor):
    stage = ReservationStage(capability=Resource(1024, 1), num_containers=1, duration_ms=HOUR)
    definition = ReservationDefinition(arrival=now() + HOUR, deadline=now() + 3 * HOUR, stages=(stage,), name="backup")
    reservation = cluster.client("alice").submit_reservation("prod", definition)
    http = visitor(cluster.url, cluster.token)

    for shown in "backup", f"backup ({reservation[-9:]})":
        [booked] = sentences(http.get("/events", params={"subject": shown, "type": "ReservationAccepted"}))
        assert booked.startswith(f"alice booked backup ({reservation[-9:]}) in root.prod")


@pytest.mark.parametrize("mention", ["application_1_0001", "container_1_0001_01_000001", "reservation_1_99999999999"])
def test_an_id_in_free_text_that_names_nothing_is_still_shown(cluster, visitor, mention):
    app = start(cluster.client())
    cluster.client().kill_application(app, f"See {mention}")

    page = visitor(cluster.url, cluster.token).get(f"/apps/{app}")

    assert f"1_{mention.split('_')[2]})" in words(page, "diagnostics")


def test_a_private_applications_task_is_not_revealed_by_a_mention(cluster, visitor):
    private = start(cluster.client("alice"), name="secret")
    container = cluster.client().get_containers(private)[0].container_id
    app = start(cluster.client("bob"))
    cluster.client("bob").kill_application(app, container)

    page = visitor(cluster.url, cluster.client().create_token(user="bob").token).get(f"/apps/{app}")

    assert "container 1 (attempt 1) of secret (alice," in words(page, "diagnostics")


def test_a_job_and_a_reservation_with_one_short_id_are_told_apart_by_name(tmp_path, visitor):
    (tmp_path / "queues.toml").write_text("[queues.default]\nreservable = true")
    stage = ReservationStage(capability=Resource(1024, 1), num_containers=1, duration_ms=HOUR)
    definition = ReservationDefinition(arrival=now() + HOUR, deadline=now() + 3 * HOUR, stages=(stage,), name="backup")
    with LocalCluster(capacity=Resource(8192, 8), queues=tmp_path / "queues.toml") as cluster:
        alice, http = cluster.client("alice"), visitor(cluster.url, cluster.token)
        short_id = start(alice, name="etl")[-9:]
        assert alice.submit_reservation("default", definition).endswith(short_id)

        def found(text):
            said = " ".join(sentences(http.get("/events", params={"subject": text})))
            return [name for name in ("etl", "backup") if name in said]

        assert found(f"etl (alice, {short_id})") == ["etl"]
        assert found(f"backup ({short_id})") == ["backup"]
        assert found(short_id) == ["etl", "backup"]
