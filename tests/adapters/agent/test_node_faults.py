"""Which failed starts a supervisor blames on its node, and what it does when its directory is removed."""

import shutil

import pytest

from tests.adapters.agent.harness import DAEMON, running, until
from tests.adapters.agent.test_accounts import as_root


@as_root
def test_a_missing_account_and_an_unreachable_work_directory_are_the_nodes_fault(node, tmp_path):
    tmp_path.chmod(0o700)

    statuses = [node.ended(node.launch("true", user=user)) for user in ("no-such-user", "nobody")]

    assert [(status.exit_status, status.node_fault) for status in statuses] == [(125, True)] * 2


@pytest.mark.parametrize("mistake", ["program", "chdir", "archive", "exit"])
def test_a_bad_submission_is_not_the_nodes_fault(node, mistake):
    launches = {
        "program": {"command": ("no-such-program",)},
        "chdir": {"command": "true", "chdir": "/no/such/directory"},
        "archive": {"command": "true", "files": (node.ship("code", b"not an archive", unpack=True),)},
        "exit": {"command": "exit 125"},
    }

    status = node.ended(node.launch(**launches[mistake]))

    assert status.exit_status in (125, 127)
    assert not status.node_fault


def test_a_container_is_killed_when_its_directory_is_removed_even_with_no_agent(node):
    job = node.launch(f"echo $PPID; echo $$; {DAEMON}; sleep 600")
    processes = node.processes(job, 3)
    node.stop()

    shutil.rmtree(node.directory(job))

    until(lambda: not any(map(running, processes)))
