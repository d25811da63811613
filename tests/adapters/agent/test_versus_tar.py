"""An archive unpacks as GNU tar, or unzip, unpacks it. The archives are made by those programs too."""

import os
import shutil
import stat
import subprocess

import pytest

from clew.adapters.agent.supervision import compression
from clew.adapters.agent.supervision.messages import CachedFile
from clew.adapters.agent.supervision.unpacking import localize
from tests.shared_data import unavailable

TREE = r"""
mkdir -p d/bin d/empty d/lib d/private d/locked
printf '#!/bin/sh\n' > d/bin/run; chmod 4755 d/bin/run
echo secret > d/private/key; chmod 600 d/private/key; chmod 700 d/private
echo fixed > d/locked/file; chmod 444 d/locked/file; chmod 555 d/locked
echo one > d/lib/one; ln d/lib/one d/bin/one
echo spaces > 'd/a b'; echo accents > d/café; : > d/nothing
ln -s lib d/lib64; ln -s ../lib/one d/bin/up; ln -s /etc/hostname d/absolute; ln -s missing d/dangling
find d -exec touch -h -d '2021-03-04 05:06:07.123456789' {} +
"""
LONG = "n" * 90
SPARSE = "echo start > d/holes; truncate -s 3M d/holes; echo middle >> d/holes; truncate -s 5M d/holes; "
ODD_NAMES = r"""touch "$(printf 'd/caf\351')" "$(printf 'd/a\nb')" 'd/a\b' d/..x; """
APPEND = "tar cf a d; {}; tar rf a {}"

TARS = {
    "each file listed twice": "find d | tar cf a -T -",
    "children before parents": "find d -depth | tar cf a --no-recursion -T -",
    "no directories": "find d -type f | tar cf a -T -",
    "from inside": "tar cf a -C d .",
    "empty": "tar cf a -T /dev/null",
    **{f"format {each}": f"tar cf a --format={each} d" for each in ("v7", "oldgnu", "ustar", "pax")},
    **{
        f"long names in {each}": f"mkdir d/{LONG}; echo x > d/{LONG}/{LONG}; tar cf a --format={each} d"
        for each in ("gnu", "ustar", "pax")
    },
    "long link": f"ln -s {LONG}/{LONG} d/far; tar cf a d",
    **{f"odd names in {each}": ODD_NAMES + f"tar cf a -H {each} d" for each in ("gnu", "pax")},
    **{each: f"tar cf a -I {each} d" for each in ("gzip", "bzip2", "xz", "lzma", "zstd", "lz4")},
    "gzip in two members": "tar cf t d; (head -c 2048 t | gzip; tail -c +2049 t | gzip) > a",
    "large records": "tar czf a -b 2048 d",
    "sparse": SPARSE + "tar cSf a d",
    "sparse in a stream": SPARSE + "tar cSf a -I zstd d",
    **{f"sparse {each}": SPARSE + f"tar cSf a -H pax --sparse-version={each} d" for each in ("0.0", "0.1", "1.0")},
    "volume label": "tar cf a -V 'Monday backup' d",
    "volume label in pax": "tar cf a -H pax -V 'Monday backup' d",
    "incremental": "tar cf a -g snapshot d",
    "incremental with long names": f"mkdir d/{LONG}; echo x > d/{LONG}/{LONG}; tar cf a -g snapshot d",
    "global header": "tar cf a -H pax --pax-option=comment=abc d",
    "a pipe": "mkfifo d/pipe; tar cf a d",
    "before 1970": "touch -d 1960-01-01 d/nothing; tar cf a d",
    "after 2038": "touch -d 2100-01-01 d/nothing; tar cf a d",
    "large owners": "tar cf a --owner=who:4000000000 d",
    "through a link": "tar cf a d/lib64 d/lib d/lib64/one --hard-dereference",
    "a newer copy": APPEND.format("echo two > d/café", "d/café"),
    "a file replaces a directory": APPEND.format("rmdir d/empty; echo x > d/empty", "d/empty"),
    "a directory replaces a file": APPEND.format("rm d/nothing; mkdir d/nothing; echo x > d/nothing/x", "d/nothing"),
    "a directory replaces a link": APPEND.format("rm d/lib64; mkdir d/lib64; echo x > d/lib64/x", "d/lib64"),
    "a file replaces a link": APPEND.format("rm d/dangling; echo x > d/dangling", "d/dangling"),
    "two joined": "tar cf a d/bin; tar cf b d/private; tar Af a b",
    "a zip inside": "(cd d; zip -q z.zip nothing); tar cf a d",
}
DAMAGED = {
    "a bad header": "tar cf a d; printf XXXX | dd of=a bs=1 seek=512 conv=notrunc",
    "a bad gzip checksum": "tar czf a d; printf XXXX | dd of=a bs=1 seek=$(($(wc -c < a) - 8)) conv=notrunc",
    "a bad zstd checksum": "tar cf a -I zstd d; printf XXXX | dd of=a bs=1 seek=$(($(wc -c < a) - 4)) conv=notrunc",
    "a link to nothing": "tar cf a d/lib/one d/bin/one; tar f a --delete d/lib/one",
    "a parent's name": "tar cPf a d/../d/nothing",
    "a loop of links": "ln -s loop loop; tar cf a loop; tar rf a --transform s,^d,loop, d/nothing",
    "a link that climbs out": "ln -s d/../.. up; tar cf a d up; tar rf a --transform s,^d,up, d/nothing",
}


