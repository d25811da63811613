"""Reading a container's output, and the files that it leaves."""

import pytest

from clew.core.nodes.protocol import Chunk, Stream
from tests.adapters.agent.harness import LONG, until, wait_for


def test_output_is_followed_as_it_comes_and_to_its_end(node):
    job = node.launch(f"echo one; {wait_for('a')}; echo two; {wait_for('b')}")
    assert node.read(job, wait_ms=LONG).chunk == Chunk(b"one\n", size=4)

    followers = [node.ask(job, offset=4, wait_ms=LONG) for _ in range(2)]
    last = node.ask(job, offset=8, wait_ms=LONG)
    assert node.read(job, offset=4).chunk == Chunk(size=4)

    node.signal(job, "a")
    assert [node.answer(read).chunk for read in followers] == [Chunk(b"two\n", size=8)] * 2
    node.signal(job, "b")
    assert node.answer(last).chunk == Chunk(at_end=True, size=8)


def test_bytes_come_back_unchanged_and_in_pieces(node):
    job = node.launch(r"printf '\377\000\r\n\376'")
    node.ended(job)

    assert node.read(job, limit=3).chunk == Chunk(b"\xff\0\r", size=5)
    assert node.read(job, offset=3, limit=3).chunk == Chunk(b"\n\xfe", at_end=True, size=5)
    assert node.read(job, offset=99).chunk == Chunk(at_end=True, size=5)


def test_output_past_the_cap_is_cut_and_marked_and_the_job_goes_on(unstarted):
    node = unstarted.start(max_output_bytes=1000)

    job = node.launch("yes | head -c 3000000 && echo finished >&2")

    assert node.output(job) == "y\n" * 500 + "\n[clew: output cut at 1,000 bytes, the agent's --max-output]\n"
    assert node.output(job, Stream.STDERR) == "finished\n"


def test_a_file_that_the_job_left_can_be_fetched(node):
    job = node.launch("mkdir out; echo 42 > out/answer")
    node.ended(job)

    assert node.read(job, Stream.FILE, path="./out/answer").chunk == Chunk(b"42\n", at_end=True, size=3)
    assert 'no file "out/question"' in node.read(job, Stream.FILE, path="out/question").error


def test_only_regular_files_inside_the_directory_can_be_fetched(node, tmp_path):
    (tmp_path / "outside").write_text("private")
    job = node.launch(f"ln -s {tmp_path}/outside link; ln -s {tmp_path} door; mkfifo pipe; mkdir folder")
    node.ended(job)

    for path in ("../launch.json", f"{tmp_path}/outside", "link", "door/outside", "pipe", "folder", "", "nul\0"):
        assert "not a regular file" in node.read(job, Stream.FILE, path=path).error


@pytest.mark.parametrize("bad", [{"offset": -1}, {"limit": 0}, {"offset": 2**70}])
def test_a_bad_read_gets_an_error_and_harms_nothing(node, bad):
    job = node.launch("echo fine")
    node.ended(job)

    assert node.read(job, **bad).error
    assert node.output(job) == "fine\n"


def test_old_directories_and_blobs_go_unless_the_leader_still_names_them(unstarted):
    node = unstarted.start(keep_output_ms=0)
    files = (node.ship("data", b"1"),)
    old = node.launch("mkdir -p locked/in; chmod 0 locked", files=files)
    unacknowledged, live = node.launch("echo kept"), node.launch(wait_for())
    node.ended(old), node.ended(unacknowledged), node.status(live)

    node.link.withdraw(old)

    until(lambda: not node.directory(old).exists() and not any((node.work_dir / "blobs").iterdir()))
    assert "--keep-output" in node.read(old).error
    assert node.output(unacknowledged) == "kept\n"
    assert node.directory(live).exists()
