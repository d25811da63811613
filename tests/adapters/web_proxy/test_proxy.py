"""A master's pages, reached through a real server by a script and by a browser."""

import json
import re
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from clew.adapters.web_proxy.proxy import REQUESTS_PER_VISITOR
from clew.adapters.yarn.rpc import convert
from tests.adapters.yarn.rpc.client import RpcClient
from tests.adapters.yarn.rpc.cluster import YarnCluster
from tests.adapters.yarn.rpc.masters import submit
from tests.browser import launched_chromium
from tests.processes import eventually, free_port


class Pages(BaseHTTPRequestHandler):
    """Shows each request, or redirects to its parameter `to`."""

    requested = []

    def do_GET(self):
        self.requested.append(self.path)
        target = parse_qs(urlsplit(self.path).query).get("to")
        self.send_response(302 if target else 200)
        sent = {"Content-Type": "text/html", "Set-Cookie": "planted=1", "Service-Worker-Allowed": "/"}
        for name, value in (sent | ({"Location": target[0]} if target else {})).items():
            self.send_header(name, value)
        self.end_headers()
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.wfile.write(json.dumps({"path": self.path, "body": body, "headers": dict(self.headers)}).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def pages():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with YarnCluster(tmp_path_factory.mktemp("proxy")) as cluster:
        cluster.add_server("--proxy-port", free_port(), "--proxy-network", "127.0.0.1/32")
        yield cluster
        assert "Traceback" not in cluster.servers[0].output


def token_of(cluster, user):
    return cluster.client().create_token(user=user).token


def start(cluster, own_url):
    """Start an application of ann's that bob may view, and return the tracking URL that YARN's clients are given."""
    with RpcClient(cluster.servers[0]) as ann, RpcClient(cluster.servers[0]) as wire:
        app_id = submit(
            ann.log_in(token_of(cluster, "ann")), launch={"application_acls": [{"access_type": 1, "acl": "bob"}]}
        )

        def report():
            return ann.call("getApplicationReport", application_id=convert.application_id(app_id)).application_report

        wire.log_in(report().am_rm_token).call("registerApplicationMaster", tracking_url=own_url)
        return report().tracking_url


def script(token):
    return httpx.Client(headers={"Authorization": f"Bearer {token}"}, follow_redirects=True, timeout=60)


def test_only_those_who_may_view_get_through_and_the_job_learns_only_their_names(cluster, pages):
    url, bob = start(cluster, f"{pages}/ui/"), cluster.client().create_token(user="bob")
    with script(bob.token) as viewer, script(token_of(cluster, "eve")) as stranger:
        reply = viewer.get(f"{url}a%2Fb?x=1", headers={"Cookie": "console=secret"})
        seen, on_proxy = reply.json(), reply.url.copy_with(query=None)

        assert (url.startswith(cluster.servers[0].url), seen["path"]) == (True, "/ui/a%2Fb?x=1")
        assert (seen["headers"]["cookie"], "authorization" in seen["headers"]) == ("proxy-user=bob", False)
        assert list(viewer.cookies) == ["clew-pages"] and "service-worker-allowed" not in reply.headers
        assert (viewer.get(on_proxy).status_code, viewer.post(on_proxy).status_code) == (200, 403)
        assert (stranger.get(url).status_code, httpx.get(url).status_code, httpx.get(on_proxy).status_code) == (
            403,
            401,
            303,
        )
        other = start(cluster, pages).split("/")[-2]
        assert httpx.get(str(reply.url).replace(url.split("/")[-2], other)).status_code == 401
        cluster.client().cancel_token(bob.token_id)
        assert httpx.get(reply.url).status_code == 401


def test_the_owner_may_post_and_is_sent_to_the_console_once_the_application_has_ended(cluster, pages):
    url = start(cluster, pages.removeprefix("http://"))
    app_id = url.split("/")[-2]
    with script(token_of(cluster, "ann")) as owner:
        on_proxy = owner.get(url.replace("/proxy/", "/proxy/redirect/")).url.copy_with(query=None)

        assert owner.post(on_proxy, content="a=1").json()["body"] == "a=1"
        assert owner.post(on_proxy, headers={"Origin": "http://elsewhere.test"}).status_code == 403
        cluster.client().kill_application(app_id)
        assert owner.get(url).url.path == owner.get(on_proxy).url.path == f"/apps/{app_id}"


@pytest.mark.parametrize(
    ("target", "path"),
    [
        ("{pages}/jobs/?id=1", "jobs/?id=1"),
        ("/jobs", "jobs"),
        ("{pages}", ""),
        ("/proxy/{app}/stages/", "stages/"),
        ("/proxy/{app}/%2e%2e/application_1_0001/", "application_1_0001/"),
        ("/\\elsewhere.test", "%5Celsewhere.test"),
        ("//elsewhere.test/", None),
    ],
)
def test_a_redirect_stays_among_the_applications_own_pages(cluster, pages, target, path):
    url = start(cluster, pages)
    app_id = url.split("/")[-2]
    with script(token_of(cluster, "ann")) as owner:
        on_proxy = owner.get(url).url

        reply = owner.get(on_proxy, params={"to": target.format(pages=pages, app=app_id)}, follow_redirects=False)

    expected = (502, None) if path is None else (302, f"/proxy/{app_id}/{path}")
    assert (reply.status_code, reply.headers.get("location")) == expected


@pytest.mark.parametrize(
    ("own_url", "status", "problem"),
    [
        ("http://127.0.0.2:{port}", 403, "--proxy-network"),
        ("http://127.0.0.1:{port}", 502, "cannot be read"),
        ("http://127.0.0.1:99999", 502, "cannot be read"),
        ("file:///etc/hostname", 502, "not an HTTP URL"),
    ],
)
def test_a_tracking_url_that_is_not_followed_is_explained(cluster, own_url, status, problem):
    with script(token_of(cluster, "ann")) as owner:
        reply = owner.get(start(cluster, own_url.format(port=free_port())))

    assert (reply.status_code, problem in reply.text) == (status, True)


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 102 Wait\r\n\r\n" * 9,
        b"HTTP/1.1 799 No\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nETag: a\1b\r\n\r\n",
        b"?\r\n\r\n",
    ],
)
def test_a_malformed_reply_is_a_bad_gateway(cluster, reply):
    with (
        socket.create_server(("127.0.0.1", 0)) as master,
        script(token_of(cluster, "ann")) as owner,
        ThreadPoolExecutor(1) as thread,
    ):
        visit = thread.submit(owner.get, start(cluster, f"http://127.0.0.1:{master.getsockname()[1]}"))

        with master.accept()[0] as connection:
            connection.sendall(reply)
            assert visit.result().status_code == 502


