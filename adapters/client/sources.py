"""How a caller names a file to ship."""

import os
from typing import NamedTuple


class FileContent(NamedTuple):
    """A file to ship that is in memory."""

    name: str
    data: bytes
    executable: bool = False


Source = str | os.PathLike[str] | FileContent
"""A path, `PATH#NAME` to give it another name in the container, or the file itself."""
