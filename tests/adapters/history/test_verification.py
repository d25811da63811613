import gzip
import random
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from clew.adapters.api_contract.history import GetLogSpan, VerifyLog
from clew.adapters.avro.event_codec import encode
from clew.adapters.history.caches import Caches
from clew.adapters.history.reader import InProcessReader
from clew.core.containers.events import ContainerLaunched
from clew.core.errors import AccessDeniedError, DamagedLogError, InvalidRequestError
from clew.core.state import accounting
from tests.adapters.history.logs import Asker, entries, mark
from tests.core.world import ADMIN, BOB

pytestmark = pytest.mark.usefixtures("miniature")


class Forgery:
    """A log that holds whatever bytes it is given, as one would whose own checksums a forger had mended."""

    def __init__(self, values, url="forged"):
        self.url, self._values = url, values

    def reader(self, after=0):
        batches = (self._values[start : start + 20] for start in range(after, len(self._values), 20))
        return SimpleNamespace(read=lambda: next(batches, []), close=lambda: None)


@pytest.fixture
def forged(tmp_path):
    def cluster(values, url="forged"):
        log = Forgery(values, url)
        reader = InProcessReader(log, Caches(tmp_path / "cache", log))
        return Asker(lambda request: reader.ask(request, ADMIN).value)

    return cluster


@pytest.fixture
def marks(world):
    """The positions of the three checksums in a busy log, which ends with the last."""
    world.add_node()
    found = []
    for _ in range(3):
        for _ in range(6):
            job = world.run(tasks=2)
            world.wait("1s")
            job.finish()
        mark(world)
        found.append(len(world.log))
    return found


def test_a_sound_log_gives_its_head_and_later_proves_it(world, marks, recording):
    first = recording.seen_by().verify()
    assert (first.ok, first.position, first.marked) == (True, marks[-1], marks[-1])
    assert first.head == world.journal.chain.hex()

    world.run()
    recording.ask(GetLogSpan())
    second = recording.seen_by().verify(first.head.upper())

    assert (second.ok, second.earlier_head_position) == (True, first.position)
    assert second.head != first.head and second.caches > 2
    assert recording.seen_by(position=first.position).verify().head == first.head


def test_any_changed_byte_is_caught_and_its_stretch_is_named(world, marks, forged):
    chance = random.Random(0)
    for index in chance.sample(range(marks[-1] - 1), 60):
        values = list(world.log)
        changed = bytearray(values[index])
        changed[chance.randrange(len(changed))] ^= 1 << chance.randrange(8)
        values[index] = bytes(changed)

        [problem] = forged(values).verify().problems

        assert problem.first <= index + 1 <= problem.last
        assert problem.first in (1, *marks) and problem.last - problem.first <= 2 * marks[0]


def test_a_removed_event_is_caught(world, marks, forged):
    gone = marks[0] + 10

    [problem] = forged(world.log[: gone - 1] + world.log[gone:]).verify().problems

    assert (problem.first, problem.last) == (marks[0], gone)
    assert f"position {gone} is event {gone + 1}" in problem.message


def test_a_removed_event_is_caught_though_the_rest_are_numbered_again(world, marks, forged):
    world.run()
    mark(world)
    kept = [entry for entry in entries(world) if entry.position != marks[1]]

    [problem] = forged([encode(replace(entry, position=at)) for at, entry in enumerate(kept, 1)]).verify().problems

    assert (problem.first, problem.last) == (marks[0], marks[2] - 1)


def test_a_cut_or_rewritten_end_is_caught_by_an_earlier_head_or_by_the_caches(world, marks, recording, forged):
    world.add_node()
    head = recording.seen_by().verify().head
    recording.ask(GetLogSpan())
    rewritten = [*world.log[:-1], encode(replace(entries(world)[-1], actor="mallory"))]

    for values in world.log[: marks[1]], rewritten:
        assert forged(values).verify().ok
        assert "never had the head hash" in forged(values).verify(head).problems[0].message
        assert "a cache" in forged(values, recording.url).verify().problems[0].message


def test_a_byte_changed_in_the_file_is_caught(marks, recording, tmp_path):
    recording.write()
    with closing(sqlite3.connect(tmp_path / "events.db")) as db, db:
        last, data = db.execute("SELECT last, events FROM groups WHERE last > 100").fetchone()
        db.execute("UPDATE groups SET events = ? WHERE last = ?", (data.replace(b"alice", b"alicf", 1), last))

    [problem] = recording.seen_by().verify().problems

    assert f"position {last} fails its checksum" in problem.message


def test_the_events_before_the_damage_can_still_be_listed(world, marks, forged):
    listed = []

    with pytest.raises(DamagedLogError):
        listed.extend(forged([*world.log[: marks[1]], b"junk"]).events())

    assert len(listed) == marks[1]


def test_an_illegal_transition_and_a_clock_that_goes_back_are_caught(world, forged):
    world.add_node()
    again = ContainerLaunched(world.run().container.container_id)
    following = replace(entries(world)[-1], position=len(world.log) + 1, event=again)

    for entry, cause in (following, "cannot launch"), (replace(following, time=0), "earlier than"):
        assert cause in forged([*world.log, encode(entry)]).verify().problems[0].message


def test_a_tally_that_goes_wrong_is_caught(marks, recording, monkeypatch):
    monkeypatch.setattr(accounting, "_add_queue_usage", lambda *change: None)

    [problem] = recording.seen_by().verify().problems

    assert "What root uses" in problem.message


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("history.db", "UPDATE applications SET record = replace(record, 'alice', 'mallory')"),
        ("history.db", "DELETE FROM containers WHERE position = (SELECT min(position) FROM containers)"),
        ("history.db", "UPDATE charges SET since = since - 1"),
        ("index.db", "DELETE FROM terms WHERE term = 'actor:alice'"),
        ("index.db", "UPDATE blocks SET events = x'00'"),
    ],
)
def test_a_changed_database_is_caught_and_the_log_is_cleared_of_blame(marks, recording, file, change):
    recording.ask(GetLogSpan())
    with closing(sqlite3.connect(recording.caches.folder / file)) as db, db:
        db.execute(change)

    [problem] = recording.seen_by().verify().problems

    assert problem.first is None and file in problem.message and "--rebuild" in problem.message


def test_a_changed_snapshot_is_caught(marks, recording):
    recording.ask(GetLogSpan())
    path = next(recording.caches.folder.glob("*.snapshot"))
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()).replace(b"node1.test", b"other.test")))

    assert f"{path} differs from the replay" in recording.seen_by().verify().problems[0].message


def test_who_may_verify_and_with_what(recording):
    with pytest.raises(AccessDeniedError):
        recording.ask(VerifyLog(), BOB)
    with pytest.raises(InvalidRequestError, match="64 hexadecimal"):
        recording.seen_by().verify("abc")
