"""`--output`"""

import os
import pwd

from clew.core.nodes.protocol import Stream
from tests.adapters.agent.harness import LONG, python
from tests.adapters.agent.test_accounts import as_root, reachable  # noqa: F401


def test_both_streams_are_appended_to_the_file_and_are_still_captured(node, tmp_path):
    path = tmp_path / "new" / "job.log"

    for word in ("one", "two"):
        container = node.launch(f"echo {word}; echo {word}! > /dev/stderr", chdir=str(tmp_path), output="new/job.log")
        assert (node.output(container), node.output(container, Stream.STDERR)) == (f"{word}\n", f"{word}!\n")

    assert sorted(path.read_text().split()) == ["one", "one!", "two", "two!"]


def test_the_file_has_what_a_job_prints_as_it_is_stopped_and_is_not_cut(unstarted, tmp_path):
    node, path = unstarted.start(max_output_bytes=100), tmp_path / "job.log"
    script = "trap 'seq 1000; exit 3' TERM; echo ready; while :; do sleep 0.02; done 2> /dev/null"
    container = node.launch(script, output=str(path))
    node.lines(container, 1)

    node.link.amend(container, stop_grace_ms=LONG)

    assert node.ended(container).exit_status == 3
    assert path.read_text().split() == ["ready", *map(str, range(1, 1001))]


def test_the_command_has_no_child_that_it_did_not_start(node):
    source = "import os\ntry: os.wait()\nexcept ChildProcessError: print('none')"

    assert node.output(node.launch(python(source), output="job.log")) == "none\n"


def test_a_path_that_cannot_be_written_fails_the_job_and_not_the_node(node, tmp_path):
    os.mkfifo(tmp_path / "pipe")

    for path in (tmp_path, tmp_path / "pipe", tmp_path / "pipe" / "job.log"):
        status = node.ended(node.launch("true", output=str(path)))
        assert (status.exit_status, status.node_fault) == (125, False)
        assert "Give --output a path" in status.diagnostics


@as_root
def test_the_file_is_written_as_the_jobs_user(reachable):  # noqa: F811
    node, open_folder = reachable.start(), reachable.work_dir.parent
    (open_folder / "roots").write_text("untouched")

    allowed = node.launch("echo hello", user="nobody", output="job.log")
    refused = node.launch("echo hello", user="nobody", output=str(open_folder / "roots"))

    assert node.output(allowed) == "hello\n"
    assert (node.directory(allowed) / "work" / "job.log").stat().st_uid == pwd.getpwnam("nobody").pw_uid
    assert "Permission denied" in node.ended(refused).diagnostics
    assert (open_folder / "roots").read_text() == "untouched"
