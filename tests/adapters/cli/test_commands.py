"""The commands, in this process, against a real cluster."""

import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from datetime import datetime
from http.client import HTTPConnection
from pathlib import Path

import pytest

from clew import ConflictError, ContainerResourceDecrease, InvalidRequestError, LocalCluster, Resource, Submission
from clew.adapters.cli.main import COMMANDS, main
from tests.processes import CLEW, Daemon, Processes, clean_env, eventually, run_clew, running

QUEUES = '[queues.default]\n[queues.prod]\nweight = 3\nmin = "40%"\nreservable = true\n'


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    (tmp_path / "queues.toml").write_text(QUEUES)
    with LocalCluster(queues=tmp_path / "queues.toml") as cluster:
        monkeypatch.setenv("CLEW_HOME", str(cluster.home))
        yield cluster


@pytest.fixture
def clew(capfd, monkeypatch):
    """Gives standard output, or with `fails` standard error."""

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["clew", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capfd.readouterr()
        assert bool(ended.value.code) == fails, err
        return err if fails else json.loads(out) if "--json" in arguments else out

    return run


@pytest.mark.parametrize("name", [name for group in COMMANDS.values() for name in group])
def test_each_command_explains_itself(clew, name):
    assert f"clew {name}" in clew(name, "--help")


def test_every_query_gives_a_table_and_json_from_a_server_from_the_past_and_from_the_log(cluster, clew):
    app = clew("run", "--detach", "--queue", "prod", "--", "sleep", "600").strip()
    container = running(cluster.client(), app)[0].container_id
    clew("reservation", "submit", "--queue", "prod", "--start", "in 1h", "--duration", "1h")
    position = clew("status", "--json")["position"]
    queries = {
        f"app status {app}": "sleep 600",
        f"app attempts {app}": "RUNNING",
        f"container list {app}": container,
        f"container status {container}": "node1",
        f"why {app}": "waits for no resources",
        "app list": app,
        "node list": "8 GiB",
        "node status node1": "127.0.0.1",
        "queue list": "root.prod",
        "queue status prod": "Reservable",
        "queue acls": "SUBMIT_APPLICATIONS",
        "queue fairness": "% UNFAIR",
        "reservation list": "ACCEPTED",
        "status": "1 RUNNING",
    }

    for query, shown in queries.items():
        words = query.split()
        assert shown in clew(*words)
        assert clew(*words, "--json", "--at", position) == clew(
            *words, "--json", "--at", position, "--log", cluster.log_url
        )


def test_list_shows_live_applications_unless_asked_for_more_and_pages(cluster, clew):
    client = cluster.client()
    done, live = (client.submit_application(Submission(command=command)) for command in (["false"], ["sleep", "600"]))
    assert "exited with code 1" in clew("app", "wait", done, fails=True)

    def listed(*options):
        return [app["application_id"] for app in clew("app", "list", "--json", *options)]

    assert (listed(), listed("--all"), listed("--final-status", "failed")) == ([live], [live, done], [done])
    assert (listed("--all", "--limit", 1), listed("--all", "--before", live)) == ([live], [done])
    assert (listed("--user", "nobody"), listed("--queue", "prod"), listed("--until", "1h ago")) == ([], [], [])
    assert "'RUNING' is not one of" in clew("app", "list", "--state", "runing", fails=True)


def test_a_name_with_terminal_controls_stays_text(cluster, clew):
    app = clew("run", "--detach", "--name", "\x1b[2J[red]x\ny\u202e", "--", "sleep", "600").strip()

    for shown in (clew("app", "list"), clew("app", "status", app), clew("audit", app), clew("events")):
        assert "\x1b" not in shown and "\u202e" not in shown
    assert r"\x1b[2J[red]x\ny\u202e" in clew("app", "list")


def test_apply_shows_what_changes_and_will_not_remove_a_queue_in_use(cluster, clew, tmp_path):
    app = clew("run", "--detach", "--queue", "prod", "--", "sleep", "600").strip()
    (tmp_path / "less.toml").write_text("[queues.default]\nweight = 2\n")

    assert "root.prod has 1 application" in clew("queue", "apply", tmp_path / "less.toml", fails=True)
    assert clew("queue", "status", "default", "--json")["weight"] == 1
    clew("app", "move", app, "default")
    assert "Remove root.prod" in clew("queue", "apply", tmp_path / "less.toml")
    assert [queue["name"] for queue in clew("queue", "list", "--json")] == ["root", "root.default"]


def test_check_needs_no_server(clew, tmp_path):
    (tmp_path / "queues.toml").write_text(QUEUES)

    checked = clew("queue", "check", tmp_path / "queues.toml", "--json")

    assert checked["ignored"] == []
    assert [(queue["name"], queue["weight"]) for queue in checked["queues"]][1:] == [
        ("root.default", 1),
        ("root.prod", 3),
    ]
    assert "40%" in clew("queue", "check", tmp_path / "queues.toml")


def test_a_reservation_is_one_line_and_a_refused_change_leaves_it_standing(cluster, clew):
    options = ["--queue", "prod", "--containers", 4, "--memory", "1G", "--start", "02:00", "--duration", "2h"]
    booked = clew("reservation", "submit", *options).strip()

    assert "short of" in clew("reservation", "update", booked, "--containers", 7, fails=True)
    (segment,) = clew("reservation", "update", booked, "--duration", "3h", "--json")["allocation"]

    assert datetime.fromtimestamp(segment["start_time"] / 1000).strftime("%H:%M") == "02:00"
    assert (segment["end_time"] - segment["start_time"], segment["resource"]["vcores"]) == (3 * 3_600_000, 4)
    clew("reservation", "delete", booked)
    assert [each["state"] for each in clew("reservation", "list", "--all", "--json")] == ["DELETED"]


def test_a_reservation_that_starts_now_is_active_at_once(cluster, clew):
    assert clew("reservation", "submit", "--queue", "prod", "--duration", "1m", "--json")["state"] == "ACTIVE"


def test_resize_keeps_what_is_not_named(cluster, clew):
    app = clew("run", "--detach", "--vcores", 2, "--", "sleep", "600").strip()
    container = running(cluster.client(), app)[0].container_id

    assert clew("container", "resize", container, "--memory", "512M", "--json")["allocated_resource"] == {
        "memory_mb": 512,
        "vcores": 2,
    }


def test_a_resize_from_python_keeps_the_gpus(cluster):
    cluster.add_node(Resource(gpus=1))
    client = cluster.client()
    app = client.submit_application(Submission(command=["sleep", "600"], resource=Resource(gpus=1)))
    decrease = ContainerResourceDecrease(running(client, app)[0].container_id, Resource(memory_mb=512))

    assert client.resize_container(decrease).allocated_resource == Resource(memory_mb=512, gpus=1)


def test_an_update_keeps_a_deadline_that_was_chosen_and_moves_one_that_was_not(cluster, clew):
    def hours_after_halving(*options):
        booked = clew("reservation", "submit", "-q", "prod", "--start", "in 1h", "--duration", "2h", *options).strip()
        definition = clew("reservation", "update", booked, "--duration", "1h", "--json")["definition"]
        return round((definition["deadline"] - definition["arrival"]) / 3_600_000)

    assert (hours_after_halving("--deadline", "in 9h"), hours_after_halving()) == (8, 1)
    assert [len(clew("reservation", "list", "--until", until, "--json")) for until in ("in 1m", "in 9h")] == [0, 2]
    assert "as 02:00" in clew("reservation", "submit", "-q", "prod", "--start", "2am", "--duration", "1h", fails=True)


def test_fetch_makes_a_folder_and_writes_through_a_link_or_a_pipe(cluster, clew, tmp_path):
    app = clew("run", "--detach", "--", "sh", "-c", "echo 42 > answer").strip()
    clew("app", "wait", app)
    (tmp_path / "link").symlink_to(tmp_path / "linked")
    os.mkfifo(tmp_path / "pipe")

    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        for destination in ("new/", "link", "pipe"):
            clew("app", "fetch", app, "answer", f"{tmp_path}/{destination}")

        assert pipe.read() == (tmp_path / "new/answer").read_text() == (tmp_path / "linked").read_text() == "42\n"


def test_kill_goes_on_past_an_id_that_it_refuses(cluster, clew):
    app = clew("run", "--detach", "--", "sleep", "600").strip()

    told = clew("app", "kill", "application_1_0001", app, fails=True)

    assert "There is no application_1_0001" in told and f"{app} is KILLED" in told


def test_following_output_that_is_gone_fails(cluster, clew):
    app = clew("run", "--detach", "--", "echo", "hello").strip()
    clew("app", "wait", app)
    container = cluster.client().get_containers(app)[0].container_id
    for folder in list(cluster.home.rglob(f"{container}*")):
        shutil.rmtree(folder)

    assert clew("container", "logs", container, "--follow", fails=True).count("\n") == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="It stands in for a full disk.")
