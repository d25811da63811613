"""The faults of a log in a file."""

import multiprocessing
import os
import resource
import shutil
import sqlite3
import stat
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from clew.adapters.log.sqlite import database
from clew.adapters.log.urls import open_log
from clew.core.errors import ClewError, DamagedLogError, LogError, LogUnavailableError
from tests.adapters.log.blobs import get, names, put
from tests.adapters.log.events import catch_up, events, read_all, values, write

SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "home" / "events.db"


@pytest.fixture
def log_url(path):
    return f"sqlite:///{path}"


def tamper(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def test_all_that_it_makes_is_for_its_owner_alone(log, path):
    with closing(log.fence()) as writer:
        writer.append(events(1, 1))
        put(log, "file", b"secret")

        modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in [path.parent, *path.parent.rglob("*")]}

    assert {"events.db", "events.db-wal", "events.db-shm", "file.blob"} <= modes.keys()
    assert set(modes.values()) == {0o600, 0o700}


def test_reading_makes_no_file(log, path):
    write(log, events(1, 3))

    audit = open_log(log.url)

    assert (len(read_all(audit)), names(audit), get(audit, "file")) == (3, set(), None)
    assert os.listdir(path.parent) == ["events.db"]


@pytest.mark.parametrize(
    ("statement", "sound", "message"),
    [
        ("DELETE FROM groups WHERE last = 3", 0, "positions 1 to 3 are missing"),
        ("DELETE FROM groups WHERE last = 6", 3, "positions 4 to 6 are missing"),
        ("DELETE FROM groups WHERE last = 9", 6, "positions 7 to 9 are missing"),
        (
            "UPDATE groups SET events = replace(events, 'body', 'bodz') WHERE last = 6",
            3,
            "position 6 fails its checksum",
        ),
        ("DELETE FROM head", 0, "head row is missing"),
        ("UPDATE groups SET first = 3 WHERE last = 6", 3, "position 6 fails its checksum"),
    ],
)
def test_damage_stops_the_reader_at_its_place(log, path, statement, sound, message):
    write(log, events(1, 3), events(4, 6), events(7, 9))
    tamper(path, statement)

    with closing(log.reader()) as reader:
        if sound:
            assert reader.read() == values(events(1, sound))
        for _ in range(2):
            with pytest.raises(DamagedLogError, match=message):
                reader.read()


def test_a_file_cut_short_is_damaged(log, path):
    write(log, events(1, 5000))
    os.truncate(path, path.stat().st_size // 2)

    with pytest.raises(DamagedLogError, match="Restore it from a backup"):
        read_all(open_log(log.url))


def test_a_changed_blob_is_damaged(log, path):
    put(log, "file", b"content")
    (blob,) = path.parent.rglob("*.blob")
    blob.write_bytes(blob.read_bytes()[:-1])

    with pytest.raises(DamagedLogError, match="fails its checksum"):
        get(log, "file")


@pytest.mark.parametrize("create", [False, True])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("name,size\n" * 50), "not a SQLite database"),
        (lambda path: tamper(path, "CREATE TABLE people (name)"), "some other SQLite database"),
    ],
)
def test_someone_elses_file_is_refused_and_left_alone(tmp_path, make, message, create):
    path = tmp_path / "theirs"
    make(path)
    before = path.read_bytes()

    with pytest.raises(LogError, match=message):
        open_log(f"sqlite:///{path}", create=create)

    assert path.read_bytes() == before


def test_a_folder_is_not_a_log(tmp_path):
    with pytest.raises(LogError, match="is a folder"):
        open_log(f"sqlite:///{tmp_path}")


def test_a_newer_layout_is_refused(log, path):
    tamper(path, "PRAGMA user_version = 2")

    with pytest.raises(LogError, match="newer Clew"):
        open_log(log.url)


def test_a_new_writer_that_has_not_caught_up_is_refused(log):
    write(log, events(1, 3))

    with pytest.raises(LogError, match="Position 2 cannot follow position 3"):
        write(log, events(2, 6))

    assert read_all(log) == values(events(1, 3))


def test_a_process_that_keeps_the_lock_makes_the_log_unavailable(log, path, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.05)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")

        with pytest.raises(LogUnavailableError, match="locked"):
            log.fence()


def test_a_server_waits_for_another_that_is_creating_the_log(tmp_path, monkeypatch):
    path = tmp_path / "events.db"
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr(database, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: other.rollback()))

        assert read_all(open_log(f"sqlite:///{path}", create=True)) == []


def write_groups_of_ten(url):
    write(open_log(url), *(events(first, first + 9) for first in range(1, 200_000, 10)))


def test_a_writer_killed_in_another_process_leaves_whole_groups_and_all_that_was_seen(log):
    writer = SPAWN.Process(target=write_groups_of_ten, args=[log.url])
    writer.start()
    seen = []
    with closing(log.reader()) as reader:
        while len(seen) < 500 and writer.is_alive():
            seen += reader.read(wait=1)
        writer.kill()
        writer.join()
        seen += catch_up(reader)

    assert len(seen) >= 500
    assert len(seen) % 10 == 0
    assert seen == read_all(log) == values(events(1, len(seen)))


def fill(url, file_limit=None):
    """Write until the disk is full. Returns the last position that was acknowledged."""
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    log, position = open_log(url, create=True), 0
    with pytest.raises(ClewError, match=r"is full|has no space"):
        put(log, "file", bytes(2**22))
    with closing(log.fence()) as writer, pytest.raises(LogUnavailableError, match=r"is full.*Free some space"):
        while position < 1000:
            writer.append(events(position + 1, position + 10, bytes(5000)))
            position += 10
    return position


def assert_resumes(log, position):
    assert position > 0
    assert names(log) == set()
    write(log, events(position + 1, position + 10, bytes(5000)))
    assert read_all(log) == values(events(1, position + 10, bytes(5000)))


def test_a_limit_on_file_size_loses_nothing(log):
    with ProcessPoolExecutor(1, SPAWN) as child:
        position = child.submit(fill, log.url, 2**20).result()

    assert_resumes(log, position)


def test_a_full_disk_loses_nothing(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("This user may not mount a small disk; the test of a limit on file size stands in.")
    try:
        url, ballast = f"sqlite:///{tmp_path}/events.db", tmp_path / "ballast"
        ballast.write_bytes(bytes(2**20))

        position = fill(url)

        assert len(read_all(open_log(url))) == position
        ballast.unlink()
        assert_resumes(open_log(url), position)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def audit(url):
    import clew.adapters.log.sqlite.log  # noqa: F401 - the user that follows may be unable to read the source

    if os.getuid() == 0:
        os.setuid(65534)
    log = open_log(url)
    with pytest.raises(LogError, match="permissions"):
        log.fence()
    return read_all(log)


@pytest.mark.parametrize("serving", [False, True])
def test_someone_who_may_only_read_can_audit(serving):
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, SPAWN) as auditor:
        folder = Path(name)
        log = open_log(f"sqlite:///{folder}/events.db", create=True)
        with closing(log.fence()) as writer:
            writer.append(events(1, 3))
            if not serving:
                writer.close()
            for file in folder.iterdir():
                file.chmod(0o444)
            folder.chmod(0o555)

            assert auditor.submit(audit, log.url).result() == values(events(1, 3))
