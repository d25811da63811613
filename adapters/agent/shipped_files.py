"""Download a shipped file: a small one from the leader, and a large one straight from the store."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from clew.adapters.agent.backoff import backoff
from clew.adapters.agent.link import LeaderLink
from clew.adapters.api_contract.uploads import PART_BYTES, part_sizes
from clew.adapters.store.interface import NotInStoreError, Store, StoreError
from clew.core.errors import NotFoundError
from clew.core.values.file_digests import size_in_store

log = logging.getLogger(__name__)

STORE_TIMEOUT_SECONDS = 120.0
"""How long to retry one part. After that the container is given up, so that another node can try."""


def download(link: LeaderLink, store: Store | None, digest: str) -> Iterable[bytes]:
    """Raises `OSError` for a fault that another node need not share."""
    size = size_in_store(digest)
    return link.blob(digest) if size is None else _from_store(link, store, digest, size)


def _from_store(link: LeaderLink, store: Store | None, digest: str, size: int) -> Iterator[bytes]:
    from clew.adapters.store.large_files import KEY_OBJECT, PART_OVERHEAD_BYTES, open_part, part_name

    if store is None:
        raise OSError("a shipped file is in the store, and this agent has no --store")
    access = link.file_access(digest)
    if _read(store, f"{access.folder}/{KEY_OBJECT}", 1) is None:
        raise OSError(f"its store, {store.url}, lacks a file that the server's has. Give both the same --store")
    for number in range(len(part_sizes(size))):
        name = f"{access.folder}/{part_name(number)}"
        sealed = _read(store, name, PART_BYTES + PART_OVERHEAD_BYTES)
        if sealed is None or (data := open_part(access.key, digest, number, sealed)) is None:
            # The next upload of the file then replaces this part.
            with suppress(StoreError):
                store.delete([name])
            raise NotFoundError("A part of it is missing from the store, or is damaged. Submit it again to repair it.")
        yield data


def _read(store: Store, name: str, limit: int) -> bytes | None:
    """None if the store has no such object."""
    deadline, pauses = time.monotonic() + STORE_TIMEOUT_SECONDS, backoff()
    while True:
        try:
            return store.read(name, 0, limit)
        except NotInStoreError:
            return None
        except StoreError as error:
            if time.monotonic() >= deadline:
                raise OSError(f"it could not read a shipped file. {str(error).removesuffix('.')}") from None
            log.warning("Will try again to read a shipped file. %s", error)
            time.sleep(next(pauses))
