"""Turns the image that a user names into the reference that is logged, and the file to ship for it."""

import os
from contextlib import suppress
from typing import NamedTuple

from clew.core.applications.images import FILE_TRANSPORTS, ImageReference
from clew.core.errors import InvalidRequestError

_ON_THE_NODES = "file://"


class Image(NamedTuple):
    reference: str
    local_file: str | None = None


def resolve_image(given: str | os.PathLike[str]) -> Image:
    text = os.fspath(given)
    if text.startswith(_ON_THE_NODES):
        return Image(str(ImageReference("sif", text.removeprefix(_ON_THE_NODES))))
    if "://" in text:
        return Image(text)
    transport, path = ImageReference.parse(text)
    if transport not in FILE_TRANSPORTS:
        transport, path = "", text
    path = os.path.expanduser(path)
    if not os.path.isfile(path):
        raise InvalidRequestError(
            f"The image {text[:200]!r} is not a file. Give a SIF file or an OCI archive, or docker://NAME for an image "
            "in a registry."
        )
    return Image(str(ImageReference(transport or _transport_of(path), os.path.basename(path))), path)


def _transport_of(path: str) -> str:
    """Anything but an archive is left for the runtime to judge. `docker save` writes both layouts, or its own."""
    import tarfile  # Few commands need it, and it would slow them all.

    with suppress(tarfile.TarError, EOFError, OSError), tarfile.open(path) as archive:
        names = {os.path.normpath(name) for name in archive.getnames()}
        if "manifest.json" in names:
            return "docker-archive"
        if "oci-layout" in names:
            return "oci-archive"
    return "sif"
