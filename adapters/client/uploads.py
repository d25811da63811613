"""Uploads one file: a small one whole, and a large one in parts, which the server passes on to the store."""

import hashlib
import os
from contextlib import suppress
from typing import IO

from clew.adapters.api_contract.requests import MAX_FILE_BYTES
from clew.adapters.api_contract.uploads import PART_BYTES, CheckUpload, FindFile, OfferFile, PutPart, part_sizes
from clew.adapters.client.transport import Transport
from clew.adapters.progress import ProgressCallback
from clew.core.errors import InvalidRequestError, NotFoundError, UnavailableError, UpgradeRequiredError
from clew.core.values.units import format_size

_MAX_FRUITLESS_OFFERS = 3


class Uploader:
    def __init__(self, transport: Transport, progress: ProgressCallback) -> None:
        self._transport, self._progress = transport, progress
        self._accepted_bytes = MAX_FILE_BYTES

    def require_accepted(self, name: str, size: int) -> None:
        """Refuse a file that the cluster cannot take. For one that is growing, the server is seldom asked again."""
        if size > self._accepted_bytes:
            try:
                self._transport.send(CheckUpload(size))
            except (InvalidRequestError, UpgradeRequiredError) as error:
                raise InvalidRequestError(f"{name} is over {format_size(MAX_FILE_BYTES >> 20)}. {error}") from None
            self._accepted_bytes = size + MAX_FILE_BYTES

    def upload(self, name: str, file: IO[bytes]) -> str:
        """Return the digest of a seekable file. Unless it is small, it is not sent if this user has already sent it."""
        size = file.seek(0, os.SEEK_END)
        if size <= PART_BYTES:
            return self._transport.upload(file)
        if size > MAX_FILE_BYTES:
            return self._upload_in_parts(name, file, size)
        sha256 = hashlib.sha256()
        for number in range(len(part_sizes(size))):
            sha256.update(_read_part(file, number, size))
        with suppress(UpgradeRequiredError):
            if digest := self._transport.send(FindFile(sha256.hexdigest())):
                return digest
        return self._transport.upload(file, lambda sent: self._progress(f"Uploading {name}", sent, size))

    def _upload_in_parts(self, name: str, file: IO[bytes], size: int) -> str:
        sizes, hashes = part_sizes(size), []
        for number in range(len(sizes)):
            hashes.append(hashlib.sha256(_read_part(file, number, size)).hexdigest())
            self._progress(f"Reading {name}", number * PART_BYTES + sizes[number], size)
        offer, fewest_missing, fruitless = OfferFile(size, tuple(hashes)), len(sizes) + 1, 0
        while (state := self._transport.send(offer)).missing:
            fruitless += len(state.missing) >= fewest_missing
            if fruitless >= _MAX_FRUITLESS_OFFERS:
                raise UnavailableError(
                    f"The store does not keep the parts of {name}. Ask an administrator to check it."
                )
            fewest_missing = min(fewest_missing, len(state.missing))
            stored = size - sum(sizes[number] for number in state.missing)
            try:
                for number in state.missing:
                    self._transport.send(PutPart(state.digest, number, _read_part(file, number, size)))
                    stored += sizes[number]
                    self._progress(f"Uploading {name}", stored, size)
            except NotFoundError:
                continue  # A new leader has not seen the offer.
            except InvalidRequestError as error:
                raise InvalidRequestError(f"{name} was not uploaded. {error}") from None
        return state.digest


def _read_part(file: IO[bytes], number: int, size: int) -> bytes:
    return file.read(min(PART_BYTES, size - file.seek(number * PART_BYTES)))
