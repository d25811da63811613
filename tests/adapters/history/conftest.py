from contextlib import ExitStack, closing

import pytest

from clew.adapters.history import index, reader, replay_cursor, snapshots
from clew.adapters.log.sqlite import log
from tests.adapters.history.logs import Recording
from tests.core.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def record(tmp_path):
    with ExitStack() as stack:
        yield lambda world, url=None: stack.enter_context(closing(Recording(world, tmp_path, url)))


@pytest.fixture
def recording(world, record):
    return record(world)


@pytest.fixture
def miniature(monkeypatch):
    """A thousand events then pass through as many batches, blocks and snapshots as a million would."""
    monkeypatch.setattr(log, "ROW_BYTES", 2_000)
    monkeypatch.setattr(replay_cursor, "STRIDE", 30)
    monkeypatch.setattr(replay_cursor, "SNAPSHOT_EVERY", 150)
    monkeypatch.setattr(reader, "STRIDE", 30)
    monkeypatch.setattr(reader, "_INDEXED_FOR_A_PAGE", 120)
    monkeypatch.setattr(index, "BLOCK_EVENTS", 17)
    monkeypatch.setattr(snapshots, "MIN_SPACING", 100)
