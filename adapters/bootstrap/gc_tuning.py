"""When a process that runs until stopped collects its garbage.

A collection stops every thread while it visits a generation. The state is many small objects that live long, and
reference counts free nearly all of them. So the young generations are kept small, and the old one, which takes a second
to visit in a large cluster, is collected only after memory has grown.
"""

import gc
import sys
import threading
import time
from collections.abc import Iterable, Iterator

THRESHOLDS = 10_000, 1, 2**31 - 1
_LOOK_EVERY = 3_600
"""Seconds."""
_GROWTH = 1.5


def take_over_collection() -> None:
    gc.set_threshold(*THRESHOLDS)
    threading.Thread(target=collect_after_growth, args=(_hours(),), name="clew-garbage", daemon=True).start()


def collect_after_growth(moments: Iterable[None]) -> None:
    """At each moment, compare the memory in use with the most that is known to have been needed."""
    needed = 0
    for _ in moments:
        if not needed:
            needed = sys.getallocatedblocks()
        elif sys.getallocatedblocks() > _GROWTH * needed:
            gc.collect()
            needed = max(needed, sys.getallocatedblocks())


def _hours() -> Iterator[None]:
    while True:
        time.sleep(_LOOK_EVERY)
        yield
