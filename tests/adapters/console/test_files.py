"""Browsing and downloading a container's files."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from clew import Submission
from clew.adapters.console.pages.files import ROWS
from tests.adapters.console.browser import PHONE, signed_in
from tests.adapters.console.jobs import words

NAME = '<b>"a&b" #1?.html'
SCRIPT = f"""
mkdir -p logs out/many; echo started > logs/syslog; ln -s /etc out/link
echo '<script>alert(1)</script>' > 'out/{NAME}'; touch -d @99999999999999 out/future out/{"long" * 60}
cd out/many; seq -w {ROWS + 1} | xargs touch
"""


@pytest.fixture(scope="module")
def app(running_cluster):
    owner = running_cluster.client("ann")
    return owner.wait_for_application(owner.submit_application(Submission(command=["sh", "-c", SCRIPT])), 60)


def test_browse_to_a_file_and_view_it_as_text_and_download_it(cluster, open_tab, app):
    tab = signed_in(open_tab, cluster, **PHONE)
    tab.goto(f"{cluster.url}/apps/{app.application_id}")
    expect(tab.get_by_role("link", name="log files")).to_be_visible()
    tab.get_by_role("link", name="Files", exact=True).click()
    tab.get_by_role("link", name="out/").click()
    expect(tab.locator("#files")).to_contain_text("link (a link)")
    assert tab.locator("#files").evaluate("card => card.scrollWidth <= card.clientWidth")

    with tab.expect_download() as download:
        tab.get_by_role("row", name=NAME).get_by_role("link", name="Download").click()
    assert Path(download.value.path()).read_text() == "<script>alert(1)</script>\n"

    tab.get_by_role("link", name=NAME).click()
    expect(tab.locator("body")).to_have_text("<script>alert(1)</script>")
    assert tab.evaluate("origin") == "null"


def test_a_large_folder_is_shown_in_pages(cluster, visitor, app):
    http, address = visitor(cluster.url, cluster.token), f"/apps/{app.application_id}/files?path=out/many"

    first, second = (words(http.get(address + more), "files") for more in ("", f"&after=out/many/{ROWS}"))

    assert f" {ROWS} " in first and f" {ROWS + 1} " not in first and first.endswith("Next")
    assert f" {ROWS} " not in second and f" {ROWS + 1} " in second and second.endswith("First")


@pytest.mark.parametrize("prefix", ["", "/v1"])
def test_no_route_sends_a_file_in_a_form_that_a_browser_would_run(cluster, visitor, app, prefix):
    address = f"{prefix}/containers/{app.outcome_container_id}/file"

    reply = visitor(cluster.url).get(
        address, params={"path": f"out/{NAME}"}, headers={"Authorization": f"Bearer {cluster.token}"}
    )

    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert reply.headers["Content-Disposition"].startswith('attachment; filename="<b>_a&b_ #1?.html"')
    assert (reply.headers["Content-Security-Policy"], reply.headers["X-Content-Type-Options"]) == ("sandbox", "nosniff")


def test_a_stranger_sees_no_file(cluster, visitor, app):
    http = visitor(cluster.url, cluster.client().create_token(user="bo").token)
    addresses = f"/apps/{app.application_id}/files", f"/containers/{app.outcome_container_id}/file?path=logs/syslog"

    assert [http.get(address).status_code for address in addresses] == [403, 403]
