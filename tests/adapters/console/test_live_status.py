"""A page says "Live" only while it is up to date."""

import signal

import pytest
from playwright.sync_api import expect

from tests.adapters.console.browser import expect_status, signed_in
from tests.adapters.console.jobs import start
from tests.processes import Processes


@pytest.fixture
def server(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes.add_server()


def test_selecting_text_pauses_the_page_and_says_so(cluster, open_tab):
    app, tab = start(cluster.client()), signed_in(open_tab, cluster)
    tab.goto(f"{cluster.url}/apps/{app}")

    tab.locator("#state").dblclick()

    expect_status(tab, "Paused")
    cluster.client().kill_application(app)
    assert tab.evaluate("String(getSelection()).trim()") == "Running"
    tab.locator("#present").click()
    expect_status(tab, "Live")
    expect(tab.locator("#state")).to_have_text("Killed")


def test_a_server_that_hangs_or_is_down_is_not_live(server, open_tab):
    tab = signed_in(open_tab, server, viewport={"width": 390, "height": 400})
    tab.evaluate("scrollTo(0, document.body.scrollHeight)")

    server.signal(signal.SIGSTOP)
    expect_status(tab, "Stale")
    server.signal(signal.SIGCONT)
    expect_status(tab, "Live")

    server.kill()
    expect_status(tab, "Offline")
    expect(tab.locator("#outdated")).to_contain_text("does not answer")
    expect(tab.locator("#outdated")).to_be_in_viewport(ratio=1)
    server.start()
    expect_status(tab, "Live")
    expect(tab.locator("#outdated")).to_be_hidden()


def test_without_scripts_a_page_does_not_claim_to_be_live(cluster, open_tab):
    tab = signed_in(open_tab, cluster, java_script_enabled=False)

    expect(tab.get_by_label("The time shown")).to_be_visible()
    expect(tab.locator("#present")).to_be_hidden()
