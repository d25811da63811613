"""Kill, Move and the filters: what they offer, and that live updates and Back leave them right."""

import pytest
from playwright.sync_api import expect

from clew import LocalCluster, Resource, Submission
from tests.adapters.console.browser import PHONE, signed_in, wait_for_refresh
from tests.adapters.console.jobs import start


@pytest.fixture(scope="module")
def running_cluster():
    """Its queues change, so it is not the one that other modules use."""
    with LocalCluster() as cluster:
        yield cluster


@pytest.fixture
def set_queues(cluster, tmp_path):
    def apply(**queues):
        sections = (f"[queues.{name}]\n{settings}\n" for name, settings in ({"default": ""} | queues).items())
        (tmp_path / "queues.toml").write_text("".join(sections))
        cluster.client().configure_queues(tmp_path / "queues.toml")

    return apply


def open_application(open_tab, cluster, app, **settings):
    tab = signed_in(open_tab, cluster, **settings)
    tab.goto(f"{cluster.url}/apps/{app}")
    return tab


def test_a_new_queue_does_not_change_the_one_chosen_in_move(cluster, open_tab, set_queues):
    set_queues(etl="", prod="")
    app = start(cluster.client(), queue="etl")
    tab = open_application(open_tab, cluster, app)
    tab.get_by_text("Move…").click()
    tab.get_by_label("To the queue").select_option("root.prod")

    set_queues(adhoc="", etl="", prod="")
    wait_for_refresh(tab)
    with tab.expect_navigation():
        tab.get_by_role("button", name="Move it").click()

    assert cluster.client().get_application_report(app).queue == "root.prod"


def test_an_open_form_stays_as_it_is_and_catches_up_once_closed(cluster, open_tab, set_queues):
    set_queues(prod="")
    app = start(cluster.client(), queue="default")
    tab = open_application(open_tab, cluster, app)
    tab.get_by_text("Move…").click()

    set_queues(prod="stopped = true")
    wait_for_refresh(tab)

    expect(tab.locator("details[open] option")).to_have_text(["prod"])
    expect(tab.locator("details[open] button")).to_have_text("Move it")
    tab.keyboard.press("Escape")
    expect(tab.locator("#actions summary")).to_have_text(["Kill…"])


def test_a_filter_that_is_half_filled_in_survives_updates_and_a_move_in_time(cluster, open_tab, set_queues):
    set_queues(prod="")
    tab = signed_in(open_tab, cluster)
    tab.goto(f"{cluster.url}/apps")
    search, queue = tab.locator("main [name=search]"), tab.locator("main select[name=queue]")
    search.fill("nightly")
    queue.select_option("root.prod")
    search.blur()

    set_queues(early="", prod="")
    wait_for_refresh(tab)
    expect(queue).to_have_value("root.prod")
    tab.get_by_role("link", name="5m").click()
    expect(queue.locator("option", has_text="early")).to_have_count(1)

    expect(search).to_have_value("nightly")
    expect(queue).to_have_value("root.prod")


def test_only_actions_and_queues_that_would_work_are_offered(cluster, open_tab, set_queues):
    set_queues(closed="stopped = true", small="max = { vcores = 1 }", full="max_apps = 1", roomy="")
    admin = cluster.client()
    start(admin, queue="full")
    app = start(admin, queue="default", resource=Resource(1024, 2))
    tab, stranger = open_application(open_tab, cluster, app), open_tab()
    stranger.goto(f"{cluster.url}/apps/{app}")
    stranger.get_by_label("Token").fill(admin.create_token(user="stranger").token)
    stranger.keyboard.press("Enter")

    expect(tab.locator("#actions option")).to_have_text(["roomy"])
    expect(stranger.locator("#state")).to_have_text("Running")
    expect(stranger.locator("#actions summary")).to_have_count(0)
    admin.kill_application(app)
    expect(tab.locator("#actions summary")).to_have_text(["Rerun…"])


def test_escape_closes_a_form_and_returns_the_focus_to_its_button(cluster, open_tab):
    tab = open_application(open_tab, cluster, start(cluster.client()))
    tab.get_by_text("Kill…").press("Enter")
    tab.get_by_label("Reason").fill("no")

    tab.keyboard.press("Escape")

    expect(tab.get_by_label("Reason")).to_be_hidden()
    expect(tab.get_by_text("Kill…")).to_be_focused()


def test_back_restores_the_filters_of_the_list_that_it_shows(cluster, open_tab):
    cluster.client().submit_application(Submission(command=["true"], name="wanted"))
    tab = signed_in(open_tab, cluster)
    tab.goto(f"{cluster.url}/apps?search=wanted")
    search, state = tab.locator("main [name=search]"), tab.locator("main select[name=state]")
    search.fill("other")
    state.select_option("failed")
    with tab.expect_navigation():
        search.press("Enter")

    tab.go_back()

    expect(tab.get_by_role("link", name="wanted")).to_be_visible()
    wait_for_refresh(tab)
    assert (search.input_value(), state.input_value()) == ("wanted", "")


def test_back_from_a_refusal_reopens_the_form_as_it_was_sent(cluster, open_tab, set_queues):
    set_queues(etl="", prod="")
    app = start(cluster.client(), queue="default")
    tab = open_application(open_tab, cluster, app, **PHONE)
    tab.get_by_text("Move…").tap()
    tab.get_by_label("To the queue").select_option("root.prod")
    set_queues(etl="", prod="stopped = true")
    tab.get_by_role("button", name="Move it").tap()
    expect(tab.get_by_role("alert")).to_contain_text("root.prod is stopped")
    expect(tab.get_by_role("navigation", name="Pages")).to_be_visible()
    set_queues(adhoc="", etl="", prod="")

    tab.go_back()

    expect(tab.get_by_label("To the queue")).to_be_visible()
    expect(tab.get_by_label("To the queue")).to_have_value("root.prod")
