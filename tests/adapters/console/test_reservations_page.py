"""The reservations page, in a real browser."""

import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from clew import LocalCluster, ReservationDefinition, ReservationStage, Resource
from clew.adapters.api_contract.timestamps import now, parse_time
from clew.adapters.console.login_tickets import link
from clew.core.reservations import plan_reports
from clew.core.values.units import DAY, HOUR, MINUTE, SECOND
from tests.adapters.console.jobs import words
from tests.processes import eventually

QUEUES = """
[queues.default]

[queues.prod]
reservable = { view = { users = ["ops"] } }
"""
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
MARKUP = """<img src=x onerror="alert(1)">'"{{7*7}}"""


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    """prod's share is 4.5 vcores, of which the planner books 4."""
    queues = tmp_path_factory.mktemp("plans") / "queues.toml"
    queues.write_text(QUEUES)
    with LocalCluster(capacity=Resource(9216, 9), queues=queues) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    yield running_cluster
    admin = running_cluster.client()
    for each in admin.list_reservations():
        if not each.finish_time:
            admin.delete_reservation(each.reservation_id)


@pytest.fixture
def night():
    """02:00 UTC, at least an hour from now."""
    return (now() - HOUR) // DAY * DAY + DAY + 2 * HOUR


def reserve(client, start, duration, containers, slack=0, **rest):
    stage = ReservationStage(
        capability=Resource(1024, 1), num_containers=containers, concurrency=containers, duration_ms=duration
    )
    definition = ReservationDefinition(arrival=start, deadline=start + duration + slack, stages=(stage,), **rest)
    return client.submit_reservation("prod", definition)


def open_page(open_tab, cluster, token=None, **settings):
    tab = open_tab(**settings)
    tab.goto(link(cluster.url, token or cluster.token))
    tab.goto(f"{cluster.url}/reservations")
    return tab


def bars(tab, colour):
    """The left and right sides of each bar, in percent, of the band that is lowest in the stack."""
    path = tab.locator(f".plot path.{colour}").get_attribute("d")
    turns = re.findall(r"H([\d.]+)V([\d.]+)", path)
    return [(float(left), float(right)) for (left, y), (right, _) in pairwise(turns) if y != "100"]


def point_at(tab, percent):
    plot = tab.locator(".plot").first
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    return box["x"] + box["width"] * percent / 100, box["y"] + box["height"] / 2


def test_every_night_is_drawn_and_can_be_read_zoomed_and_followed_into_the_future(cluster, open_tab, night):
    reserve(cluster.client(), night, 15 * MINUTE, 3, name=MARKUP, period_ms=DAY)
    reserve(cluster.client(), night + 7 * DAY + 5 * HOUR, HOUR, 1, name="once")
    tab = open_page(open_tab, cluster)
    tooltip, plot = tab.get_by_role("tooltip"), tab.locator(".plot")

    nights = bars(tab, "c0")
    assert len(nights) == 8
    assert all(right - left > 0.49 for left, right in nights)
    expect(tab.get_by_text("capacity 4")).to_be_visible()

    tab.mouse.move(*point_at(tab, sum(nights[3]) / 2))
    expect(tooltip).to_contain_text("02:00:00 to 02:15:00")
    expect(tooltip.get_by_role("listitem")).to_have_text([f"{MARKUP}3", "free1"])
    tab.mouse.move(5, 5)
    expect(tooltip).to_have_count(0)

    tab.get_by_role("row", name="once").get_by_title("Show it in the plan").click()
    tab.wait_for_url(re.compile("plan_span"))
    assert bars(tab, "c0") == [(33.33, 66.67)]
    plot.press("ArrowRight")
    plot.press("ArrowRight")
    expect(tooltip).to_contain_text("07:00:00 to 08:00:00")
    expect(tooltip.get_by_role("listitem")).to_have_text(["once1", "free3"])
    plot.press("Escape")
    expect(tooltip).to_have_count(0)

    tab.get_by_role("link", name="Week").click()
    tab.wait_for_url(re.compile(f"plan_span={7 * DAY}"))
    tab.get_by_label("Later in the plan").click()
    tab.wait_for_url(re.compile(f"plan_start={night + 7 * DAY + 4 * HOUR + 7 * DAY // 2}"))
    expect(tab.locator(".card .legend")).not_to_contain_text("once")
    assert len(bars(tab, "c0")) == 7

    tab.get_by_label("Zoom in to").nth(2).click()
    tab.wait_for_url(re.compile(f"plan_span={DAY}$"))
    assert bars(tab, "c0") == [(8.33, 9.38)]


