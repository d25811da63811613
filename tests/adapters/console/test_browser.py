"""The console in a real browser."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from clew import Resource, Submission
from clew.adapters.console.routes import PAGES
from tests.adapters.console.browser import PHONE, signed_in
from tests.adapters.console.jobs import add_schedule, start
from tests.processes import Processes, ServerProcess, eventually

MARKUP = """<img src=x onerror="alert(1)">'"</title></pre><script>alert(2)</script>{{7*7}}"""


def every_page(client, app):
    schedule = add_schedule(client, MARKUP)
    return [path.format(application_id=app, node="node1", schedule=schedule) for path in PAGES]


def test_watch_a_job_run_kill_it_and_go_back_to_see_it_running(open_tab, tmp_path):
    with Processes(tmp_path) as cluster:
        server = ServerProcess(tmp_path, ["up", "--advertise", "127.0.0.1", "--memory", "2G"], {})
        cluster.servers.append(server)
        server.start()
        tab = open_tab()
        tab.goto(eventually(lambda: re.search(r"Console: (\S+)\n", server.output))[1])
        tab.get_by_role("link", name="Applications", exact=True).click()
        expect(tab.get_by_text("No application has been submitted")).to_be_visible()

        script = f"echo first; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo second; exec sleep 600"
        start(cluster.client(), script, name="watched")
        expect(tab.get_by_role("link", name="watched")).to_be_visible()
        tab.get_by_label("Name or id").fill("WATCH")
        with tab.expect_navigation():
            tab.get_by_role("button", name="Filter").click()
        tab.get_by_role("link", name="watched").click()
        expect(tab.locator("#state")).to_have_text("Running")
        expect(tab.locator("pre")).to_have_text("first")

        # The page updates around a form that is half filled in.
        tab.get_by_text("Kill…").click()
        tab.get_by_label("Reason").fill("seen enough")
        (tmp_path / "go").touch()
        expect(tab.locator("pre")).to_have_text("first second")
        expect(tab.get_by_label("Reason")).to_be_focused()
        tab.get_by_role("button", name="Kill it").click()
        expect(tab.locator("#state")).to_have_text("Killed")
        expect(tab.locator("#diagnostics")).to_contain_text("seen enough")

        # Drag from the right end to the middle of the job's run.
        (app,) = cluster.client().get_applications()
        slider = tab.get_by_label("Move through time")
        box = slider.bounding_box()
        tab.mouse.move(box["x"] + box["width"] - 6, box["y"] + 10)
        tab.mouse.down()
        tab.mouse.move(box["x"] + box["width"] / 2, box["y"] + 10)
        expect(tab.get_by_role("link", name="Go live")).to_be_visible()
        first, last = (int(slider.get_attribute(f"data-{end}")) for end in ("start", "end"))
        part = ((app.launch_time + app.finish_time) / 2 - first) / (last - first)
        tab.mouse.move(box["x"] + 6 + part * (box["width"] - 12), box["y"] + 10)
        tab.mouse.up()
        expect(tab.locator("#state")).to_have_text("Running")
        expect(tab).to_have_url(re.compile(r"\?at=20"))
        expect(tab.get_by_text("Kill…")).to_have_count(0)

        # A colleague in another zone follows the link, and signs in on the way.
        colleague = open_tab(timezone_id="Asia/Tokyo")
        colleague.goto(tab.url)
        colleague.get_by_label("Token").fill(server.token)
        colleague.keyboard.press("Enter")
        expect(colleague.locator("#state")).to_have_text("Running")
        expect(colleague.locator(".zone")).to_have_text("JST")

        tab.get_by_role("link", name="Go live").click()
        expect(tab.locator("#state")).to_have_text("Killed")

        server.stop()
        expect(tab.get_by_role("status")).to_contain_text("does not answer")
        server.start()
        expect(tab.locator("#outdated")).to_be_hidden()


