"""Write a file atomically, so that no reader sees it half written."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

TEMPORARY_PREFIX = "tmp"
"""The name of a file that is still being written starts with this."""


def write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    """Write all the chunks to `path`, or leave it unchanged, even if the power fails."""
    descriptor, temporary = tempfile.mkstemp(prefix=TEMPORARY_PREFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
