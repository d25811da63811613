from contextlib import closing

import pytest

from clew.adapters.log.urls import open_log


@pytest.fixture
def log(log_url):
    with closing(open_log(log_url, create=True)) as log:
        yield log
