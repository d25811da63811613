import pytest

from tests.core.checks import check_replays
from tests.core.world import World


@pytest.fixture
def world():
    """A new `World`. After the test, replaying its log must give the same state."""
    made = World()
    yield made
    check_replays(made)
