"""Checks a launch context's local resources, and lists them for the node that will put them in place."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from clew.adapters.agent.supervision.messages import YarnResource
from clew.adapters.agent.supervision.yarn_launch import MAX_LISTED_BYTES, encode_resources
from clew.core.errors import InvalidRequestError
from clew.core.values import limits

_UNPACKERS = {(".zip", ".jar"): "unzip", (".tar.gz", ".tgz", ".tar"): "tar"}


class ResourceType(StrEnum):
    FILE = "FILE"
    ARCHIVE = "ARCHIVE"
    PATTERN = "PATTERN"
    """An archive. If it is a jar, the jar itself is put among its files too."""


class LocalResource(Struct, frozen=True):
    """A file on shared storage, which the node copies or unpacks into the container's directory."""

    name: str
    url: str
    type: ResourceType = ResourceType.FILE
    timestamp: int = 0
    """If above 0, the launch fails unless this is the file's modification time, in epoch milliseconds."""

    @property
    def source(self) -> str:
        """The path of a `file:` URL, or else the URL in the form that Hadoop's commands take."""
        url = urlsplit(self.url.replace("[", "%5B").replace("]", "%5D"))
        path = PurePosixPath(unquote(url.path))
        if not path.is_absolute():
            raise InvalidRequestError(
                f"The local resource {self.url[:200]!r} is not a URL such as file:///PATH or hdfs://HOST:PORT/PATH."
            )
        return str(path) if url.scheme in ("file", "") else f"{url.scheme}://{unquote(url.netloc)}{path}"

    @property
    def is_remote(self) -> bool:
        return not self.source.startswith("/")


def list_for_node(resources: Sequence[LocalResource]) -> str:
    limits.require_count(resources, "local resources")
    steps = [step for each in resources for step in _steps(each)]
    texts = (text for each in steps for text in (each.name, each.source))
    limits.require_bytes(texts, "The list of local resources", MAX_LISTED_BYTES // 2)
    return encode_resources(steps)


def _steps(resource: LocalResource) -> Iterator[YarnResource]:
    source, target, timestamp = resource.source, PurePosixPath(resource.name), max(resource.timestamp, 0)
    if not target.parts or target.is_absolute() or ".." in target.parts:
        raise InvalidRequestError(f"{resource.name[:200]!r} is not a path inside the container's directory.")
    unpacker = next((name for suffixes, name in _UNPACKERS.items() if source.lower().endswith(suffixes)), "")
    yield YarnResource(str(target), source, timestamp, "" if resource.type is ResourceType.FILE else unpacker)
    if resource.type is ResourceType.PATTERN and source.lower().endswith(".jar"):
        yield YarnResource(str(target / source.rpartition("/")[2]), source, timestamp, "")
