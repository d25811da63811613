import pytest

from tests.core.checks import check_replays
from tests.core.world import World


@pytest.fixture
def world():
    """At the end of its story, the log must give the same cluster again."""
    made = World()
    yield made
    check_replays(made)
