import gc
import sys
import weakref

import pytest

from clew.adapters.bootstrap.gc_tuning import collect_after_growth


class Cycle:
    def __init__(self, blocks):
        self.itself, self.load = self, [object() for _ in range(blocks)]


@pytest.fixture
def no_automatic_collection():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_old_garbage_is_collected_only_once_memory_has_grown_by_half(no_automatic_collection):
    def moments():
        blocks = sys.getallocatedblocks()
        yield
        small = weakref.ref(Cycle(blocks // 4))
        yield
        assert small()
        large = weakref.ref(Cycle(blocks // 2))
        yield
        assert not small() and not large()

    collect_after_growth(moments())
