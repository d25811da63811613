"""Write a file so that no reader finds it half written."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

DRAFT_PREFIX = "tmp"
"""How the name of a file that is still being written begins."""


def write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    """Leave all the chunks at `path` or none, even after a power cut."""
    descriptor, draft = tempfile.mkstemp(prefix=DRAFT_PREFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
