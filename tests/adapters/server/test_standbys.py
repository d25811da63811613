"""Several servers on one log, each on a thread of this process."""

import http.client
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Event

import pytest

from clew import Client, ConflictError, Resource, Submission, UnavailableError
from clew.adapters.avro.event_codec import decode
from clew.adapters.bootstrap.server_runner import ServerRunner
from clew.adapters.client.transport import Transport
from clew.adapters.log.sqlite.log import SqliteLog, SqliteReader, SqliteWriter
from clew.adapters.log.urls import open_log
from clew.adapters.server.keys import KeyFileError
from clew.adapters.server.settings import ServerSettings
from clew.core.errors import LogUnavailableError
from clew.core.events.leadership import LeaderResigned
from clew.core.nodes.commands import RegisterNode
from clew.core.nodes.protocol import NodeDescription
from tests.adapters.log.events import read_all
from tests.processes import eventually, free_port

JOB = Submission(command=["true"])


class Servers(ExitStack):
    def __init__(self, folder, log_url):
        super().__init__()
        self.folder, self.log_url, self.ended = folder, log_url, {}
        self._threads = self.enter_context(ThreadPoolExecutor(8))

    def launch(self, name, **settings):
        settings = {"key_file": self.folder / "key", "port": 0} | settings
        server, ready = ServerRunner(ServerSettings(home=self.folder / name, log=self.log_url, **settings)), Event()
        self.ended[server] = self._threads.submit(server.run, ready.set)
        self.callback(server.stop)
        return server, ready

    def start(self, name, **settings):
        server, ready = self.launch(name, **settings)
        eventually(lambda: ready.is_set() or self.ended[server].done())
        if self.ended[server].done():
            self.ended[server].result()
        return server

    def stop(self, server):
        server.stop()
        self.ended[server].result(60)

    def client(self, *servers, patience=60):
        urls = ",".join(server.local_url for server in servers)
        return self.enter_context(Client(urls, token=servers[0].token, patience=patience))

    def events(self, kind):
        with closing(open_log(self.log_url)) as log:
            entries = [decode(value, position) for position, value in enumerate(read_all(log), 1)]
        return [entry for entry in entries if entry.type == kind]

    def leaders(self):
        return [entry.url for entry in self.events("LeaderElected")]


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path, f"sqlite:///{tmp_path / 'events.db'}") as running:
        yield running


@pytest.fixture
def servers_on_each_log(tmp_path, log_url):
    with Servers(tmp_path, log_url) as running:
        yield running


def ask(server, method, path, **headers):
    with closing(http.client.HTTPConnection(server.local_url.removeprefix("http://"))) as connection:
        connection.request(method, path, headers={"Authorization": f"Bearer {server.token}", **headers})
        return connection.getresponse()


def test_a_standby_answers_queries_redirects_writes_and_takes_over_at_a_clean_stop(servers_on_each_log):
    servers = servers_on_each_log
    first, second = servers.start("first"), servers.start("second")
    client = servers.client(second)
    app = client.submit_application(JOB)

    eventually(lambda: ask(second, "GET", f"/v1/applications/{app}").status == 200)
    redirect = ask(second, "POST", f"/v1/applications/{app}/kill")
    assert (redirect.status, redirect.getheader("Location")) == (307, f"{first.url}/v1/applications/{app}/kill")

    servers.stop(first)

    assert client.submit_application(JOB) > app
    assert servers.leaders() == [first.url, second.url]


def test_servers_that_start_together_agree_on_one_cluster_and_one_leader(servers_on_each_log):
    servers = servers_on_each_log
    launched = [servers.launch(name) for name in ("a", "b", "c")]
    eventually(lambda: all(ready.is_set() for _, ready in launched))

    apps = {servers.client(server).submit_application(JOB) for server, _ in launched}

    assert len(apps) == 3
    assert len({server.token for server, _ in launched}) == 1
    eventually(lambda: sum(ask(server, "POST", "/v1/application-ids").status == 200 for server, _ in launched) == 1)


def test_a_standby_that_lags_does_not_unseat_the_successor_of_a_leader_that_resigned(servers, monkeypatch):
    first, read, readers, released = servers.start("first"), SqliteReader.read, [], Event()

    def held_back(reader, wait=0):
        # Only a standby waits for events.
        if wait and not readers:
            readers.append(reader)
        if reader in readers:
            released.wait(60)
        return read(reader, wait)

    monkeypatch.setattr(SqliteReader, "read", held_back)
    monkeypatch.setattr("clew.adapters.log.sqlite.log.ROW_BYTES", 50)
    laggard = servers.start("laggard")
    eventually(lambda: readers)
    servers.stop(first)
    successor = servers.start("successor")
    app = servers.client(successor).submit_application(JOB)

    released.set()

    eventually(lambda: ask(laggard, "GET", f"/v1/applications/{app}").status == 200)
    assert servers.leaders() == [first.url, successor.url]


def test_a_server_that_joins_is_ready_though_the_leader_never_stops_writing(servers, monkeypatch):
    client, read = servers.client(servers.start("first")), SqliteReader.read

    def never_empty(reader, wait=0):
        client.submit_application(JOB)
        return read(reader, wait)

    monkeypatch.setattr(SqliteReader, "read", never_empty)

    assert ask(servers.start("second"), "GET", "/readyz").status == 200


