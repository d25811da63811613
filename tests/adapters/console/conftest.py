import httpx
import pytest

from clew import LocalCluster, Resource
from tests.browser import launched_chromium

QUEUES = """
[queues.default]

[queues.prod]
min = "50%"
preempt_for_min_after = "1ms"
reservable = true

[queues.private]
submit = { users = ["nobody-else"] }
"""


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    queues = tmp_path_factory.mktemp("console") / "queues.toml"
    queues.write_text(QUEUES)
    with LocalCluster(capacity=Resource(8192, 8), queues=queues) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    """Shared by a module's tests, each of which leaves it idle."""
    yield running_cluster
    admin = running_cluster.client()
    for app in admin.get_applications(states=["ACCEPTED", "RUNNING"]):
        admin.kill_application(app.application_id)


@pytest.fixture
def visitor():
    """Makes HTTP clients that keep cookies and name their origin, as browsers do. Given a token, one signs in."""
    clients = []

    def make(url, token=None):
        # These servers speak plain HTTP, and loading certificates is most of the cost of a client.
        clients.append(client := httpx.Client(base_url=url, headers={"Origin": url}, verify=False, timeout=60))
        if token:
            assert client.post("/sign-in", data={"token": token}).status_code == 303
        return client

    yield make
    for client in clients:
        client.close()


@pytest.fixture(scope="module")
def chromium():
    with launched_chromium() as browser:
        yield browser


@pytest.fixture
def open_tab(chromium):
    """Opens tabs that share nothing. A script's error, a dialog or a breach of the content policy fails the test."""
    contexts, errors = [], []

    def make(**settings):
        contexts.append(chromium.new_context(**{"timezone_id": "UTC"} | settings))
        tab = contexts[-1].new_page()
        tab.on("pageerror", errors.append)
        tab.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        tab.on("console", lambda line: errors.append(line.text) if "Content Security Policy" in line.text else None)
        return tab

    yield make
    for context in contexts:
        context.close()
    assert errors == []
