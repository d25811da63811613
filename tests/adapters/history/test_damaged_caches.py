"""A real server whose caches are damaged. Nobody repairs them."""

import shutil
import sqlite3
import threading
from contextlib import closing

import httpx
import pytest
from msgspec.structs import replace

from clew import Client, LocalCluster, Submission
from clew.adapters.history import database
from clew.adapters.history.caches import Caches
from clew.adapters.server import index_refresher
from tests.processes import clean_env, eventually, run_clew
from tools.long_log import write_long_log

JOB = Submission(unmanaged=True, name="the needle", request_id="only-once")


@pytest.fixture(scope="module")
def sound_home(tmp_path_factory):
    """Its archive holds the job, among others."""
    home = tmp_path_factory.mktemp("damage") / "home"
    with LocalCluster(0, home=home) as cluster:
        client = cluster.client()
        client.kill_application(client.submit_application(JOB))
    write_long_log(cluster.log_url, applications=200, max_tasks=1)
    with LocalCluster(0, home=home) as cluster:
        expected = answers(cluster.client())
    for name in "history.db", "index.db":
        with closing(sqlite3.connect(cache(home, name))) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return home, shutil.copytree(home, home.with_name("copy")), expected


@pytest.fixture
def home(sound_home):
    home, copy, _ = sound_home
    shutil.rmtree(home)
    return shutil.copytree(copy, home)


@pytest.fixture
def expected(sound_home):
    return sound_home[2]


@pytest.fixture
def too_large_to_check_on_opening(monkeypatch):
    monkeypatch.setattr(database, "CHECKED_ON_OPENING", 0)


def answers(client):
    job = client.submit_application(JOB)
    # A tracking URL has the server's port.
    reports = [replace(each, tracking_url="") for each in client.get_applications()]
    return job, reports, client.get_usage("user"), client.audit(job).lines


def cache(home, name):
    return next(home.glob(f"cache/*/{name}"))


def zero_first_page(path, table):
    with closing(sqlite3.connect(path)) as db:
        [(page, size)] = db.execute(
            "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = ?", [table]
        )
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))


def replace_bytes(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))


def change_the_jobs_record(path):
    with closing(sqlite3.connect(path)) as db:
        [(record,)] = db.execute("SELECT record FROM applications WHERE name = ?", [JOB.name])
    replace_bytes(path, record, record[:40] + bytes([record[40] ^ 1]) + record[41:])


DAMAGE = {
    "a page of an index": lambda home: zero_first_page(cache(home, "history.db"), "applications_by_request"),
    "a page of a table": lambda home: zero_first_page(cache(home, "history.db"), "applications"),
    "one byte of a record": lambda home: change_the_jobs_record(cache(home, "history.db")),
    "the header": lambda home: replace_bytes(cache(home, "history.db"), b"SQLite format 3", bytes(15)),
    "the index of events": lambda home: zero_first_page(cache(home, "index.db"), "terms"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_changes_no_answer(home, expected, damage, too_large_to_check_on_opening):
    DAMAGE[damage](home)

    with LocalCluster(0, home=home) as cluster:
        assert answers(cluster.client()) == expected
        assert list(home.glob("cache/*/*.damaged"))


def test_a_small_cache_is_rebuilt_before_the_server_is_ready(home, expected):
    zero_first_page(cache(home, "history.db"), "applications_by_request")

    with LocalCluster(0, home=home) as cluster, Client(cluster.url, token=cluster.token, patience=0) as impatient:
        assert impatient.submit_application(JOB) == expected[0]
        assert impatient.verify().ok


def test_a_server_is_not_ready_while_it_rebuilds(home, expected, too_large_to_check_on_opening, monkeypatch):
    zero_first_page(cache(home, "history.db"), "applications_by_request")
    may_open, really_open = threading.Event(), Caches.open

    with LocalCluster(0, home=home) as cluster, httpx.Client(base_url=cluster.url) as http:
        monkeypatch.setattr(Caches, "open", lambda caches: may_open.wait(60) and really_open(caches))
        headers = {"Authorization": f"Bearer {cluster.token}"}
        body = {"spec": {"launch": {"command": ["true"]}}, "request_id": "new"}

        refusal, readiness = http.post("/v1/applications", json=body, headers=headers), http.get("/readyz")
        may_open.set()

        for reply in refusal, readiness:
            assert reply.status_code == 503 and "history.db is damaged" in reply.json()["message"]
        eventually(lambda: http.get("/readyz").status_code == 200)
        assert answers(cluster.client()) == expected
        assert http.post("/v1/applications", json=body, headers=headers).status_code == 200


def test_verify_finds_a_zeroed_page_and_the_running_server_then_rebuilds(home, expected, too_large_to_check_on_opening):
    archive = cache(home, "history.db")
    zero_first_page(archive, "containers_by_number")

    with LocalCluster(0, home=home) as cluster:
        client = cluster.client()
        epoch = client.get_cluster_metrics().epoch

        done = run_clew("verify", env=clean_env(CLEW_HOME=str(home)), check=False)

        assert done.returncode == 1 and done.stderr.count(f"{archive} is damaged") == 1
        eventually(lambda: client.get_cluster_metrics().epoch > epoch)
        assert answers(client) == expected and client.verify().ok


def test_damage_that_nothing_reads_is_found_by_the_regular_check(home, too_large_to_check_on_opening, monkeypatch):
    monkeypatch.setattr(index_refresher, "CHECK_EVERY", 0.2)
    archive = cache(home, "history.db")
    zero_first_page(archive, "containers_by_number")

    with LocalCluster(0, home=home) as cluster:
        eventually(archive.with_name("history.db.damaged").exists)
        assert cluster.client().verify().ok
