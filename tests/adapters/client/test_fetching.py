"""Whatever a node or a store lists and sends, a fetch writes only whole files, and only beneath its folder."""

import errno
import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clew import ConflictError, FileEntry, FileKind, FileListing, InvalidRequestError, UnavailableError
from clew.adapters.client.fetching import Fetch
from clew.adapters.client.target_folder import TargetFolder
from clew.adapters.file_names import from_text, to_text


class Source:
    """Lists whatever it is given, as a faulty node could."""

    def __init__(self, *entries, read=lambda path: iter([b"new"])):
        self.entries, self.read = [FileEntry(each) if isinstance(each, str) else each for each in entries], read

    def list_files(self, container_id, path="", *, recursive=False):
        return FileListing(self.entries, exists=True, note="")

    def read_file(self, container_id, path):
        return self.read(path)


def fetch(source, folder, path=".", **options):
    job = Fetch(source, **options)
    job.save(job.select({"c": ()}, path), folder)
    return job


def contents(folder):
    return {str(each.relative_to(folder)): each.read_bytes() for each in folder.rglob("*") if each.is_file()}


@pytest.mark.parametrize("kind", [FileKind.FILE, FileKind.FOLDER])
@pytest.mark.parametrize("name", ["../x", "a/../../x", "{outside}/x", "..", ".", "", "a//b", "a\0b"])
def test_a_listed_name_cannot_leave_the_folder(tmp_path, name, kind):
    job = fetch(Source(FileEntry(name.format(outside=tmp_path), kind), "good"), tmp_path / "target")

    assert sorted(tmp_path.rglob("*")) == [tmp_path / "target", tmp_path / "target/good"]
    assert ["not a valid name" in str(each) for each in job.failures] == [True]


@pytest.mark.parametrize("path", ["out", "o*/?"])
def test_a_file_that_was_not_asked_for_is_refused(tmp_path, path):
    job = fetch(Source("out/a", ".bashrc"), tmp_path, path)

    assert contents(tmp_path) == {} and "was not asked for" in str(job.failures[0])


@pytest.mark.parametrize(
    "name", ["..\\x", "a\\b", "C:", "C:x", "a:stream", "nul", "COM1.txt", "con .x", ".. ", "a.", "a\x1bb", "a?"]
)
def test_a_name_that_means_something_else_on_windows_is_refused_only_there(tmp_path, name):
    with pytest.raises(InvalidRequestError, match="not a valid name"):
        TargetFolder(tmp_path, windows=True).write(["folder", name], [b"x"], False)
    TargetFolder(tmp_path, windows=False).write([name], [b"x"], False)

    assert contents(tmp_path) == {name: b"x"}


def test_links_in_the_folder_are_not_followed(tmp_path):
    target, outside = tmp_path / "target", tmp_path / "outside"
    target.mkdir(), outside.mkdir()
    (outside / "file").write_text("old")
    (target / "folder").symlink_to(outside)
    (target / "soft").symlink_to(outside / "file")
    (target / "hard").hardlink_to(outside / "file")

    job = fetch(Source("folder/file", "soft", "hard"), target)

    assert contents(outside) == {"file": b"old"}
    assert (target / "soft").read_text() == (target / "hard").read_text() == "new"
    assert [type(each) for each in job.failures] == [ConflictError]


def test_a_full_disk_stops_the_fetch_and_leaves_the_old_file(tmp_path):
    def fill_the_disk(path):
        yield b"half"
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "a").write_text("old")

    with pytest.raises(OSError, match="No space left") as raised:
        fetch(Source("a", read=fill_the_disk), tmp_path)

    assert contents(tmp_path) == {"a": b"old"} and raised.value.filename == str(tmp_path / "a")


def test_losing_the_server_stops_the_other_downloads_and_leaves_no_part_of_them(tmp_path):
    under_way = threading.Event()

    def read(path):
        if path == "lost":
            under_way.wait(60)
            raise UnavailableError("Cannot reach it.")
        for number in range(10**8):
            yield b"x"
            if number:
                under_way.set()

    with pytest.raises(UnavailableError):
        fetch(Source("long", "lost", read=read), tmp_path)

    assert contents(tmp_path) == {}


def test_existing_files_are_replaced_unless_they_are_to_be_skipped(tmp_path):
    (tmp_path / "a").write_text("old")

    fetch(Source("a", "b"), tmp_path, skip_existing=True)
    assert contents(tmp_path) == {"a": b"old", "b": b"new"}
    fetch(Source("a"), tmp_path)
    assert contents(tmp_path) == {"a": b"new", "b": b"new"}


@given(st.lists(st.binary(max_size=3) | st.sampled_from(["é", "\uef80", "\uefc3\uefa9"]).map(str.encode)).map(b"".join))
def test_any_name_survives_its_conversion_to_valid_text(name):
    sent = to_text(name.decode(errors="surrogateescape")).encode()

    assert from_text(sent.decode()).encode(errors="surrogateescape") == name