def test_run_names_the_job_that_it_leaves_running_when_output_cannot_be_written(cluster):
    with open("/dev/full", "w") as full:
        command = [*CLEW, "run", "--", "sh", "-c", "echo hello; sleep 600"]
        env = clean_env(CLEW_HOME=str(cluster.home))
        done = subprocess.run(command, env=env, stdout=full, stderr=subprocess.PIPE, text=True, timeout=150)

    (app,) = cluster.client().get_applications(states="RUNNING")
    assert f"{app.application_id} was not stopped" in done.stderr and "No space left" in done.stderr


def test_what_cannot_be_shipped_or_logged_is_refused_before_anything_runs(cluster, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    client = cluster.client()
    mistakes = {
        "is not a path": {"files": [""]},
        "is a pipe": {"files": [tmp_path]},
        "as a list": {"files": tmp_path},
        "No such file": {"files": ["~nobody-at-all/x"]},
        "not valid Unicode": {"command": ["cat", b"caf\xe9"]},
    }

    for message, fields in mistakes.items():
        with pytest.raises(InvalidRequestError, match=message):
            client.submit_application(Submission(**{"command": ["true"]} | fields))
    assert client.get_applications() == []


def test_mistakes_get_a_sentence(cluster, clew):
    assert 'Did you mean "root.prod"?' in clew("run", "--queue", "prd", "--detach", "--", "true", fails=True)
    assert "is not a size" in clew("run", "--memory", "lots", "--", "true", fails=True)
    assert "There is no application_1_0001" in clew("app", "status", "application_1_0001", fails=True)
    assert "is not a time" in clew("status", "--at", "teatime", fails=True)
    assert "Give --log or --server" in clew("status", "--log", cluster.log_url, "--server", cluster.url, fails=True)


def test_with_no_server_a_command_says_how_to_start_one(clew, tmp_path, monkeypatch):
    monkeypatch.setenv("CLEW_HOME", str(tmp_path))

    assert "clew up" in clew("app", "list", fails=True)


def test_a_busy_port_and_a_home_in_use_are_refused(cluster, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        busy = run_clew("serve", "--port", port, env=clean_env(CLEW_HOME=str(tmp_path / "other")), check=False)
    second = run_clew("serve", "--port", 0, env=clean_env(CLEW_HOME=str(cluster.home)), check=False)

    assert (busy.returncode, second.returncode) == (1, 1)
    assert f"Cannot listen on 127.0.0.1 port {port}" in busy.stderr
    assert f"Another server is using {cluster.home}, at {cluster.url}" in second.stderr


def test_up_runs_jobs_with_no_flags_logs_json_and_keeps_its_files_private(tmp_path):
    up = Daemon(tmp_path, ["up", "--port", 0, "--stop-containers", "--log-format", "json"], {}).start()
    try:
        eventually(lambda: up.require_alive() or "Console: " in up.output)
        assert run_clew("run", "--", "echo", "hello", env=up.env).stdout == "hello\n"
    finally:
        assert up.stop() == 0

    assert json.loads(up.output.partition("\n")[0])["level"] == "info"
    assert [
        name for name in ("", "key", "token", "events.db", "cache") if (up.home / name).stat().st_mode & 0o066
    ] == []


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can run containers as another account.")
def test_roots_up_runs_jobs_as_another_account_that_cannot_read_the_key():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o711)
        up = Daemon(Path(folder), ["up", "--port", 0, "--stop-containers", "--run-as", "nobody"], {}).start()
        try:
            eventually(lambda: up.require_alive() or "Console: " in up.output)
            done = run_clew("run", "--", "sh", "-c", f"touch x && id -un && ! cat {up.home}/key", env=up.env)
        finally:
            up.stop()

    assert done.stdout == "nobody\n"


def test_a_server_takes_more_connections_than_its_inherited_limit_on_open_files(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Processes(tmp_path) as cluster, ExitStack() as nodes:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
        try:
            server = cluster.add_server()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(300):
            node = nodes.enter_context(closing(HTTPConnection(server.url.removeprefix("http://"), timeout=60)))
            node.request("GET", "/healthz")
            assert node.getresponse().status == 200


def test_a_server_does_not_go_back_to_the_embedded_log_unasked(tmp_path):
    other = f"sqlite:///{tmp_path}/restored.db"
    with LocalCluster(0, home=tmp_path / "home", log=other):
        pass

    with (
        pytest.raises(ConflictError, match=f"Give --log {other} to keep using it"),
        LocalCluster(0, home=tmp_path / "home"),
    ):
        pass
    with LocalCluster(0, home=tmp_path / "home", log=f"sqlite:///{tmp_path}/home/events.db"):
        pass
    with LocalCluster(0, home=(tmp_path / "home").rename(tmp_path / "moved")) as cluster:
        assert cluster.client().get_cluster_metrics().epoch == 2


def test_a_query_whose_server_is_down_names_the_log_to_read(clew, tmp_path, monkeypatch):
    monkeypatch.setenv("CLEW_HOME", str(tmp_path))
    with LocalCluster(0, home=tmp_path) as cluster:
        pass

    assert clew("usage", fails=True).endswith(f"add --log {cluster.log_url}\n")


def test_run_says_when_its_queue_lowers_the_lifetime(cluster, clew, tmp_path):
    (tmp_path / "short.toml").write_text('[queues.default]\nmax_lifetime = "1h"\n')
    clew("queue", "apply", tmp_path / "short.toml")

    assert "lifetime of 1h at most" in clew("run", "--lifetime", "2h", "--", "false", fails=True)
    assert "lifetime" not in clew("run", "--lifetime", "1h", "--", "false", fails=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--view-acl", "ann, bob"], "would be groups"), (["--keep-containers"], "Only a master can keep")],
)
def test_options_that_would_not_do_what_was_meant_are_refused(cluster, clew, options, words):
    assert words in clew("run", *options, "--", "true", fails=True)


def test_an_empty_token_does_not_silently_become_the_administrators(cluster):
    def told(**variables):
        return run_clew("queue", "acls", env=clean_env(CLEW_HOME=str(cluster.home), **variables)).stderr

    assert "CLEW_TOKEN is empty, so this acts as the administrator" in told(CLEW_TOKEN="")
    assert told() == ""
