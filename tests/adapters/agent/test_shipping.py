"""Shipped files and archives."""

import io
import tarfile
import zipfile

import pytest

from clew.adapters.agent.supervision import unpacking
from clew.adapters.agent.supervision.messages import CachedFile
from clew.core.containers.exits import ExitStatus
from tests.adapters.agent.harness import until

SCRIPT = b"#!/bin/sh\necho it ran\n"


def entry(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    for field, value in {"size": len(content), **fields}.items():
        setattr(info, field, value)
    return info, io.BytesIO(content)


def tar(*entries, compression=""):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for info, content in entries:
            archive.addfile(info, content)
    return packed.getvalue()


def zipped(name, content=SCRIPT, system=3):
    packed, info = io.BytesIO(), zipfile.ZipInfo(name)
    info.create_system, info.external_attr = system, 0o100755 << 16
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


ARCHIVES = {
    **{f"tar {c}": tar(entry("./bin/café", SCRIPT, mode=0o755), compression=c) for c in ("", "gz", "bz2", "xz")},
    "tar with links": tar(
        entry("real", SCRIPT, mode=0o755),
        entry("hard", type=tarfile.LNKTYPE, linkname="real"),
        entry("bin/café", type=tarfile.SYMTYPE, linkname="../hard"),
    ),
    "zip": zipped("bin/café"),
    "zip from Windows": zipped("bin\\café", system=0),
    "zip with unflagged UTF-8": zipped("bin/cafXX").replace(b"cafXX", "café".encode()),
}


def test_archives_unpack_as_people_make_them(node):
    jobs = {
        kind: node.launch(("env/bin/café",), files=(node.ship("env", archive, unpack=True),))
        for kind, archive in ARCHIVES.items()
    }

    assert {kind: node.output(job) for kind, job in jobs.items()} == dict.fromkeys(ARCHIVES, "it ran\n")


def test_a_file_is_fetched_once_and_each_container_has_its_own_copy(node):
    files = (node.ship("my data/in.txt", b"shipped\n"),)

    jobs = [node.launch("echo mine >> 'my data/in.txt'; cat 'my data/in.txt'", files=files) for _ in range(3)]

    assert [node.output(job) for job in jobs] == ["shipped\nmine\n"] * 3
    assert node.link.downloads == [files[0].digest]


def test_nothing_is_written_outside_the_directory(node, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("kept")
    archives = [
        tar(entry("../../../../../outside/new")),
        tar(entry(f"{outside}/new")),
        tar(entry("door", type=tarfile.SYMTYPE, linkname=str(outside)), entry("door/new")),
        tar(entry("hard", type=tarfile.LNKTYPE, linkname=f"{outside}/kept")),
        tar(entry("device", type=tarfile.CHRTYPE)),
        zipped("../../../../../outside/new"),
    ]
    files = [node.ship("env", archive, unpack=True) for archive in archives]
    files.append(node.ship("../../../../outside/new", b""))
    overwrite = tar(entry("link", type=tarfile.SYMTYPE, linkname=f"{outside}/kept"), entry("link", b"new"))

    for file in files:
        status = node.ended(node.launch("true", files=(file,)))
        assert (status.started, status.exit_status) == (False, 125)
        assert f'"{file.name}"' in status.diagnostics
    assert node.output(node.launch("cat env/link", files=(node.ship("env", overwrite, unpack=True),))) == "new"
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"kept": "kept"}


def test_a_damaged_archive_is_named(node):
    whole = [tar(entry("big", bytes(range(256)) * 400), compression=c) for c in ("", "gz", "xz")] + [zipped("a")]

    for damaged in (b"", b"plain text", *(archive[: len(archive) // 2] for archive in whole)):
        status = node.ended(node.launch("true", files=(node.ship("env", damaged, unpack=True),)))
        assert status.exit_status == 125
        assert 'Could not unpack the archive "env"' in status.diagnostics


def test_an_archive_past_the_limit_is_refused_before_it_is_written(tmp_path):
    huge, _ = entry("huge", size=unpacking.MAX_UNPACKED_BYTES + 1)

    with pytest.raises(ValueError, match="more than 8 GiB"):
        unpacking.localize(
            CachedFile("", "env", unpack=True, executable=False), io.BytesIO(huge.tobuf()), str(tmp_path)
        )

    assert not any((tmp_path / "env").iterdir())


def test_a_blob_that_is_gone_fails_the_container(node):
    file = node.ship("model.bin", b"")
    del node.link.blobs[file.digest]

    status = node.ended(node.launch("true", files=(file,)))

    assert status.exit_status == 125
    assert '"model.bin"' in status.diagnostics


def test_a_launch_waits_for_its_files_through_an_outage_and_a_restart(node):
    file = node.ship("data", None)
    patient, stopped = node.launch("cat data", files=(file,)), node.launch("true", files=(file,))
    until(lambda: node.link.downloads)

    assert node.output(node.launch("echo not held up")) == "not held up\n"
    node.link.amend(stopped, stop_grace_ms=0)
    assert node.ended(stopped).exit_status == ExitStatus.ABORTED
    with node.stopped():
        node.link.blobs[file.digest] = b"at last"
    assert node.output(patient) == "at last"