def test_a_client_given_only_the_leader_learns_of_the_standby(servers):
    first, second = servers.start("first"), servers.start("second")
    ask(first, "GET", "/healthz", **{"Clew-Standby": "http://127.0.0.1:1 00000000000000000000000000000000"})
    assert eventually(lambda: ask(first, "GET", "/v1/cluster").getheader("Clew-Servers")) == second.url
    client = servers.client(first)
    app = client.submit_application(JOB)

    servers.stop(first)

    client.kill_application(app)
    assert client.get_cluster_metrics().leader == second.url


def test_a_leader_that_cannot_be_reached_as_it_advertises_is_found_in_the_list(servers):
    first = servers.start("first", advertise=f"http://127.0.0.1:{free_port()}")
    second = servers.start("second")

    app = servers.client(second, first, patience=0).submit_application(JOB)

    assert app.number == 1


@pytest.mark.slow
def test_a_leader_that_was_fenced_steps_down_and_leads_again_if_no_one_else_does(servers):
    server = servers.start("only")
    with closing(open_log(servers.log_url)) as log:
        log.fence().close()

    servers.client(server).submit_application(JOB)

    assert servers.leaders() == [server.url, server.url]


def test_an_idle_leader_notices_its_successor(servers):
    first = servers.start("first", advertise=f"http://127.0.0.1:{free_port()}")
    second = servers.start("second")

    eventually(lambda: ask(first, "POST", "/v1/application-ids").status == 307)

    assert servers.leaders() == [first.url, second.url]


def test_after_a_crash_nodes_have_time_to_return_however_short_their_timeout(servers, monkeypatch):
    monkeypatch.setattr("clew.adapters.server.leader.RECONNECT_GRACE", 3_000)
    monkeypatch.setattr(LeaderResigned, "apply", lambda event, cluster: None)
    server = servers.start("only")
    node = NodeDescription(name="node1", instance="1", host="127.0.0.1", capacity=Resource())
    with closing(Transport(server.url, token=server.token)) as transport:
        transport.send(RegisterNode(node))
    servers.stop(server)

    servers.start("only", node_timeout_ms=500)

    (lost,) = eventually(lambda: servers.events("NodeLost"))
    assert lost.time - servers.events("LeaderElected")[1].time > 2_900


def test_two_servers_with_one_address_do_not_fight(servers):
    first = servers.start("first")

    with pytest.raises(ConflictError, match="--advertise"):
        servers.start("second", advertise=first.url)

    assert servers.leaders() == [first.url]


def test_a_server_whose_clock_is_behind_does_not_take_its_old_term_for_a_rival(servers, monkeypatch):
    first_port, second_port = free_port(), free_port()
    servers.stop(servers.start("first", port=first_port))
    servers.stop(servers.start("second", port=second_port))
    first = servers.start("first", port=first_port)
    app = servers.client(first).submit_application(JOB)
    # The first event then seems to be the present, so the old term is read after the server has begun to stand by.
    monkeypatch.setattr("clew.adapters.api_contract.timestamps.now", lambda: 0)
    monkeypatch.setattr("clew.adapters.log.sqlite.log.ROW_BYTES", 1)
    second = servers.start("second, without its caches", port=second_port)

    servers.stop(first)

    servers.client(second).kill_application(app)
    assert servers.leaders() == [first.url, second.url] * 2


def test_a_server_with_the_wrong_key_is_told_so_and_leaves_the_leader_alone(servers, tmp_path):
    first = servers.start("first")
    (tmp_path / "other").write_text("ab" * 32)

    with pytest.raises(KeyFileError, match="lacks key"):
        servers.start("second", key_file=tmp_path / "other")
    with pytest.raises(KeyFileError, match="name a copy with --key-file"):
        servers.start("third", key_file=None)

    servers.client(first).submit_application(JOB)
    assert servers.leaders() == [first.url]


def test_a_key_is_added_with_a_rolling_restart_and_old_tokens_still_work(servers, tmp_path):
    first, second = servers.start("first"), servers.start("second")
    with (tmp_path / "key").open("a") as file:
        file.write("cd" * 32 + "\n")

    servers.stop(second)
    second = servers.start("second")
    servers.stop(first)

    with Client(second.url, token=first.token, patience=60) as client:
        new_token = client.create_token(user="alice").token
    assert new_token.split(".")[0] == second.token.split(".")[0] != first.token.split(".")[0]


def test_while_the_log_is_away_a_standby_answers_and_a_write_says_why_it_fails(servers, monkeypatch):
    first, second = servers.start("first"), servers.start("second")
    app = servers.client(first).submit_application(JOB)
    eventually(lambda: ask(second, "GET", f"/v1/applications/{app}").status == 200)

    def away(*_, **__):
        raise LogUnavailableError("The log is away.")

    with monkeypatch.context() as outage:
        for call in (SqliteLog, "reader"), (SqliteLog, "fence"), (SqliteReader, "read"), (SqliteWriter, "_commit"):
            outage.setattr(*call, away)

        with pytest.raises(UnavailableError, match="The log is away"):
            servers.client(second, first, patience=1).kill_application(app)
        assert servers.client(first, second).get_application_report(app).state == "ACCEPTED"

    client = servers.client(second, first)
    client.kill_application(app)
    assert client.get_application_report(app).state == "KILLED"
