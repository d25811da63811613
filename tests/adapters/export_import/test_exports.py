"""Exports hold what the log does, other tools can read them, and a damaged one is never taken for a whole one."""

import gzip
import json
import sqlite3
from contextlib import closing

import duckdb
import fastavro
import pytest

from clew import ClewError
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.export_import import avro_file
from clew.adapters.export_import.input_file import FileError
from clew.core.applications.commands import MoveApplication
from clew.core.errors import DamagedLogError
from tests.adapters.export_import.logs import busy_world, export, restore, save, stored
from tests.core.world import BOB, World

both_formats = pytest.mark.parametrize("name", ["backup.avro", "backup.jsonl"])


@pytest.fixture(scope="module")
def world():
    return busy_world(1)


@pytest.fixture
def url(world, tmp_path):
    return save(world, tmp_path / "old" / "events.db")


@both_formats
@pytest.mark.parametrize("seed", range(4))
def test_an_imported_export_has_the_bytes_that_were_stored(seed, name, tmp_path):
    world = busy_world(seed)
    exported = export(save(world, tmp_path / "old.db"), tmp_path / name)

    restored = restore(tmp_path / name, new := f"sqlite:///{tmp_path}/new.db")

    assert stored(new)[: len(world.log)] == world.log
    assert (exported.events, exported.head) == (restored.events, restored.head)
    assert (exported.events, exported.head) == (len(world.log), world.replay().chain.hex())


@both_formats
def test_an_export_may_be_gzipped_afterwards(name, url, world, tmp_path):
    export(url, tmp_path / name)
    (packed := tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))

    assert restore(packed, f"sqlite:///{tmp_path}/new.db").events == len(world.log)


def test_any_avro_library_reads_the_avro_export(url, world, tmp_path):
    export(url, tmp_path / "backup.avro")

    with (tmp_path / "backup.avro").open("rb") as file:
        read = list(fastavro.reader(file, return_record_name=True))

    assert [(name, fields["position"], fields["time"]) for name, fields in read] == [
        (f"clew.{entry.type}", entry.position, entry.time) for entry in world.events()
    ]


def test_json_lines_have_one_event_each_with_its_own_fields(tmp_path):
    world = World()
    job = world.run(name="né\u2028\n", caller=BOB)
    export(save(world, tmp_path / "old.db"), tmp_path / "log.jsonl")

    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_bytes().splitlines()]

    assert [line["position"] for line in lines] == list(range(1, len(world.log) + 1))
    (submitted,) = [line for line in lines if line["type"] == "ApplicationSubmitted"]
    assert (submitted["actor"], submitted["application_id"], submitted["spec"]["name"]) == ("bob", job.id, "né\u2028\n")
    assert restore(tmp_path / "log.jsonl", f"sqlite:///{tmp_path}/new.db").events == len(lines)


def test_parquet_tables_give_exact_usage_across_a_move_and_a_resize(tmp_path):
    world = World()
    world.configure({"a": {}, "b": {}})
    world.add_node()
    job, live = world.run("2G", 4, queue="a"), world.run("1G", 1, queue="a", caller=BOB)
    world.wait("10s")
    world.do(MoveApplication(job.id, "b"))
    world.wait("20s")
    world.resize(job.container, "2G", 1)
    world.wait("30s")
    job.finish()

    export(save(world, tmp_path / "old.db"), tables := tmp_path / "log.parquet")

    def rows(columns, table, rest=""):
        return duckdb.sql(f"SELECT {columns} FROM '{tables}/{table}.parquet' {rest}").fetchall()

    assert rows("queue, user, sum(vcore_seconds)", "usage", "GROUP BY ALL ORDER BY ALL") == [
        ("root.a", "alice", 40),
        ("root.a", "bob", 60),
        ("root.b", "alice", 110),
    ]
    assert rows("application_id, state, vcore_seconds, epoch(finish_time - start_time), command", "applications") == [
        (job.id, "FINISHED", 150, 60, ["work"]),
        (live.id, "RUNNING", 60, None, ["work"]),
    ]
    assert rows("exit_status, node", "containers") == [(0, "node1"), (None, "node1")]
    assert rows("state", "attempts") == [("FINISHED",), ("RUNNING",)]
    assert rows("name, vcores", "nodes") == [("node1", 8)]
    assert rows("count(*)", "events") == [(len(world.log),)]
    assert rows("fields->>'target'", "events", "WHERE type = 'ApplicationMoved'") == [("root.b",)]


