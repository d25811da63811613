"""The time box, the slider and the chart, by keyboard, mouse and touch."""

import re

import pytest
from playwright.sync_api import expect

from clew import LocalCluster
from clew.adapters.api_contract.timestamps import AsOf, now, parse_time
from clew.adapters.export_import.input_file import InputFile
from clew.adapters.traces.importing import import_trace
from clew.adapters.traces.swf_trace import swf_trace
from tests.adapters.console.browser import PHONE, centre, expect_status, signed_in, swipe, type_time, wait_for_refresh
from tests.adapters.console.jobs import start
from tests.processes import Processes, eventually


@pytest.fixture
def phone(cluster, open_tab):
    """On the overview, with something in the chart."""
    start(cluster.client())
    tab = signed_in(open_tab, cluster, **PHONE)
    expect(tab.locator("main [data-seek]").first).to_be_visible()
    return tab


@pytest.fixture(scope="module")
def lost_node(tmp_path_factory):
    """A server whose only node was lost with a container on it, and that event. It has no system zone database."""
    with Processes(tmp_path_factory.mktemp("lost")) as processes:
        server = processes.add_server("--node-timeout", "3s", env={"PYTHONTZPATH": ""})
        agent, admin = processes.add_agent(), processes.client()
        start(admin)
        agent.kill()
        loss = eventually(lambda: next(iter(admin.events(types=["NodeLost"])), None))
        eventually(lambda: now() > loss.time + 1000)
        yield server, loss


@pytest.fixture(scope="module")
def autumn_night(tmp_path_factory):
    """A server on an imported log of over 2,000 events, from the night when Prague's 02:00 to 03:00 came twice."""
    folder = tmp_path_factory.mktemp("autumn")
    jobs = (f"{n} {n * 45} 0 30 1 -1 -1 1 -1 1024 1 1 1 -1 1 -1 -1 -1" for n in range(1, 321))
    header = [f"; UnixStartTime: {parse_time('2025-10-25T23:00Z') // 1000}", "; MaxProcs: 4"]
    (folder / "jobs.swf").write_text("\n".join([*header, *jobs]))
    import_trace(swf_trace(InputFile(folder / "jobs.swf")), log := f"sqlite:///{folder / 'trace.db'}")
    with LocalCluster(0, log=log, home=folder / "home") as cluster:
        yield cluster


def test_a_swipe_up_from_the_chart_scrolls_and_stays_live(cluster, phone):
    chart = phone.locator("main [data-seek]").first
    chart.scroll_into_view_if_needed()
    before = phone.evaluate("scrollY")

    swipe(phone, centre(chart), dx=12, dy=-160)

    eventually(lambda: phone.evaluate("scrollY") > before)
    expect_status(phone, "Live")
    wait_for_refresh(phone)
    assert phone.url == f"{cluster.url}/"


def test_neither_a_swipe_up_from_the_slider_nor_a_tap_on_the_chart_seeks(cluster, phone):
    swipe(phone, centre(phone.get_by_label("Move through time")), dx=0, dy=-70)
    eventually(lambda: phone.evaluate("scrollY") > 0)
    phone.locator("main [data-seek]").first.tap()

    wait_for_refresh(phone)
    assert phone.url == f"{cluster.url}/"


def test_a_sideways_drag_seeks_and_the_past_stays_evident_however_far_the_page_is_scrolled(phone):
    chart = phone.locator("main [data-seek]").first
    chart.scroll_into_view_if_needed()

    swipe(phone, centre(chart), dx=80, dy=4)

    expect(phone).to_have_url(re.compile(r"\?at=20"))
    phone.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(phone.get_by_label("The time shown")).to_be_in_viewport(ratio=1)
    expect(phone.get_by_role("link", name="Go live")).to_be_in_viewport(ratio=1)
    assert phone.get_by_label("The time shown").evaluate("box => box.scrollWidth <= box.clientWidth")
    phone.get_by_role("link", name="Go live").tap()
    expect_status(phone, "Live")


def test_a_finger_drags_the_slider(phone):
    swipe(phone, centre(phone.get_by_label("Move through time")), dx=-80, dy=0)

    expect(phone).to_have_url(re.compile(r"\?at=20"))


