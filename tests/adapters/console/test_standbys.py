"""The console in a browser on a standby, through a failover, and over TLS."""

import subprocess
import threading

import pytest
from playwright.sync_api import expect

from clew import Resource, Submission
from clew.adapters.console.routes import PAGES
from clew.adapters.log.sqlite.log import SqliteReader
from tests.adapters.console.browser import expect_status, signed_in, type_time
from tests.adapters.console.jobs import add_schedule, start
from tests.adapters.server.test_standbys import Servers
from tests.processes import Processes, ServerProcess


@pytest.fixture
def tls_cluster(tmp_path, kafka_url, monkeypatch):
    """A leader, a standby and one node, on Kafka and over TLS."""
    key, certificate = tmp_path / "tls.key", tmp_path / "tls.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=clew -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    # Python's default context reads this, in the test and in every process that it starts.
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    options = ["--log", kafka_url, "--key-file", tmp_path / "key", "--tls-cert", certificate, "--tls-key", key]
    with Processes(tmp_path, kafka_url) as cluster:
        for name in ("first", "second"):
            server = ServerProcess(tmp_path / name, ["serve", *options], {})
            server.url = server.url.replace("http:", "https:")
            cluster.servers.append(server)
            server.start()
        cluster.add_agent()
        yield cluster


@pytest.mark.kafka
def test_the_console_works_on_a_standby_over_tls_and_through_a_failover(tls_cluster, open_tab):
    (first, second), admin = tls_cluster.servers, tls_cluster.client()
    schedule = add_schedule(admin)
    app = start(admin, "echo still here; exec sleep 600", name="survivor")
    started = admin.get_cluster_metrics().position
    tab = signed_in(open_tab, second, ignore_https_errors=True)
    assert [each["secure"] for each in tab.context.cookies() if each["httpOnly"]] == [True]

    # A standby shows every page, follows the leader's changes, and answers for the past.
    for path in PAGES:
        address = second.url + path.format(application_id=app, node="node1", schedule=schedule)
        assert tab.goto(address).status == 200, path
        expect(tab.locator("#standby")).to_be_visible()
    tab.goto(f"{second.url}/apps")
    admin.submit_application(Submission(command=["true"], name="newcomer", resource=Resource(1024, 4)))
    expect(tab.get_by_role("link", name="newcomer")).to_be_visible()
    type_time(tab, str(started))
    expect(tab.get_by_role("link", name="survivor")).to_be_visible()
    expect(tab.get_by_role("link", name="newcomer")).to_have_count(0)

    # It offers no form that it would refuse, and sends the user to the leader.
    tab.goto(f"{second.url}/apps/{app}")
    expect(tab.locator("#actions form")).to_have_count(0)
    expect(tab.get_by_role("link", name="Read the output on the leader")).to_be_visible()
    tab.get_by_role("link", name="Kill it on the leader").click()
    expect(tab).to_have_url(f"{first.url}/apps/{app}")
    expect(tab.locator("pre")).to_have_text("still here")
    expect(tab.locator(f'#outdated a[href^="{second.url}/"]')).to_have_count(1)
    on_standby = tab.context.new_page()
    on_standby.goto(f"{second.url}/apps/{app}")

    first.kill()

    # The standby's open page becomes the leader's, and the dead leader's page points to it.
    expect(on_standby.get_by_text("Kill…")).to_be_visible()
    expect(on_standby.locator("#standby")).to_have_count(0)
    expect(on_standby.locator("pre")).to_have_text("still here")
    on_standby.close()
    expect_status(tab, "Offline")
    tab.locator("#outdated").get_by_role("link").click()
    expect(tab).to_have_url(f"{second.url}/apps/{app}")
    tab.get_by_text("Kill…").click()
    tab.get_by_role("button", name="Kill it").click()
    expect(tab.locator("#state")).to_have_text("Killed")
    expect_status(tab, "Live")
    tab.get_by_role("button", name="Sign out").click()
    expect(tab.get_by_label("Token")).to_be_visible()
    assert [each for each in tab.context.cookies() if each["httpOnly"]] == []


def test_a_standby_that_has_fallen_behind_its_log_is_not_live(tmp_path, open_tab, monkeypatch):
    reading, read = threading.Event(), SqliteReader.read

    def read_when_allowed(reader, *arguments):
        values = read(reader, *arguments)
        reading.wait()
        return values

    # History is read in other processes, so this stalls only the standby's own state.
    monkeypatch.setattr(SqliteReader, "read", read_when_allowed)
    reading.set()
    with Servers(tmp_path, f"sqlite:///{tmp_path / 'events.db'}") as servers:
        leader, standby = servers.start("first"), servers.start("second")
        servers.callback(reading.set)
        tab = signed_in(open_tab, standby)
        tab.goto(f"{standby.url}/apps")
        expect_status(tab, "Live")

        reading.clear()
        servers.client(leader).submit_application(Submission(command=["true"], name="missed"))

        expect(tab.locator("#outdated")).to_contain_text("behind its log")
        expect_status(tab, "Stale")
        reading.set()
        expect(tab.get_by_role("link", name="missed")).to_be_visible()
        expect_status(tab, "Live")
        expect(tab.locator("#outdated")).to_be_hidden()
