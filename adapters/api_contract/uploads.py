"""The requests that put a large file in the store, a part at a time, and that avoid uploading a file twice."""

from msgspec import Struct

from clew.core.access.caller import Role
from clew.core.values.request import Request

PART_BYTES = 8 * 2**20
MAX_LARGE_FILE_BYTES = 64 * 2**30
_UPLOADERS = frozenset({Role.USER, Role.MASTER})


def part_sizes(size: int) -> list[int]:
    return [min(PART_BYTES, size - start) for start in range(0, size, PART_BYTES)]


class FindFile(Request[str | None], frozen=True):
    """The digest of a file that the caller has already stored with `PutFile`, which counts as storing it again."""

    sha256: str
    """In hexadecimal."""
    roles = _UPLOADERS
    may_be_slow = True


class CheckUpload(Request[None], frozen=True):
    """Refuse, with the reason, if this cluster cannot take a file of this size into its store."""

    size: int
    roles = _UPLOADERS


class Upload(Struct, frozen=True):
    digest: str
    missing: tuple[int, ...]
    """The numbers of the parts that the store lacks, from 0. If there are none, the file is ready to be shipped."""


class OfferFile(Request[Upload], frozen=True):
    """Start, resume or finish the upload of a large file. Send each missing part, and then repeat this request."""

    size: int
    part_hashes: tuple[str, ...]
    """The SHA-256 of each 8 MiB of the file, in hexadecimal."""
    roles = _UPLOADERS
    may_be_slow = True


class PutPart(Request[None], frozen=True):
    """Store one part of an offered file. A 404 means that the file must be offered again."""

    digest: str
    number: int
    data: bytes
    roles = _UPLOADERS
    may_be_slow = True


class FileAccess(Struct, frozen=True):
    """What an agent needs to read a large file from the store."""

    folder: str
    key: bytes


class GetFileAccess(Request[FileAccess], frozen=True):
    """Where a large file is in the store, and its key. Only an agent with a container that needs the file may ask."""

    digest: str
    roles = frozenset({Role.USER, Role.AGENT})
    may_be_slow = True