def test_a_click_on_the_chart_seeks(cluster, open_tab):
    start(cluster.client())
    tab = signed_in(open_tab, cluster)

    tab.locator("main [data-seek]").first.click()

    expect(tab).to_have_url(re.compile(r"\?at=20"))


def test_enter_in_the_unchanged_time_box_changes_nothing(lost_node, open_tab):
    server, loss = lost_node
    tab = signed_in(open_tab, server)

    for query in ("", f"?at={AsOf(time=loss.time)}", f"?at={AsOf(time=loss.time - 1)}", f"?at={loss.position}"):
        tab.goto(f"{server.url}/nodes{query}")
        type_time(tab)

        assert tab.url == f"{server.url}/nodes{query}"


def test_the_time_box_is_unchanged_however_long_it_has_had_the_focus(cluster, open_tab):
    tab = signed_in(open_tab, cluster)
    tab.get_by_label("The time shown").focus()

    wait_for_refresh(tab)
    type_time(tab)

    assert tab.url == f"{cluster.url}/"


def test_the_time_or_the_position_of_a_loss_shows_the_node_lost(lost_node, open_tab):
    server, loss = lost_node
    tab = signed_in(open_tab, server, timezone_id="Asia/Calcutta")
    tab.goto(f"{server.url}/nodes")
    expect(tab.locator(".zone")).to_have_text("IST")
    since, state = tab.locator("#node-node1 time").last, tab.locator("#node-node1 .badge").first

    for typed in (since.inner_text(), since.get_attribute("title"), str(loss.position)):
        type_time(tab, str(loss.position - 1))
        expect(state).to_have_text("Running")
        type_time(tab, typed)

        expect_status(tab, "Go live")
        expect(state).to_have_text("Lost")


def test_positions_with_commas_and_hours_of_one_digit_are_understood(autumn_night, open_tab):
    tab = signed_in(open_tab, autumn_night)

    type_time(tab, "2025-10-26 1:05")
    assert tab.url == f"{autumn_night.url}/?at=2025-10-26T01:05:00.999Z"
    type_time(tab, "1,766")
    assert tab.url == f"{autumn_night.url}/?at=1766"
    type_time(tab, "9,001,766")
    expect(tab.get_by_role("alert")).to_contain_text("so it has no 9,001,766")


def test_the_time_box_stays_in_the_second_of_two_hours_with_the_same_times(autumn_night, open_tab):
    tab = signed_in(open_tab, autumn_night, timezone_id="Europe/Prague")
    tab.goto(f"{autumn_night.url}/nodes?at=2025-10-26T01:30:00.000Z")
    expect(tab.get_by_label("The time shown")).to_have_value("2025-10-26 02:30:00")

    type_time(tab)
    assert tab.url == f"{autumn_night.url}/nodes?at=2025-10-26T01:30:00.000Z"
    type_time(tab, "2025-10-26 02:31:00")
    assert tab.url == f"{autumn_night.url}/nodes?at=2025-10-26T01:31:00.999Z"


def test_a_mistyped_time_is_explained_on_the_same_page_and_can_be_corrected(cluster, open_tab):
    tab = signed_in(open_tab, cluster)
    tab.goto(f"{cluster.url}/nodes?at=2")

    type_time(tab, "teatime")

    expect(tab.get_by_role("alert")).to_contain_text('"teatime" is not a time')
    expect(tab.get_by_label("The time shown")).to_have_value("teatime")
    expect(tab.get_by_text("No node has joined by this time")).to_be_visible()
    expect(tab.get_by_role("link", name="Queues", exact=True)).to_have_attribute("href", "/queues?at=2")
    type_time(tab, "now")
    assert tab.url == f"{cluster.url}/nodes"


def test_a_time_that_was_typed_and_left_does_not_stay_in_the_box(cluster, open_tab):
    tab = signed_in(open_tab, cluster)
    box = tab.get_by_label("The time shown")

    for key in ("Escape", "Tab"):
        box.fill("03:12")
        box.press(key)

        expect(box).to_have_value(re.compile(r"20\d\d-"))
