"""The commands, in this process, against a real cluster."""

import json
import os
import socket
import sys
import tempfile
from datetime import datetime
from pathlib import Path

import pytest

from clew import LocalCluster, Submission
from clew.adapters.cli.main import COMMANDS, main
from tests.processes import Daemon, clean_env, eventually, run_clew, running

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
        f"why {app}": "waits for no room",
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
    up = Daemon(tmp_path, ["up", "--port", 0, "--stop-jobs", "--log-format", "json"], {}).start()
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
        up = Daemon(Path(folder), ["up", "--port", 0, "--stop-jobs", "--run-as", "nobody"], {}).start()
        try:
            eventually(lambda: up.require_alive() or "Console: " in up.output)
            done = run_clew("run", "--", "sh", "-c", f"touch x && id -un && ! cat {up.home}/key", env=up.env)
        finally:
            up.stop()

    assert done.stdout == "nobody\n"
