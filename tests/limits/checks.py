"""Assertions and sizes that the tests of limits share."""

import re
from contextlib import contextmanager

import pytest

from clew import InvalidRequestError, Resource

KIB, MIB, GIB = 2**10, 2**20, 2**30
TOO_LARGE = Resource(memory_mb=900 * 1024)
"""No node is this large, so a job of this size is accepted and never runs."""


@contextmanager
def refused(client, naming, error=InvalidRequestError):
    """Assert that the block is refused with a message that names the limit, and that only the refusal is logged."""
    position = client.get_cluster_metrics().position
    with pytest.raises(error, match=re.escape(naming)):
        yield
    if client.get_cluster_metrics().position > position:
        assert {event.type for event in client.events(position)} == {"CommandRefused"}


def output_of(client, submission):
    app = client.submit_application(submission)
    report = client.wait_for_application(app, timeout=1200)
    assert report.final_status == "SUCCEEDED", report.diagnostics
    return b"".join(client.read_output(client.get_containers(app)[0].container_id)).decode()


def text_of(size, character="漢"):
    """So many bytes of UTF-8, in wide characters where they fit."""
    whole, rest = divmod(size, len(character.encode()))
    return character * whole + "x" * rest
