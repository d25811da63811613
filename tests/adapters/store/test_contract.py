"""What every kind of store guarantees."""

import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clew.adapters.store.interface import CHUNK_BYTES, NotInStoreError, StoreError
from clew.adapters.store.urls import open_store
from clew.core.errors import InvalidRequestError


@pytest.fixture
def store(store_url):
    return open_store(store_url)


def keys(store, folder):
    return sorted(each.key for each in store.list(folder))


def test_an_object_is_read_whole_or_in_ranges(store):
    store.put("a/b", [b"01234", b"", b"56789"])

    assert store.size("a/b") == 10
    assert store.read("a/b") == b"0123456789"
    ranges = [(3, 4), (8, 100), (7, None), (10, None), (99, 5), (3, 0)]
    assert [store.read("a/b", *each) for each in ranges] == [b"3456", b"89", b"789", b"", b"", b""]


def test_an_object_can_be_replaced_by_an_empty_one(store):
    store.put("a", [b"old"])
    store.put("a", [])

    assert (store.size("a"), store.read("a")) == (0, b"")


def test_a_missing_object_is_not_a_failure_of_the_store(store):
    store.put("a/b", [b"x"])

    assert store.size("a/c") is None
    assert keys(store, "b") == []
    with pytest.raises(NotInStoreError):
        store.read("a/c")


def test_a_large_object_goes_and_comes_in_chunks(store):
    chunk = random.Random(1).randbytes(2**20 + 1)
    store.put("large", (chunk for _ in range(20)))

    received = list(store.get("large"))

    assert b"".join(received) == chunk * 20
    assert max(map(len, received)) <= CHUNK_BYTES


@pytest.mark.parametrize("megabytes", [0, 17])
def test_a_put_whose_source_fails_changes_nothing(store, megabytes):
    def chunks():
        yield bytes(megabytes * 2**20)
        raise OSError("the source failed")

    store.put("a/b", [b"old"])

    with pytest.raises(OSError, match="the source failed"):
        store.put("a/b", chunks())

    assert store.read("a/b") == b"old"
    assert keys(store, "a") == ["a/b"]


def test_a_folder_is_listed_and_deleted_without_its_neighbours(store):
    for key in ("a/1", "a/b/2", "ab/3"):
        store.put(key, [b"xy"])
    assert keys(store, "a") == ["a/1", "a/b/2"]
    assert all(each.size == 2 and abs(each.modified / 1000 - time.time()) < 3600 for each in store.list("a"))

    store.delete([*keys(store, "a"), "a/never"])

    assert (keys(store, "a"), keys(store, "ab")) == ([], ["ab/3"])


def test_a_folder_is_cleared_without_its_neighbours(store):
    for key in ("a/1", "a/b/2", "ab/3"):
        store.put(key, [b"xy"])

    assert (store.clear("a"), store.clear("never")) == (4, 0)
    assert (keys(store, "a"), keys(store, "ab")) == ([], ["ab/3"])


def test_clearing_a_folder_deletes_what_a_killed_writer_left(folder_url):
    store, root = open_store(folder_url), Path(folder_url.removeprefix("file://"))
    writer = (
        "import os, sys; from clew.adapters.store.urls import open_store; "
        "open_store(sys.argv[1]).put('a/b/c', (b'x' if first else os._exit(9) for first in (True, False)))"
    )
    assert subprocess.run([sys.executable, "-c", writer, folder_url], check=False).returncode == 9
    assert any((root / "a/b").iterdir())

    store.clear("a")

    assert not any(root.iterdir())


def test_threads_can_put_and_delete_in_one_folder(store):
    def put_and_delete(number):
        store.put(f"a/b/{number}", [b"x"])
        if number != 39:
            store.delete([f"a/b/{number}"])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(put_and_delete, range(40)))

    assert keys(store, "a") == ["a/b/39"]


def test_only_plain_keys_are_taken(store):
    for key in ("", "/a", "a/", "a//b", "../a", "a/.b", "a b", "a\n", "é"):
        with pytest.raises(InvalidRequestError):
            store.put(key, [b"x"])


def test_every_call_fails_while_the_store_is_down_and_works_when_it_returns(breakable_store):
    store = open_store(breakable_store.url)
    store.put("a/b", [b"kept"])
    breakable_store.stop()

    calls = [
        lambda: store.put("a/c", [b"x"]),
        lambda: store.read("a/b"),
        lambda: store.size("a/b"),
        lambda: keys(store, "a"),
        lambda: store.delete(["a/b"]),
    ]
    with ThreadPoolExecutor(len(calls)) as threads:
        errors = [future.exception() for future in [threads.submit(call) for call in calls]]
    assert all(isinstance(error, StoreError) and breakable_store.url in str(error) for error in errors), errors

    breakable_store.start()
    assert store.read("a/b") == b"kept"