@pytest.fixture(autouse=True)
def programs():
    needed = ("tar", "gzip", "bzip2", "xz", "zstd", "lz4", "zip", "unzip")
    if missing := [each for each in needed if not shutil.which(each)]:
        unavailable(f"Install {', '.join(missing)}.")
    if b"GNU tar" not in subprocess.check_output(["tar", "--version"]):
        unavailable("Install GNU tar.")


def sh(script, folder):
    return subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, text=True)


def make(script, folder):
    made = sh(TREE + script, folder)
    assert made.returncode == 0, made.stderr


def unpack(folder):
    with (folder / "a").open("rb") as blob:
        localize(CachedFile("", "ours", unpack=True, executable=False), blob, str(folder))
    return folder / "ours"


def listing(root, link_dates=True):
    """tar dates a directory in which it later makes a link as of now, so directories' dates are tested apart."""
    found = {}
    for path in root.rglob("*"):
        status = path.lstat()
        is_file, is_link = stat.S_ISREG(status.st_mode), stat.S_ISLNK(status.st_mode)
        found[os.fsencode(path.relative_to(root))] = (
            stat.filemode(status.st_mode),
            path.read_bytes() if is_file else os.readlink(path) if is_link else None,
            status.st_mtime_ns if is_file or (is_link and link_dates) else None,
            status.st_nlink if is_file else None,
            status.st_blocks * 512 < status.st_size / 2 if is_file else None,
        )
    return found


UNTAR = "mkdir theirs; tar xf a -C theirs --no-same-owner --no-same-permissions"


@pytest.mark.parametrize("kind", TARS)
def test_a_tar_file_unpacks_as_with_gnu_tar(kind, tmp_path):
    make(TARS[kind], tmp_path)
    theirs = sh(UNTAR + f" -I {kind}" * (kind in ("lz4", "lzma")), tmp_path)
    assert theirs.returncode == 0, theirs.stderr

    assert listing(unpack(tmp_path)) == listing(tmp_path / "theirs")


@pytest.mark.parametrize("kind", DAMAGED)
def test_what_gnu_tar_refuses_is_refused(kind, tmp_path):
    make(DAMAGED[kind], tmp_path)
    assert sh(UNTAR, tmp_path).returncode != 0

    with pytest.raises((ValueError, OSError)):
        unpack(tmp_path)
    assert not (tmp_path / "nothing").exists()


@pytest.mark.parametrize("options", ["", "-X", "-0 -D", "-fz", "-Z bzip2"])
def test_a_zip_file_unpacks_as_with_unzip(options, tmp_path):
    make(f"umask 22; zip -qry {options} a.zip d; mv a.zip a; unzip -q a -d theirs", tmp_path)
    umask = os.umask(0o022)
    try:
        ours = unpack(tmp_path)
    finally:
        os.umask(umask)

    assert listing(ours, link_dates=False) == listing(tmp_path / "theirs", link_dates=False)


def test_directories_keep_their_dates(tmp_path):
    make("tar cf a -H pax d", tmp_path)

    ours = unpack(tmp_path)

    for name in ("d", "d/bin", "d/empty", "d/locked"):
        assert (ours / name).stat().st_mtime_ns == (tmp_path / name).stat().st_mtime_ns


def test_a_container_unpacks_with_a_program_on_its_node(node, tmp_path):
    make("tar cf a -I zstd d", tmp_path)
    archive = node.ship("env", (tmp_path / "a").read_bytes(), unpack=True)

    assert node.output(node.launch("cat env/d/lib64/one", files=(archive,))) == "one\n"


def test_a_missing_decompressor_is_named(tmp_path, monkeypatch):
    make("tar cf a -I zstd d", tmp_path)
    monkeypatch.setattr(compression, "_PATH", str(tmp_path))

    with pytest.raises(ValueError, match="needs the program zstd"):
        unpack(tmp_path)
