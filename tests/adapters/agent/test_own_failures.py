"""What an agent does when it, or its server, is at fault."""

import os
import resource

import pytest

from clew.core.containers.exits import ExitStatus
from clew.core.errors import ClewError
from tests.adapters.agent.stage import until


def test_a_lack_of_file_descriptors_is_marked_as_the_nodes_fault_and_logged(node, caplog):
    node.ended(node.launch("true"))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        status = node.ended(job := node.launch("true"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    assert (status.exit_status, status.started, status.node_fault) == (ExitStatus.ABORTED, False, True)
    assert f"Could not start {job}. The node could not start the container: [Errno 24]" in caplog.text
    assert node.ended(node.launch("true")).exit_status == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root looks for a submitter's account.")
def test_a_missing_account_is_logged_and_a_bad_command_is_not(node, caplog):
    assert not node.ended(node.launch(("no-such-program",))).node_fault
    assert "Could not start" not in caplog.text

    assert node.ended(node.launch("true", user="no-such-user")).node_fault
    assert 'no account "no-such-user"' in caplog.text


def test_an_internal_error_of_the_server_does_not_end_the_agent(node, caplog):
    node.ended(node.launch("true"))

    node.link.set(refusal=ClewError("Internal server error."))
    until(lambda: "Internal server error. Trying again" in caplog.text)
    node.link.set(refusal=None)

    assert node.output(node.launch("echo alive")) == "alive\n"
