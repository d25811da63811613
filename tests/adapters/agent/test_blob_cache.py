"""Downloads into the node's cache."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from clew.adapters.agent.blob_cache import BlobCache
from clew.core.errors import UnavailableError
from tests.adapters.agent.harness import until


def test_a_download_ends_when_no_container_needs_it(tmp_path):
    def download(digest):
        yield b"first"
        blobs.unpin([digest])
        yield b"second"
        pytest.fail("The download went on.")

    blobs = BlobCache(tmp_path, download)
    blobs.pin(["a"])

    with pytest.raises(UnavailableError):
        blobs.fetch("a")
    assert not any(tmp_path.iterdir())


def test_a_small_file_does_not_wait_for_the_store(tmp_path):
    large, waiting, store_is_back = [f"{number:044}-{2**30}" for number in range(8)], [], threading.Event()

    def download(digest):
        if digest in large:
            waiting.append(digest)
            store_is_back.wait()
        yield b"content"

    blobs = BlobCache(tmp_path, download)
    blobs.pin([*large, "small"])
    with ThreadPoolExecutor(len(large) + 1) as pool:
        try:
            pool.map(blobs.fetch, large)
            until(lambda: len(waiting) == len(large))
            pool.submit(blobs.fetch, "small").result(timeout=60)
        finally:
            store_is_back.set()

    assert blobs.path("small").read_bytes() == b"content"
