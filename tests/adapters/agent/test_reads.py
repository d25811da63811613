"""Reading a container's output, and the files that it leaves."""

import os

import pytest

from clew.adapters.agent import work_files
from clew.adapters.agent.work_files import WorkFiles
from clew.core.containers.file_listing import FileSelection, list_page
from clew.core.errors import InvalidRequestError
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


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give files to another account.")
def test_what_belongs_to_another_account_is_neither_read_nor_listed(tmp_path):
    for folder in ("mine", "theirs"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "file").write_text("x")
    (tmp_path / "hard-link").write_text("private")
    for mine in (".", "mine", "mine/file", "theirs/file"):
        os.chown(tmp_path / mine, 1234, 1234)
    files = WorkFiles(str(tmp_path))

    listed = list_page(files, FileSelection(recursive=True)).entries

    assert [(each.path, each.kind, each.size) for each in listed] == [
        ("hard-link", "OTHER", 0),
        ("mine", "FOLDER", 0),
        ("mine/file", "FILE", 1),
        ("theirs", "OTHER", 0),
    ]
    for path in ("hard-link", "theirs/file"):
        with pytest.raises(InvalidRequestError):
            files.open(path)


def test_a_huge_folder_is_not_listed_but_its_files_are_found_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(work_files, "MAX_FOLDER_ENTRIES", 2)
    for name in "abc":
        (tmp_path / name).mkdir()
    (tmp_path / "b/file").touch()
    files = WorkFiles(str(tmp_path))

    assert [each.path for each in list_page(files, FileSelection("b/*")).entries] == ["b/file"]
    with pytest.raises(InvalidRequestError, match="too many to list"):
        list_page(files, FileSelection())