def test_markup_in_names_diagnostics_and_output_stays_text(cluster, open_tab):
    admin, tab = cluster.client(), signed_in(open_tab, cluster)
    app = start(admin, 'echo "$TEXT"; exec sleep 600', name=MARKUP, env={"TEXT": MARKUP})
    tab.goto(f"{cluster.url}/apps/{app}")
    expect(tab.locator("pre")).to_have_text(MARKUP)

    admin.kill_application(app, MARKUP)

    expect(tab.locator("#diagnostics")).to_contain_text(MARKUP)
    expect(tab.locator("h1")).to_contain_text(MARKUP)
    expect(tab).to_have_title(f"{MARKUP} · Clew")
    for path in every_page(admin, app):
        tab.goto(cluster.url + path)
        expect(tab.locator("main img, main script")).to_have_count(0)
    tab.goto(f"{cluster.url}/containers/{admin.get_containers(app)[0].container_id}/output")
    expect(tab.locator("body")).to_have_text(MARKUP)


def test_the_nodes_page_says_why_a_node_is_drained_until_it_is_resumed(cluster, open_tab):
    admin, tab = cluster.client(), signed_in(open_tab, cluster)
    tab.goto(f"{cluster.url}/nodes")
    row = tab.locator("#node-node1")

    admin.drain_node("node1", reason=MARKUP)
    try:
        expect(row).to_contain_text(f"Drained: {MARKUP}")
    finally:
        admin.resume_node("node1")

    expect(row).not_to_contain_text("Drained")


def test_time_can_be_travelled_by_keyboard_and_follows_from_page_to_page(cluster, open_tab):
    tab = signed_in(open_tab, cluster)

    tab.get_by_label("Move through time").press("Home")
    expect(tab).to_have_url(re.compile("at="))
    expect(tab.get_by_label("Move through time")).to_be_focused()
    tab.keyboard.press("End")
    expect(tab).to_have_url(f"{cluster.url}/")

    tab.get_by_label("The time shown").fill("2")
    tab.keyboard.press("Enter")
    tab.wait_for_url(f"{cluster.url}/?at=2")
    tab.get_by_role("navigation", name="Pages").get_by_text("Nodes").press("Enter")
    tab.wait_for_url(f"{cluster.url}/nodes?at=2")
    expect(tab.get_by_text("No node has joined by this time")).to_be_visible()

    tab.get_by_role("link", name="Go live").press("Enter")
    expect(tab.get_by_role("link", name="node1")).to_be_visible()
    tab.go_back()
    expect(tab.get_by_text("No node has joined by this time")).to_be_visible()


def test_every_page_fits_a_phone_and_loads_nothing_from_elsewhere(cluster, open_tab):
    app = start(cluster.client(), name="a-long-name-" * 15, resource=Resource(1024, 8))
    cluster.client().submit_application(Submission(command=["true"], name="unbroken" * 20))
    tab, fetched = signed_in(open_tab, cluster, viewport={"width": 360, "height": 700}, color_scheme="dark"), []
    tab.on("request", lambda request: fetched.append(request.url))

    for path in every_page(cluster.client(), app):
        tab.goto(cluster.url + path)
        assert tab.evaluate("document.documentElement.scrollWidth") == 360, path

    expect(tab.locator("body")).to_have_css("background-color", "rgb(18, 20, 23)")
    assert [url for url in fetched if not url.startswith(f"{cluster.url}/")] == []


def test_a_phone_cuts_off_neither_a_containers_state_nor_a_short_id(cluster, open_tab):
    owner = cluster.client("alexandria")
    app = owner.submit_application(Submission(command=["sh", "-c", "exit $CLEW_TASK_INDEX"], tasks=2, attempts=2))
    owner.wait_for_application(app, 60)
    tab = signed_in(open_tab, cluster, **PHONE)

    for path, selector in (f"/apps/{app}", "#containers"), ("/apps", f"#{app} small"):
        tab.goto(cluster.url + path)
        assert tab.locator(selector).evaluate("box => box.scrollWidth - box.clientWidth") == 0, path


def test_a_page_on_another_port_cannot_use_the_visitors_session(cluster, open_tab, tmp_path):
    app, tab = start(cluster.client()), signed_in(open_tab, cluster)
    (tmp_path / "index.html").write_text(f'<form method="post" action="{cluster.url}/apps/{app}/kill"><button>Go')
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as other:
        threading.Thread(target=other.serve_forever, args=[0.05], daemon=True).start()
        tab.goto(f"http://127.0.0.1:{other.server_port}/")
        tab.get_by_role("button").click()
        other.shutdown()

    expect(tab.get_by_role("alert")).to_contain_text("Pages from other origins may not")
    assert cluster.client().get_application_report(app).state == "RUNNING"
