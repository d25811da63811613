"""Whose account a container runs under."""

import os
import pwd
import tempfile
from pathlib import Path

import pytest

from clew.adapters.agent.agent import Agent
from clew.adapters.agent.settings import AgentSettings
from clew.core.errors import InvalidRequestError
from clew.core.nodes.protocol import Stream
from tests.adapters.agent.harness import ME, AgentHarness, MemoryLink, wait_for
from tests.adapters.agent.test_cache import CHANGES, DESCRIBE, ENV, run
from tests.adapters.agent.test_shipping import ARCHIVES, entry, tar

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can change account.")


@pytest.fixture
def reachable():
    """A node in a place that other accounts can pass through, which pytest's folders are not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o711)
        harness = AgentHarness(Path(folder, "agent"))
        yield harness
        harness.close()


@as_root
def test_a_container_runs_as_its_submitter_and_owns_its_files(reachable):
    node, nobody = reachable.start(), pwd.getpwnam("nobody")
    files = tuple(node.ship(kind, ARCHIVES[kind], unpack=True) for kind in ("zip", "tar xz"))
    command = 'id -u; id -G; echo $USER $HOME; rm -r zip && test -r "$CLEW_STATUS_FILE" && echo fine | tee /dev/stderr'

    job = node.launch(command, user="nobody", files=files)

    assert node.output(job).split() == [str(nobody.pw_uid), str(nobody.pw_gid), "nobody", nobody.pw_dir, "fine"]
    assert node.output(job, Stream.STDERR) == "fine\n"


@as_root
def test_a_container_can_touch_neither_a_neighbours_files_nor_its_own_record(reachable):
    node = reachable.start()
    neighbour = node.launch(f"echo private | tee notes; {wait_for()}", user="daemon")
    node.lines(neighbour, 1)
    theirs = node.directory(neighbour)

    job = node.launch(f"cat {theirs}/work/notes {theirs}/stdout; tee ../progress ../inbox", user="nobody")

    assert node.output(job, Stream.STDERR).count("Permission denied") == 4


@as_root
def test_run_as_stands_in_for_every_submitter(reachable):
    node = reachable.start(run_as="nobody")

    assert [node.output(node.launch("id -un", user=user)) for user in ("root", "no-such-user")] == ["nobody\n"] * 2


@as_root
def test_a_submitter_with_no_account_is_told_the_fix(node):
    status = node.ended(node.launch("true", user="no-such-user"))

    assert (status.started, status.exit_status) == (False, 125)
    assert 'no account "no-such-user"' in status.diagnostics
    assert "--run-as" in status.diagnostics


@as_root
def test_a_work_directory_that_the_submitter_cannot_reach_is_explained(node, tmp_path):
    tmp_path.chmod(0o700)

    assert "--work-dir" in node.ended(node.launch("true", user="nobody")).diagnostics


@pytest.mark.skipif(os.geteuid() == 0, reason="Root changes account.")
def test_an_ordinary_agent_runs_everything_as_itself(node):
    assert node.output(node.launch("id -un", user="someone-else")) == f"{ME}\n"
    with pytest.raises(InvalidRequestError, match="Only root"):
        Agent(AgentSettings(work_dir=node.work_dir / "other", run_as="root"), MemoryLink())


@as_root
def test_another_account_gets_copies_even_of_read_only_and_unreadable_files(reachable):
    node = reachable.start()
    env = (node.ship("env", ENV, unpack=True),)
    locked = (node.ship("env", tar(entry("locked", b"x", mode=0)), unpack=True),)
    expected = run(node, DESCRIBE, env, user="nobody")

    for kind, change in CHANGES.items():
        run(node, change, env, user="nobody")
        assert run(node, DESCRIBE, env, user="nobody") == expected, kind
    assert {path.owner() for path in node.work_dir.glob("cache/*/spare-*/tree/lib/*")} == {"nobody"}
    assert run(node, "stat -c %a env/locked", locked, user="nobody") == "0\n"
