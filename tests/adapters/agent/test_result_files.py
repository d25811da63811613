"""Which of a container's files are saved, and that they are read back as they were."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from clew.adapters.agent import result_files, work_files
from clew.adapters.agent.supervision.messages import ContainerPaths
from clew.adapters.file_names import from_text
from clew.adapters.store.interface import StoreError
from clew.adapters.store.saved_results import read_file, read_manifest
from clew.adapters.store.urls import open_store

MIB = 2**20


class Container:
    def __init__(self, root, store):
        self.root, self.work, self.store = root, root / "work", store
        self.work.mkdir(parents=True)

    def write(self, files):
        for name, content in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_bytes(content)

    def save(self, *keep, limit=None):
        paths = ContainerPaths(str(self.root))
        chosen = result_files.select(paths, keep)
        chosen = chosen.within(limit, limit) if limit else chosen
        archive = result_files.ResultArchive(paths, chosen)
        if chosen.max_bytes:
            self.store.put("results.tar", archive.chunks())
        self.results = archive.results("results.tar")
        assert self.results.size_bytes <= chosen.max_bytes <= (limit or chosen.max_bytes)
        read_manifest.cache_clear()
        self.manifest = read_manifest(self.store, self.results)
        return {from_text(path): self.read(file) for path, file in self.manifest.files.items()}

    def read(self, file, *part):
        return b"".join(read_file(self.store, self.results, file, *part))


@pytest.fixture
def container(tmp_path, folder_url):
    return Container(tmp_path / "container", open_store(folder_url))


def test_the_output_the_log_folder_and_what_the_patterns_name_are_saved(container):
    wanted = {"logs/gc/1.log": b"gc", "model.pt": b"weights", "out/a/b": b"", "runs/1/loss.csv": b"0.1"}
    container.write(wanted | {"scratch": b"x", "runs/1/big.bin": b"x"})
    (container.root / "stdout").write_bytes(b"0123456789")
    (container.work / "model.pt").chmod(0o700)

    assert container.save("*.pt", "model.pt", "out", "**/*.csv") == wanted

    assert (container.results.state, container.results.note, container.results.files) == ("SAVED", "", 4)
    assert container.manifest.files["model.pt"].entry.executable
    stdout = container.manifest.output["stdout"]
    assert [container.read(stdout, *part) for part in [(), (3, 2), (8, 99), (99,)]] == [
        b"0123456789",
        b"34",
        b"89",
        b"",
    ]


def test_odd_names_survive_and_any_tar_can_read_the_object(container):
    names = ["a b\n*", "-rf", "é/日本", os.fsdecode(b"\xff\xfe"), "\x01" * 255, "/".join(["d" * 200] * 10), "stdout"]
    files = {name: os.fsencode(name) for name in names}
    container.write(files)
    os.utime(container.work / "-rf", (0, -1000))

    assert container.save(".") == files

    with tarfile.open(fileobj=io.BytesIO(container.store.read("results.tar"))) as archive:
        unpacked = {member.name: archive.extractfile(member).read() for member in archive}
    assert unpacked.pop("manifest.json")
    assert unpacked == {f"work/{name}": content for name, content in files.items()}


def test_links_and_pipes_are_left_out(container, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "private").write_text("private")
    container.write({"out/real": b"real"})
    (container.work / "out" / "file").symlink_to(tmp_path / "outside" / "private")
    (container.work / "logs").symlink_to(tmp_path / "outside")
    os.mkfifo(container.work / "out" / "pipe")

    assert container.save("out", "logs/private") == {"out/real": b"real"}

    assert container.results.note == (
        'Nothing matched "logs/private". '
        'Only the job\'s own regular files are saved, so not "logs", "out/file", "out/pipe".'
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can make another account's file.")
def test_another_accounts_file_is_left_out(container):
    container.write({"own": b"own", "theirs": b"theirs"})
    for path in (container.work, container.work / "own"):
        os.chown(path, 12345, 12345)

    assert container.save("*") == {"own": b"own"}


def test_past_the_limit_the_output_comes_first_and_a_huge_sparse_file_is_not_read(container):
    container.write({"a-sparse": b"", "b-small": b"small"})
    os.truncate(container.work / "a-sparse", 2**40)
    (container.root / "stdout").write_bytes(b"o" * MIB)
    (container.root / "stderr").write_bytes(b"the error")

    assert container.save("*", limit=2 * MIB) == {"b-small": b"small"}
    assert container.results.state == "PARTIAL"
    assert '"a-sparse" (1 TiB)' in container.results.note

    assert container.save("*", limit=MIB // 2) == {}
    assert container.read(container.manifest.output["stderr"]) == b"the error"
    assert 0 < container.manifest.output["stdout"].entry.size < MIB // 2
    assert "the rest of stdout" in container.results.note

    container.save("*", limit=1)
    assert (container.results.state, container.results.key) == ("NOT_SAVED", "")


def test_too_many_files_are_cut_off_and_said_to_be(container, monkeypatch):
    monkeypatch.setattr(result_files, "MAX_FILES", 5)
    container.write({f"out/{number}": b"" for number in range(6)})

    assert len(container.save("out")) == 5
    assert container.results.state == "PARTIAL"
    assert 'too many files at "out"' in container.results.note


def test_a_folder_that_cannot_be_listed_costs_only_its_own_files(container, monkeypatch):
    monkeypatch.setattr(work_files, "MAX_FOLDER_ENTRIES", 4)
    wanted = {"a": b"1", "deep/" * 99 + "file": b"2", "z": b"3"}
    container.write(wanted | {"deep/" * 150 + "file": b""} | {f"wide/{number}": b"" for number in range(5)})

    assert container.save(".") == wanted
    assert container.results.state == "PARTIAL"
    assert 'Could not list "deep" (folders nested over 100 deep), "wide" (over' in container.results.note


def test_a_container_that_left_nothing_takes_no_object(container):
    assert container.save() == {}
    assert (container.results.state, container.results.key) == ("SAVED", "")


def test_an_object_that_was_cut_short_is_reported_as_damaged(container, tmp_path):
    container.write({"model": bytes(5000)})
    container.save("model")
    os.truncate(Path(tmp_path, "store", "results.tar"), 2000)
    read_manifest.cache_clear()

    with pytest.raises(StoreError, match="damaged"):
        container.read(container.manifest.files["model"])
    with pytest.raises(StoreError, match="damaged"):
        read_manifest(container.store, container.results)
