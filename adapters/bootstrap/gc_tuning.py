"""Tunes Python's garbage collector for long-running servers and agents.

A collection pauses every thread while it scans a generation. The state is many small, long-lived objects, and reference
counting frees nearly all of them. So the young generations are kept small. The old one takes a second to scan in a
large cluster, and is collected only after memory use has grown.
"""

import gc
import sys
import threading
import time
from collections.abc import Iterable, Iterator

THRESHOLDS = 10_000, 1, 2**31 - 1
_CHECK_EVERY = 3_600
"""Seconds."""
_GROWTH = 1.5


def take_over_collection() -> None:
    gc.set_threshold(*THRESHOLDS)
    threading.Thread(target=collect_after_growth, args=(_hours(),), name="clew-garbage", daemon=True).start()


def collect_after_growth(ticks: Iterable[None]) -> None:
    """At each tick, run a full collection if memory use is well above the most that is known to be needed."""
    needed = 0
    for _ in ticks:
        if not needed:
            needed = sys.getallocatedblocks()
        elif sys.getallocatedblocks() > _GROWTH * needed:
            gc.collect()
            needed = max(needed, sys.getallocatedblocks())


def _hours() -> Iterator[None]:
    while True:
        time.sleep(_CHECK_EVERY)
        yield
