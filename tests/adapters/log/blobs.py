"""Whole blobs in and out of a log, which itself deals only in pieces."""

import tempfile
from contextlib import closing
from pathlib import Path


def put(log, name, data):
    log.blobs.put(name, (data[start : start + 100_000] for start in range(0, len(data), 100_000)), len(data))


def get(log, name):
    if (blob := log.blobs.open(name, Path(tempfile.gettempdir()))) is None:
        return None
    with closing(blob):
        return b"".join(blob.pieces())


def names(log):
    return set(log.blobs.sizes())
