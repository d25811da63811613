"""A new log is whole or absent, and never takes the place of one that has events."""

from contextlib import closing
from functools import partial

import pytest

from clew.adapters.export_import import new_log as new_log_module
from clew.adapters.export_import.new_log import new_log, require_finished
from clew.adapters.log.interface import Record
from clew.adapters.log.urls import open_log
from clew.core.errors import ConflictError, DamagedLogError, LogError
from tests.adapters.export_import.logs import busy_world, stored


@pytest.fixture(scope="module")
def values():
    return busy_world(2, steps=40).log


def write(url, values, **options):
    with new_log(url, **options) as writer:
        writer.append([Record("", value) for value in values])


def test_a_new_log_that_fails_leaves_no_log_and_one_that_ends_is_never_overwritten(log_url, values):
    with pytest.raises(ZeroDivisionError), new_log(log_url) as writer:
        writer.append([Record("", values[0])])
        raise ZeroDivisionError
    with pytest.raises(LogError, match="There is no log"):
        open_log(log_url)

    write(log_url, values)
    with pytest.raises(ConflictError, match="already holds events"):
        write(log_url, values)

    assert stored(log_url) == values


def test_a_log_that_exists_and_is_empty_is_filled(log_url, values):
    open_log(log_url, create=True).close()

    write(log_url, values)

    assert stored(log_url) == values


def test_other_files_are_left_alone(tmp_path, values):
    (tmp_path / "notes.txt").write_text("These are not a database, and they matter. " * 10)
    (tmp_path / "moved.db-wal").write_text("The newest events of a log that was moved.")

    with pytest.raises(LogError, match="is not a Clew log"):
        write(f"sqlite:///{tmp_path}/notes.txt", values)
    with pytest.raises(ConflictError, match="part of a log that was moved"):
        write(f"sqlite:///{tmp_path}/moved.db", values)

    assert (tmp_path / "notes.txt").read_text().startswith("These are")


@pytest.mark.kafka
def test_a_copy_into_kafka_that_is_cut_off_is_marked_and_can_be_finished(kafka_url, values, monkeypatch):
    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(new_log_module, "_next_group", partial(new_log_module._next_group, events=10))
    with pytest.raises(KeyboardInterrupt):
        write(kafka_url, values, progress=interrupt)
    with closing(open_log(kafka_url)) as log:
        assert 10 <= len(stored(kafka_url)) < len(values)
        with pytest.raises(DamagedLogError, match="was cut off"):
            require_finished(log)
        with pytest.raises(ConflictError, match="part of a different import"):
            write(kafka_url, values[:5])

        write(kafka_url, values)

        require_finished(log)
    assert stored(kafka_url) == values
