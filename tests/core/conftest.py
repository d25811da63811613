import pytest

pytest.register_assert_rewrite("tests.core.audit", "tests.core.world")

from tests.core.audit import check_replays  # noqa: E402
from tests.core.world import World  # noqa: E402


@pytest.fixture
def world():
    """At the end of its story, the log must give the same cluster again."""
    made = World()
    yield made
    check_replays(made)
