"""Errors and unknown addresses are pages of the console, with its navigation."""

import pytest
from playwright.sync_api import expect

from clew.adapters.console.pages import nodes
from tests.adapters.console.browser import signed_in


@pytest.mark.parametrize(
    ("address", "status", "explanation"),
    [
        ("/jobs", 404, "no page at /jobs"),
        ("/apps/application_1_0001/kill", 404, "no page at"),
        ("/apps/application_1_0001", 404, "application_1_0001"),
        ("/apps?at=teatime", 400, "is not a time"),
        ("/apps?span=2d", 400, "Use one of 5m"),
        ("/containers/nonsense/output", 400, "nonsense"),
    ],
)
def test_a_bad_address_is_explained_and_the_navigation_leads_out(cluster, open_tab, address, status, explanation):
    tab = signed_in(open_tab, cluster)

    assert tab.goto(cluster.url + address).status == status

    expect(tab.get_by_role("alert")).to_contain_text(explanation)
    tab.get_by_role("navigation", name="Pages").get_by_text("Nodes").click()
    expect(tab.locator("#node-node1")).to_be_visible()


def test_an_internal_error_is_a_page_too_and_is_logged(cluster, open_tab, monkeypatch, caplog):
    tab = signed_in(open_tab, cluster)
    monkeypatch.setattr(nodes, "Page", lambda *_, **__: 1 / 0)

    assert tab.goto(f"{cluster.url}/nodes").status == 500

    expect(tab.get_by_role("alert")).to_contain_text("Internal server error")
    expect(tab.get_by_role("navigation", name="Pages")).to_be_visible()
    assert "ZeroDivisionError" in caplog.text


def test_programs_still_get_json_for_an_unknown_address_and_a_trailing_slash_is_dropped(cluster, visitor):
    http, html = visitor(cluster.url, cluster.token), {"Accept": "text/html"}

    for response in (http.get("/jobs"), http.get("/v1/jobs", headers=html)):
        assert (response.status_code, response.json()["error"]) == (404, "NotFoundError")
    assert http.get("/apps/", headers=html).headers["location"] == f"{cluster.url}/apps"