def test_an_export_as_of_a_moment_ends_with_the_last_whole_decision(url, world, tmp_path):
    entries = world.events()
    inside = next(entry for entry in entries[50:] if not entry.ends_decision)
    whole = max(entry.position for entry in entries[: inside.position] if entry.ends_decision)
    middle = entries[len(entries) // 2].time

    assert export(url, tmp_path / "a.avro", until=AsOf(position=inside.position)).events == whole
    assert restore(tmp_path / "a.avro", f"sqlite:///{tmp_path}/new.db").events == whole
    assert export(url, tmp_path / "b.avro", until=AsOf(time=middle)).events == sum(e.time <= middle for e in entries)
    with pytest.raises(ClewError, match="The log ends at position"):
        export(url, tmp_path / "c.avro", until=AsOf(position=10**9))
    with pytest.raises(ClewError, match="holds no events up to 1970"):
        export(url, tmp_path / "c.avro", until=AsOf(time=5))


def test_a_damaged_log_gives_no_export_but_can_be_saved_up_to_the_damage(tmp_path):
    world = World()
    url, sound = save(world, tmp_path / "old.db"), len(world.log)
    with closing(sqlite3.connect(tmp_path / "old.db")) as db, db:
        db.execute("UPDATE head SET position = position + 5")

    with pytest.raises(DamagedLogError, match="are missing"):
        export(url, tmp_path / "backup.avro")

    assert [path.name for path in tmp_path.iterdir()] == ["old.db"]
    assert export(url, tmp_path / "backup.avro", until=AsOf(position=sound)).events == sound


def test_an_export_never_overwrites_and_is_private(url, tmp_path):
    export(url, path := tmp_path / "backup.avro")
    before = path.read_bytes()

    with pytest.raises(FileError, match="never overwrites"):
        export(url, path)
    with pytest.raises(FileError, match="cannot be written: No such file"):
        export(url, tmp_path / "missing" / "backup.avro")

    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (before, 0o600)


@pytest.fixture
def refusal(tmp_path):
    def refuse(name, data):
        (tmp_path / name).write_bytes(data)
        with pytest.raises(FileError) as caught:
            restore(tmp_path / name, f"sqlite:///{tmp_path}/new/events.db")
        assert {path.name for path in tmp_path.iterdir()} == {name, "old"}
        return str(caught.value)

    return refuse


def test_an_avro_export_that_is_cut_anywhere_is_refused_with_the_place(url, tmp_path, refusal, monkeypatch):
    monkeypatch.setattr(avro_file, "_BLOCK_BYTES", 8_000)
    export(url, tmp_path / "backup.avro")
    data = (tmp_path / "backup.avro").read_bytes()
    between_blocks = [end for end in range(len(data)) if data.endswith(data[-16:], 0, end)]

    assert "its header" in refusal("backup.avro", data[:1000])
    assert len(between_blocks) > 3
    for end in between_blocks:
        assert f"at byte {end:,}" in refusal("backup.avro", data[:end])
        assert f"at byte {end:,}" in refusal("backup.avro", data[: end + 40])


def test_an_avro_export_with_a_changed_byte_is_refused(url, tmp_path, refusal):
    export(url, tmp_path / "backup.avro")
    data = (tmp_path / "backup.avro").read_bytes()
    first = data.index(data[-16:]) + 16

    for at in range(first, len(data), (len(data) - first) // 12):
        assert "byte" in refusal("backup.avro", data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])


def test_json_lines_that_were_cut_thinned_or_edited_are_refused_with_the_place(url, tmp_path, refusal):
    export(url, tmp_path / "backup.jsonl")
    data = (tmp_path / "backup.jsonl").read_bytes()
    lines = data.splitlines(keepends=True)

    assert "after line 40: " in refusal("backup.jsonl", b"".join(lines[:40]))
    assert "line 41: it is not an event" in refusal("backup.jsonl", b"".join(lines[:40]) + lines[40][:30])
    assert "position 41 is event 42" in refusal("backup.jsonl", b"".join(lines[:40] + lines[41:]))
    assert "was changed" in refusal("backup.jsonl", data.replace(b'"actor":"alice"', b'"actor":"carol"', 1))
    assert "no event of type 'Later'" in refusal("backup.jsonl", data.replace(b"NodeRegistered", b"Later", 1))


def test_an_edited_line_is_refused_with_its_event_and_the_likely_cause(url, tmp_path, refusal):
    export(url, tmp_path / "backup.jsonl")
    data = (tmp_path / "backup.jsonl").read_bytes()

    message = refusal("backup.jsonl", data.replace(b'"key":"tasks"', b'"key":"TASKS"', 1))

    assert ": ContainerGranted at position" in message
    assert "cannot be edited, nor its keys sorted" in message


def test_someone_elses_avro_file_is_refused(url, tmp_path, refusal):
    with (tmp_path / "other.avro").open("wb") as file:
        fastavro.writer(file, "long", [1, 2])

    assert "not one that `clew export` wrote" in refusal("other.avro", (tmp_path / "other.avro").read_bytes())
