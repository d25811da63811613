"""The pages of schedules, and the forms that change one."""

from playwright.sync_api import expect

from clew import Submission, Timetable
from tests.adapters.console.browser import signed_in
from tests.adapters.console.jobs import words


def test_a_schedule_is_run_paused_resumed_and_removed_in_a_browser(cluster, open_tab):
    def press(action, confirmation):
        tab.get_by_text(f"{action}…").click()
        with tab.expect_navigation():
            tab.get_by_role("button", name=confirmation).click()

    ann = cluster.client("ann")
    ann.add_schedule("nightly", Timetable("@yearly", "Europe/Berlin"), Submission(command=["echo", "<b>"], array="1-2"))
    tab = signed_in(open_tab, cluster)
    tab.get_by_role("link", name="Schedules").click()
    tab.get_by_role("link", name="nightly").click()
    expect(tab.locator("#facts")).to_contain_text("echo '<b>'")

    press("Run now", "Run it")
    expect(tab.locator("#state")).to_have_text("Succeeded")
    tab.locator("#facts").get_by_role("link", name="ann:nightly").click()
    press("Pause", "Pause it")
    expect(tab.locator("#why")).to_contain_text("Nothing runs until")
    press("Resume", "Resume it")
    expect(tab.locator("#state")).to_have_text("Active")
    press("Remove", "Remove it")

    expect(tab.locator("#state")).to_have_text("Removed")
    assert ann.list_schedules() == []


def test_a_schedule_is_shown_to_its_viewers_and_as_it_was(cluster, visitor):
    admin = cluster.client()
    before = admin.get_cluster_metrics().position
    name = admin.add_schedule("shared", "@yearly", Submission(command=["true"], view_acl="bo")).schedule_id
    active = admin.get_cluster_metrics().position
    admin.pause_schedule(name, "<i>leave</i>")
    bo, eve = (visitor(cluster.url, admin.create_token(user=user).token) for user in ("bo", "eve"))

    page = bo.get(f"/schedules/{name}")
    assert words(page, "why").endswith("<i>leave</i>") and "<i>leave" not in page.text
    assert words(page, "actions") == "" and bo.post(f"/schedules/{name}/resume").status_code == 403
    assert eve.get(f"/schedules/{name}").status_code == 403 and name not in eve.get("/schedules").text
    assert words(bo.get(f"/schedules/{name}", params={"at": active}), "state") == "Active"
    assert "had been added by this time" in bo.get(f"/schedules/{name}", params={"at": before}).text
    assert bo.get("/schedules/unknown").status_code == 404
