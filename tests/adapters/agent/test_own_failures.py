"""What an agent does when it, or its server, is at fault."""

import os
import resource
import signal
from contextlib import contextmanager

import pytest

from clew.core.containers.exits import ExitStatus
from clew.core.errors import ClewError
from tests.adapters.agent.harness import running, until, wait_for


@contextmanager
def no_file_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_lack_of_file_descriptors_is_marked_as_the_nodes_fault_and_logged(node, caplog):
    node.ended(node.launch("true"))

    with no_file_descriptors():
        status = node.ended(job := node.launch("true"))

    assert (status.exit_status, status.started, status.node_fault) == (ExitStatus.ABORTED, False, True)
    assert f"Could not start {job}. The node could not start the container: [Errno 24]" in caplog.text
    assert node.ended(node.launch("true")).exit_status == 0


def test_containers_that_end_during_a_lack_of_file_descriptors_are_reported_rightly_after_it(node, caplog):
    finishing, orphaned = node.launch(f"{wait_for()}; exit 7"), node.launch("echo $PPID; echo $$; exec sleep 600")
    supervisor, leftover = node.processes(orphaned, 2)
    node.status(finishing, lambda status: status.started)

    with no_file_descriptors():
        os.mkdir(node.directory(finishing) / "work" / "go")
        os.kill(supervisor.pid, signal.SIGKILL)
        until(lambda: all(f"remaining processes of {job}" in caplog.text for job in (finishing, orphaned)))

    assert [node.ended(job).exit_status for job in (finishing, orphaned)] == [7, ExitStatus.ABORTED]
    assert not running(leftover)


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
