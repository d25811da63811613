"""A server gives up a snapshot that would hold its deciding thread."""

from itertools import count
from types import SimpleNamespace

import pytest

from clew.adapters.server.cache_writer import SNAPSHOT_TIMEOUT, CacheWriter


@pytest.mark.parametrize(("seconds_for_each_part", "taken"), [(0, True), (SNAPSHOT_TIMEOUT / 10, False)])
def test_only_a_quick_snapshot_is_taken_while_the_server_runs(world, recording, seconds_for_each_part, taken):
    world.add_node("64G", 64)
    world.run(tasks=50)
    replica, readings = recording.caches.open(), count()
    runtime = SimpleNamespace(elapsed=lambda: next(readings) * seconds_for_each_part)
    cache_writer = CacheWriter(recording.caches, replica, runtime, snapshot_every=10)
    replica.feed(world.log)

    write = cache_writer.prepare()

    assert (write is not None) == taken
    assert taken or next(readings) < 20, "it stops at once, and does not merely discard the result"
    assert cache_writer.prepare(final=True).snapshot
    recording.caches.close()
