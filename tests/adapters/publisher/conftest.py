from contextlib import closing

import pytest

from tests.adapters.history.logs import Recording
from tests.core.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def recording(world, tmp_path):
    with closing(Recording(world, tmp_path)) as recorded:
        yield recorded
