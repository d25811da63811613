"""The requests that list a container's files and download them, from its node or from the store."""

from clew.core.access.caller import USERS_AND_JOBS
from clew.core.containers.file_listing import MAX_PAGE_ENTRIES, FilePage
from clew.core.errors import ConflictError
from clew.core.nodes.protocol import Stream
from clew.core.values.request import Request

LOG_FOLDER = "logs"
"""Where YARN's frameworks write their log files, in a container's working directory."""


class ListFiles(Request[FilePage], frozen=True, kw_only=True):
    """A page of the files in a container's working directory."""

    container_id: str
    path: str = ""
    """A file, a folder whose entries to list, or a pattern with `*`, `?`, `[a-z]` or `**`."""
    recursive: bool = False
    """Also list everything beneath each folder."""
    after: str = ""
    """The `more_after` of the last page."""
    limit: int = MAX_PAGE_ENTRIES
    roles = USERS_AND_JOBS
    may_be_slow = True


class DownloadFile(Request[bytes], frozen=True, kw_only=True):
    """A container's file, or its output so far, as plain bytes. A reply that is shorter than its length was cut off."""

    container_id: str
    path: str = ""
    stream: Stream = Stream.FILE
    offset: int = 0
    """Where to start, or to continue a download that was cut off."""
    version: str = ""
    """The `version` of a chunk that was read earlier. The download is refused if the file has been replaced since."""
    roles = USERS_AND_JOBS
    may_be_slow = True


def changed_error(container_id: str, path: str) -> ConflictError:
    return ConflictError(f'{container_id} replaced or shortened "{path}" while it was being read. Try again.')
