"""What every log promises."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from clew.adapters.log.interface import MAX_RECORD_BYTES, Record
from clew.adapters.log.urls import open_log
from clew.core.errors import FencedError, LogError, LogUnavailableError
from tests.adapters.log.blobs import get, names, put
from tests.adapters.log.events import catch_up, event, events, read_all, values, write


def test_a_missing_log_is_reported_and_not_made(log_url):
    for _ in range(2):
        with pytest.raises(LogError, match="There is no log at"):
            open_log(log_url)


def test_servers_that_start_together_make_one_empty_log(log_url):
    with ThreadPoolExecutor(4) as pool:
        logs = list(pool.map(lambda _: open_log(log_url, create=True), range(4)))

    assert [(log.url, read_all(log)) for log in logs] == [(log_url, [])] * 4


def test_events_come_back_in_order_after_reopening(log):
    write(log, events(1, 1), [], events(2, 40))
    write(log, events(41, 45))

    with closing(open_log(log.url)) as reopened:
        assert read_all(reopened) == values(events(1, 45))


def test_an_append_is_readable_as_soon_as_it_returns(log):
    with closing(log.fence()) as writer, closing(log.reader()) as reader:
        for position in range(1, 40):
            writer.append([event(position)])

            assert catch_up(reader) == [event(position).value]


def test_reading_starts_after_any_position(log):
    write(log, events(1, 1200), *([event(n)] for n in range(1201, 1251)), events(1251, 4000))

    for after in (0, 1, 700, 1199, 1200, 1225, 1250, 3100, 3999, 4000):
        assert read_all(log, after) == values(events(after + 1, 4000))


def test_a_reader_past_the_end_waits_for_its_position(log):
    write(log, events(1, 900))

    with closing(log.reader(after=1000)) as reader:
        assert reader.read() == []
        write(log, events(901, 1002))
        assert catch_up(reader) == values(events(1001, 1002))


def test_one_event_is_found_by_its_position(log):
    write(log, events(1, 3))

    assert [log.event_at(position) for position in (1, 3, 4, 900)] == [event(1).value, event(3).value, None, None]


def test_a_waiting_reader_wakes_for_a_new_event(log):
    with closing(log.reader()) as reader, ThreadPoolExecutor(1) as pool:
        assert reader.read(wait=0.05) == []
        waiting = pool.submit(reader.read, wait=100)

        write(log, events(1, 1))

        assert waiting.result(timeout=50) == values(events(1, 1))


def test_a_reader_that_has_caught_up_has_seen_only_whole_groups(log):
    group, total = 40, 1200
    groups = [events(first, first + group - 1, bytes(8000)) for first in range(1, total, group)]
    seen = []
    with closing(log.reader()) as reader, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write, log, *groups)
        while not writing.done():
            seen += reader.read(wait=0.01) + catch_up(reader)
            assert len(seen) % group == 0
        writing.result()
        seen += catch_up(reader)

    assert seen == values(events(1, total, bytes(8000)))


def test_a_fenced_writer_writes_nothing_more(log):
    with closing(log.fence()) as old, closing(open_log(log.url)) as other:
        old.append(events(1, 2))
        with closing(other.fence()) as new:
            for _ in range(2):
                with pytest.raises(FencedError, match="newer server"):
                    old.append(events(3, 2000, b"stale"))
            new.append(events(3, 4))

    assert read_all(log) == values(events(1, 4))


def test_a_takeover_under_load_sees_all_that_the_old_writer_ever_commits(log):
    acknowledged = []
    busy = threading.Event()

    def lead():
        # A broker answers a commit that collides with the fence itself with an unknown error.
        with closing(log.fence()) as old, pytest.raises((FencedError, LogUnavailableError)):
            for first in range(1, 1_000_000, 5):
                old.append(events(first, first + 4))
                acknowledged.append(first + 4)
                busy.set()
                time.sleep(0.001)  # SQLite's lock is not fair: leave the newcomer a gap.

    with ThreadPoolExecutor(1) as pool:
        leading = pool.submit(lead)
        assert busy.wait(60)
        with closing(log.fence()) as new:
            caught_up = read_all(log)
            leading.result()
            new.append([event(len(caught_up) + 1, b"new")])

    assert len(caught_up) >= acknowledged[-1]
    assert read_all(log) == [*caught_up, event(len(caught_up) + 1, b"new").value]


def test_a_large_group_comes_back_in_bounded_batches(log):
    largest = Record("big", event(20_001).value.ljust(MAX_RECORD_BYTES, b"x"))
    group = [*events(1, 20_000, bytes(400)), largest]
    write(log, group)

    with closing(log.reader()) as reader:
        batches = list(iter(reader.read, []))

    assert [value for batch in batches for value in batch] == values(group)
    assert max(sum(map(len, batch)) for batch in batches) < 3 * 2**20


def test_a_group_with_an_oversized_event_is_refused_whole_and_spends_its_writer(log):
    with closing(log.fence()) as writer:
        with pytest.raises(LogError, match="at most 900,000"):
            writer.append([event(1), event(2, bytes(MAX_RECORD_BYTES))])
        with pytest.raises(LogError):
            writer.append([event(1)])

    assert read_all(log) == []


@pytest.mark.parametrize(
    ("group", "message"),
    [
        (events(5, 6), "Position 5 cannot follow position 3"),
        ([event(4), event(4), event(6)], "Position 4 cannot follow position 4"),
        ([event(4), Record("key", b"hello")], "not an event"),
    ],
)
def test_a_group_that_would_damage_the_log_is_refused_whole(log, group, message):
    with pytest.raises(LogError, match=message):
        write(log, events(1, 3), group)

    assert read_all(log) == values(events(1, 3))


@pytest.mark.parametrize("size", [0, 5, 2 * MAX_RECORD_BYTES, 9_000_001])
def test_a_blob_is_readable_elsewhere_at_once(log, size):
    data = os.urandom(size)
    with closing(open_log(log.url)) as other:
        assert get(other, "file") is None

        put(log, "file", data)

        assert get(other, "file") == data
        assert other.blobs.sizes() == {"file": size}


def test_blobs_are_replaced_and_deleted_by_name(log):
    wanted = {"a", "..", "../b/ü %2F.blob"}
    for name in wanted:
        put(log, name, name.encode())
    put(log, "a", b"newer")
    assert get(log, "a") == b"newer"

    with closing(open_log(log.url)) as other:
        other.blobs.delete("a")
        other.blobs.delete("never there")

    assert get(log, "a") is None
    assert {name: get(log, name) for name in names(log)} == {name: name.encode() for name in wanted - {"a"}}


def test_racing_uploads_of_one_name_leave_one_of_them_whole(log):
    versions = [bytes([n]) * 2_000_000 for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda data: put(log, "file", data), versions))

    assert get(log, "file") in versions
    log.blobs.delete("file")
    assert names(log) == set()