def test_on_a_phone_a_tap_near_a_thin_bar_reads_it_and_the_list_keeps_the_amount(cluster, open_tab, night):
    nightly = reserve(cluster.client(), night, MINUTE, 3, name="nightly", period_ms=DAY)
    tab = open_page(open_tab, cluster, **PHONE)

    x, y = point_at(tab, bars(tab, "c0")[1][0])
    tab.touchscreen.tap(x - 8, y)

    expect(tab.get_by_role("tooltip").get_by_role("listitem")).to_have_text(["nightly3", "free1"])
    amount = tab.locator(f"#{nightly}").get_by_role("cell", name="3", exact=True)
    amount.scroll_into_view_if_needed()
    expect(amount).to_be_in_viewport(ratio=0.99)
    assert tab.evaluate("document.documentElement.scrollWidth") == 390


def test_a_booking_that_the_viewer_may_not_list_is_drawn_and_not_identified(cluster, open_tab, night):
    secret = reserve(cluster.client("alice"), night, HOUR, 3, name="secret")
    tab = open_page(open_tab, cluster, cluster.client().create_token(user="bob").token)

    ((left, right),) = bars(tab, "unlisted")
    tab.mouse.move(*point_at(tab, (left + right) / 2))

    expect(tab.get_by_role("tooltip").get_by_role("listitem")).to_have_text(["other users3", "free1"])
    expect(tab.get_by_text("You may list none of these reservations")).to_be_visible()
    assert [word for word in (secret, "secret", "alice") if word in tab.content()] == []


def test_a_recurring_reservation_shows_its_next_occurrence(cluster, visitor):
    admin = cluster.client()
    daily = reserve(admin, now(), SECOND, 1, slack=HOUR, period_ms=DAY)
    start = admin.list_reservations(reservation_id=daily)[0].allocation[0].start_time
    eventually(lambda: now() > start + SECOND)

    page = visitor(cluster.url, cluster.token).get("/reservations").text

    shown = re.search(rf'<tr id="{daily}".*?<time datetime="([^"]+)"', page, re.DOTALL)[1]
    assert parse_time(shown) == start + DAY


def test_a_plan_that_changes_too_often_marks_the_part_that_is_not_drawn(cluster, visitor, night, monkeypatch):
    monkeypatch.setattr(plan_reports, "MAX_CHANGES", 100)
    reserve(cluster.client(), night, SECOND, 1, period_ms=MINUTE)
    http = visitor(cluster.url, cluster.token)

    assert "too many changes to draw" in words(http.get(f"/reservations?plan_start={night}&plan_span={DAY}"))
    assert "too many changes" not in words(http.get(f"/reservations?plan_start={night}&plan_span={10 * MINUTE}"))


@pytest.mark.parametrize("window", ["plan_start=0&plan_span=0", f"plan_start={10**17}&plan_span={10**17}"])
def test_a_window_that_is_out_of_range_is_brought_into_it(cluster, visitor, night, window):
    reserve(cluster.client(), night, HOUR, 1)

    assert "The plan of prod" in words(visitor(cluster.url, cluster.token).get(f"/reservations?{window}"))


def test_a_dropped_reservation_stays_listed_with_its_reason(tmp_path, visitor):
    (tmp_path / "queues.toml").write_text(QUEUES)
    with LocalCluster(2, capacity=Resource(4096, 4), queues=tmp_path / "queues.toml") as cluster:
        admin, http = cluster.client(), visitor(cluster.url, cluster.token)
        dropped = reserve(admin, now() // SECOND * SECOND + 50 * SECOND, HOUR, 4, name="demo")

        admin.drain_node("node2")

        eventually(lambda: admin.list_reservations(reservation_id=dropped)[0].state == "DROPPED")
        page = http.get("/reservations")
        assert words(page, dropped).startswith("demo Dropped")
        assert "The plan of root.prod shrank to 2 GiB, 2 vcores" in words(page, f"note-{dropped}")
