"""`clew events`, `audit`, `usage` and `verify`, run as a user runs them."""

import csv
import json
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from clew.adapters.bootstrap.replay import Replay
from clew.core.access.caller import Caller
from tests.adapters.history.logs import mark
from tests.processes import CLEW, clean_env, run_clew
from tools.long_log import write_long_log

FORMULA = "=cmd()"


@pytest.fixture
def job(world):
    world.add_node(gpus=1)
    job = world.run(gpus=1, name="red\x1b[31m", caller=Caller(FORMULA))
    world.wait("90s")
    job.finish()
    mark(world)
    return job


@pytest.fixture
def env(tmp_path):
    return clean_env(CLEW_HOME=str(tmp_path / "home"), TZ="UTC")


@pytest.fixture
def clew(job, recording, env):
    recording.write()
    return lambda *words, **options: run_clew(*words, "--log", recording.url, env=env, **options)


def test_events_as_json_lines_from_a_position(clew, job):
    events = map(json.loads, clew("events", "--from", 4, "--at", 7, "--json").stdout.splitlines())

    assert [(each["position"], each["actor"], each["application_id"]) for each in events] == [
        (position, FORMULA, job.id) for position in range(4, 8)
    ]


def test_events_can_be_followed_until_interrupted(world, job, recording, env):
    recording.write()
    command = [*CLEW, "events", "--follow", "--type", "NodeRegistered,NodeLost", "--log", recording.url]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as follower:
        try:
            assert "node1 registered" in follower.stdout.readline()
            world.add_node()
            recording.write()
            assert "node2 registered" in follower.stdout.readline()
        finally:
            follower.send_signal(signal.SIGINT)
        assert "Traceback" not in follower.stderr.read()


def test_a_story_keeps_what_users_typed_from_the_terminal(clew, job):
    lines = clew("audit", job.id).stdout.splitlines()

    assert lines[0].startswith(f'     4  2024-10-04 00:00:00  {FORMULA} submitted {job.id} "red\\x1b[31m"')
    assert lines[-1].endswith(f"00:01:30  {job.id} finished, with final status SUCCEEDED.")


def test_a_name_that_is_not_text_is_refused(clew):
    assert "not valid Unicode" in clew("audit", "a\udcff", check=False).stderr


def test_usage_as_a_table_and_for_a_spreadsheet(clew):
    table = clew("usage", "--by", "queue", "--since", "2024-10-04T00:01").stdout.splitlines()
    rows = list(csv.reader(clew("usage", "--csv").stdout.splitlines()))
    measured = ["cpu_seconds", "measured_vcore_seconds", "peak_memory_mb_seconds", "measured_memory_mb_seconds"]

    assert table[1].split() == ["root.default", "30.0", "30,720.0", "30.0", "-", "-", "-", "-", "0%"]
    assert rows == [
        ["key", "vcore_seconds", "memory_mb_seconds", "gpus_seconds", *measured],
        [f"'{FORMULA}", "90.000", "92160.000", "90.000", "", "0.000", "", "0.000"],
    ]
    by_two = list(csv.reader(clew("usage", "--csv", "--by", "queue,USER").stdout.splitlines()))
    assert by_two == [["queue", "user", *rows[0][1:]], ["root.default", *rows[1]]]
    assert "one or more of user, queue, app, tag" in clew("usage", "--by", "queue,team", check=False).stderr


def test_verify_prints_the_head_and_fails_on_one_that_the_log_never_had(clew, world):
    head = clew("verify").stdout.split()[-1]
    wrong = clew("verify", "--head", "0" * 64, check=False)

    assert head == world.journal.chain.hex()
    assert (wrong.returncode, wrong.stdout) == (1, "") and "never had the head hash" in wrong.stderr


def test_a_long_log_gets_caches_and_verify_mends_them(tmp_path, env, monkeypatch):
    url = f"sqlite:///{tmp_path / 'home' / 'events.db'}"
    (tmp_path / "home").mkdir()
    write_long_log(url, applications=320)
    monkeypatch.setenv("CLEW_HOME", env["CLEW_HOME"])
    with Replay(url, None) as log:
        usage = log.get_usage()
    with closing(sqlite3.connect(next(tmp_path.glob("home/cache/*/history.db")))) as db, db:
        db.execute("DELETE FROM charges")

    assert "history.db differs from the replay" in run_clew("verify", env=env, check=False).stderr
    assert json.loads(run_clew("verify", "--rebuild", "--json", env=env).stdout)["ok"]

    with Replay(url, None) as log:
        assert log.get_usage() == usage
