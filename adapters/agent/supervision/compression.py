"""Decompress tar files in formats that Python cannot read. As in GNU tar, an external program does it."""

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

_PATH = "/usr/local/bin:/usr/bin:/bin"
_PROGRAMS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # As pzstd writes it.
    b"\x04\x22\x4d\x18": "lz4",
    b"LZIP\x01": "lzip",
    b"\x89LZO": "lzop",
    b"\x1f\x9d": "gzip",  # From compress.
}


def decompressor(start: bytes) -> str | None:
    """The program needed to decompress a file that starts with these bytes, or None."""
    return next((program for magic, program in _PROGRAMS.items() if start.startswith(magic)), None)


@contextmanager
def decompressed(blob: IO[bytes], program: str) -> Iterator[IO[bytes]]:
    """Yield the decompressed stream. Read it to its end, or the program cannot verify the checksum."""
    path = shutil.which(program, path=_PATH)
    if path is None:
        raise ValueError(
            f"it needs the program {program}, which is not in {_PATH} on this node. Install it, or use gzip"
        )
    os.lseek(blob.fileno(), 0, os.SEEK_SET)
    reading, writing = os.pipe()
    redirects = [(os.POSIX_SPAWN_DUP2, blob.fileno(), 0), (os.POSIX_SPAWN_DUP2, writing, 1)]
    process = os.posix_spawn(path, [program, "-dc"], {}, file_actions=redirects, setsigdef=[signal.SIGPIPE])
    os.close(writing)
    try:
        with open(reading, "rb") as stream:
            yield stream
    finally:
        # SIGPIPE only means that the reader stopped early, for a reason of its own.
        if os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) not in (0, -signal.SIGPIPE):
            raise ValueError(f"{program} could not decompress it, so it may be damaged")