def test_a_master_that_hangs_holds_few_connections_and_delays_no_other(cluster, pages):
    token = token_of(cluster, "ann")
    with socket.create_server(("127.0.0.1", 0)) as hanging, script(token) as owner:
        url = owner.get(
            start(cluster, f"http://127.0.0.1:{hanging.getsockname()[1]}"), follow_redirects=False
        ).next_request.url
        visitors = [socket.create_connection((url.host, url.port)) for _ in range(REQUESTS_PER_VISITOR + 4)]
        for each in visitors:
            each.sendall(b"GET %s HTTP/1.1\r\nHost: %s\r\n\r\n" % (url.raw_path, url.netloc))
        held = [hanging.accept()[0] for _ in range(REQUESTS_PER_VISITOR)]

        assert owner.get(start(cluster, pages)).status_code == 200
        hanging.setblocking(False)
        with pytest.raises(BlockingIOError):
            hanging.accept()
        for each in (*held, *visitors):
            each.close()


def test_in_a_browser_a_jobs_page_reaches_neither_the_console_nor_another_jobs_pages(cluster, pages):
    console, (hostile, other) = cluster.servers[0].url, (start(cluster, pages) for _ in range(2))
    with launched_chromium() as browser:
        tab = browser.new_page()
        tab.goto(other)
        tab.fill("[name=token]", cluster.servers[0].token)
        tab.press("[name=token]", "Enter")
        tab.get_by_text("proxy-user").wait_for()
        others_page = tab.url
        tab.goto(f"{console}/apps/{hostile.split('/')[-2]}")
        tab.get_by_role("link", name="The application's own pages").click()
        tab.get_by_text("proxy-user").wait_for()

        def can_read(url):
            return tab.evaluate("url => fetch(url, {credentials: 'include'}).then(reply => reply.ok, () => false)", url)

        load = """([tag, url]) => new Promise(done => {
            const element = document.createElement(tag), over = () => done(!!element.contentDocument)
            document.body.append(Object.assign(element, {onload: over, onerror: over, src: url}))
        })"""
        assert "ticket" not in tab.url and not tab.url.startswith(console)
        assert [can_read(url) for url in ("api", f"{console}/apps", others_page)] == [True, False, False]
        # The reply to a request that is too long has no policy of its own.
        assert not any(tab.evaluate(load, ["iframe", url]) for url in (others_page, f"{tab.url}?{'x' * 66_000}"))
        for tag in ("img", "script"):
            tab.evaluate(load, [tag, f"{others_page}cancel"])
        assert "/cancel" not in Pages.requested
        assert tab.evaluate("url => window.open(url)", others_page) is None
        assert re.findall("([^ ]+)=", tab.evaluate("document.cookie")) == ["clew-zone"]


def test_a_masters_own_node_needs_no_permission_and_a_server_with_no_proxy_port_says_so(tmp_path, pages):
    with YarnCluster(tmp_path) as cluster:
        server = cluster.add_server("--proxy-port", free_port())
        cluster.add_agent()
        register = f"import clew, time; clew.Master().register(tracking_url='{pages}'); time.sleep(600)"
        app_id = cluster.clew("run", "--detach", "--master", "--", sys.executable, "-c", register).stdout.strip()
        eventually(lambda: cluster.client().get_application_report(app_id).original_tracking_url)

        with script(server.token) as admin:
            assert admin.get(f"{server.url}/proxy/{app_id}").json()["path"] == "/"
            assert "--proxy-port" in admin.get(f"{cluster.add_server().url}/proxy/{app_id}").text
