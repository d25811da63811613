"""A server refuses a log that is shorter than, or other than, the one that its home has seen."""

import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from clew import ConflictError, LocalCluster, Submission
from clew.adapters.bootstrap.restore import restore_in_place
from clew.adapters.home import Home
from clew.adapters.log.interface import LogNotFoundError, Record
from clew.adapters.log.kafka.client_factory import KafkaClientFactory
from clew.adapters.log.urls import open_log, parse_kafka_url
from clew.core.errors import DamagedLogError
from tests.adapters.export_import.logs import export, restore
from tests.adapters.log.events import catch_up
from tests.processes import Processes, ServerProcess, eventually
from tests.released import released_clew


def run(home, log=None, jobs=1):
    """Serve for a while. Gives the ids of the applications that were submitted."""
    with LocalCluster(0, home=home, log=log) as cluster:
        return [cluster.client().submit_application(Submission(command=["true"])) for _ in range(jobs)]


def copy(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def files(home):
    """SQLite makes and removes its side files whenever a database is opened."""
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file() and "db-" not in path.name}


def is_refused(home, match):
    before = files(home)
    with pytest.raises(DamagedLogError, match=match):
        run(home)
    return files(home) == before


def restore_copy(home, url=None, **options):
    return restore_in_place(Home(home), url or Home(home).log_url, actor="operator", now=0, **options)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A home of each release, an older copy of each one's log, and another cluster's log."""
    folder = tmp_path_factory.mktemp("made")
    run(folder / "other")
    for _ in range(2):
        run(folder / "today" / "home")
        if not (folder / "today.db").exists():
            copy(folder / "today" / "home" / "events.db", folder / "today.db")
    old = ServerProcess(folder / "0.1.0", ["serve"], {}, released_clew()).start()
    copy(old.home / "events.db", folder / "0.1.0.db")
    old.stop()
    return folder


@pytest.fixture(params=["today", "0.1.0"])
def release(request):
    return request.param


@pytest.fixture
def home(made, release, tmp_path):
    """It stays at its path, which the caches of 0.1.0 depend on."""
    home = made / release / "home"
    shutil.copytree(home, tmp_path / "kept")
    yield home
    shutil.rmtree(home)
    shutil.copytree(tmp_path / "kept", home)


@pytest.mark.parametrize("caches", ["kept", "deleted"])
def test_a_log_that_is_empty_missing_or_another_clusters_stops_the_server(home, made, caches):
    if caches == "deleted":
        shutil.rmtree(home / "cache")

    (home / "events.db").write_bytes(b"")
    assert is_refused(home, "missing or empty")
    (home / "events.db").unlink()
    assert is_refused(home, "missing or empty")
    open_log(Home(home).log_url, create=True).close()
    assert is_refused(home, "missing or empty")
    copy(made / "other" / "events.db", home / "events.db")
    assert is_refused(home, "not the one that this home has served")


def test_an_older_copy_stops_the_server_until_it_is_restored(home, made, release):
    if release == "today":
        shutil.rmtree(home / "cache")
    copy(made / f"{release}.db", home / "events.db")

    assert is_refused(home, r"ends at position \d+, but this home has seen it reach \d+.* clew restore --log")
    restore_copy(home)
    assert run(home)


def test_an_older_copy_is_refused_under_another_path_too(home, made, release, tmp_path):
    copy(made / f"{release}.db", tmp_path / "copy.db")

    with pytest.raises(DamagedLogError, match="clew restore"):
        run(home, url := f"sqlite:///{tmp_path}/copy.db")
    restore_copy(home, url)
    assert run(home, url)


def test_the_same_log_is_served_even_after_a_change_of_log_or_a_move(home, tmp_path):
    assert run(home, f"sqlite:///{tmp_path}/another.db")
    assert run(home, Home(home).log_url)
    shutil.copytree(home, tmp_path / "moved")
    assert run(tmp_path / "moved")


def test_an_import_in_the_logs_place_is_served_and_the_log_from_before_it_is_not(home, made, release, tmp_path):
    export(f"sqlite:///{made / release}.db", tmp_path / "backup.avro")
    (home / "events.db").rename(tmp_path / "before.db")
    restore(tmp_path / "backup.avro", Home(home).log_url)

    assert run(home)
    copy(tmp_path / "before.db", home / "events.db")
    assert is_refused(home, "clew restore" if release == "today" else "Nothing was changed")


def test_a_copy_that_went_on_elsewhere_is_refused_though_it_is_longer(tmp_path):
    run(home := tmp_path / "home")
    shutil.copytree(home, elsewhere := tmp_path / "elsewhere")
    run(home), run(elsewhere, jobs=5)
    copy(elsewhere / "events.db", home / "events.db")

    assert is_refused(home, "holds another event at position")


def test_the_write_ahead_log_of_a_file_that_was_cut_to_nothing_is_kept(tmp_path):
    run(tmp_path)
    (tmp_path / "events.db").write_bytes(b"")
    (tmp_path / "events.db-wal").write_bytes(b"The newest events.")

    assert is_refused(tmp_path, "missing or empty")
    assert (tmp_path / "events.db-wal").read_bytes() == b"The newest events."


def test_a_damaged_record_is_reported(tmp_path):
    run(tmp_path)
    (tmp_path / "seen").write_text("{")

    assert is_refused(tmp_path, '"seen" in this server\'s home is damaged')


def test_a_log_that_needs_no_restore_keeps_its_live_work_unless_forced(tmp_path):
    (waiting,) = run(tmp_path)

    with pytest.raises(ConflictError, match="--force"):
        restore_copy(tmp_path)
    assert [each.application_id for each in restore_copy(tmp_path, force=True).ended] == [waiting]
    with pytest.raises(ConflictError, match="--force"):
        restore_copy(tmp_path)


def test_a_restore_asks_for_the_backup_if_the_log_is_empty(tmp_path):
    with pytest.raises(LogNotFoundError, match="Put the backup there first"):
        restore_copy(tmp_path)


def test_a_restore_is_refused_while_a_server_runs(tmp_path):
    with LocalCluster(0, home=tmp_path / "home") as cluster:
        with pytest.raises(ConflictError, match="Another server is using"):
            restore_copy(tmp_path / "home", force=True)
        with pytest.raises(ConflictError, match="leads this cluster"):
            restore_copy(tmp_path / "elsewhere", cluster.log_url)


def test_a_standby_does_not_take_over_a_log_that_was_cut_short_under_it(tmp_path):
    with Processes(tmp_path) as cluster:
        leader, standby = cluster.add_server(), cluster.add_server()
        copy(tmp_path / "events.db", tmp_path / "copy.db")
        client = cluster.client()
        client.create_token(user="alice")
        position = client.get_cluster_metrics().position
        eventually(lambda: f'"position":{position},' in (standby.home / "seen").read_text())
        standby.signal(signal.SIGSTOP)
        leader.kill()
        copy(tmp_path / "copy.db", tmp_path / "events.db")
        standby.signal(signal.SIGCONT)

        assert standby.process.wait(60) == 1
        assert "clew restore" in standby.output


@pytest.mark.kafka
def test_kafka_topics_that_were_deleted_are_not_made_again_and_shorter_ones_need_a_restore(kafka_url, tmp_path):
    run(tmp_path, kafka_url)
    with closing(open_log(kafka_url)) as log, closing(log.reader()) as reader:
        first_run = catch_up(reader)
    (lost,) = run(tmp_path, kafka_url)
    brokers, name = parse_kafka_url(kafka_url)
    with KafkaClientFactory(brokers).admin() as admin:
        admin.delete_topics([f"{name}.events"])
        eventually(lambda: f"{name}.events" not in admin.list_topics())

    with pytest.raises(DamagedLogError, match="missing or empty"):
        run(tmp_path, kafka_url)
    with pytest.raises(LogNotFoundError):
        open_log(kafka_url)

    with closing(open_log(kafka_url, create=True)) as log, closing(log.fence()) as writer:
        writer.append([Record("", value) for value in first_run])
    with pytest.raises(DamagedLogError, match="clew restore"):
        run(tmp_path, kafka_url)
    restore_copy(tmp_path, kafka_url)
    assert run(tmp_path, kafka_url)[0] > lost
