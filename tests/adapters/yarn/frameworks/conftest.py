import pytest

from tests.adapters.yarn.frameworks.estate import Estate
from tests.loopback import only_loopback


@pytest.fixture
def estate(tmp_path):
    """It has no server or node yet. A master of MapReduce listens on every address, so it has a network of its own."""
    with Estate(tmp_path) as estate, only_loopback():
        yield estate
