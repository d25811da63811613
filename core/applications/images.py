"""References to container images, and the checks on them."""

from collections.abc import Container
from typing import NamedTuple

from clew.core.errors import InvalidRequestError
from clew.core.values import limits

REGISTRY_TRANSPORTS = ("docker", "oras")
FILE_TRANSPORTS = ("sif", "oci-archive", "docker-archive")


class ImageReference(NamedTuple):
    """`TRANSPORT://NAME` in a registry, or `TRANSPORT:FILE`: a shipped file's name, or an absolute path on the node."""

    transport: str
    location: str

    @classmethod
    def parse(cls, text: str) -> "ImageReference":
        transport, _, location = text.partition(":")
        return cls(transport, location)

    @property
    def in_registry(self) -> bool:
        return self.transport in REGISTRY_TRANSPORTS

    @property
    def is_shipped(self) -> bool:
        return self.transport in FILE_TRANSPORTS and not self.location.startswith("/")

    def __str__(self) -> str:
        return f"{self.transport}:{self.location}"


def require_image(text: str, shipped_names: Container[str]) -> None:
    limits.require_length(text, "The image", limits.MAX_URL)
    image = ImageReference.parse(text)
    if image.in_registry:
        valid = image.location.startswith("//") and len(image.location) > 2 and " " not in text
    else:
        valid = image.transport in FILE_TRANSPORTS and bool(image.location)
    if not valid or not text.isprintable():
        raise InvalidRequestError(
            f"{text[:80]!r} does not name an image. Give docker://NAME, oras://NAME, or sif:, oci-archive: or "
            "docker-archive: followed by a file."
        )
    if image.is_shipped and image.location not in shipped_names:
        raise InvalidRequestError(f"The image {text[:80]!r} is neither a shipped file nor an absolute path.")
