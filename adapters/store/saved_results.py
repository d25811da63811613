"""The layout of results in a store, and how to read them.

    CLUSTER/store-id                            a random id, by which an agent checks that it has the servers' store
    CLUSTER/results/APPLICATION/CONTAINER.tar   stdout, stderr, work/PATH for each saved file, and manifest.json

One object holds all of a container's results, so they appear at once or not at all, and no name that a job chose is
part of a key. It is an ordinary tar file. Its last member, the manifest, says where each of the others begins, and the
log says where the manifest does.
"""

from collections.abc import Generator
from functools import lru_cache

import msgspec
from msgspec import Struct

from clew.adapters.store.interface import Store, StoreError
from clew.core import ids
from clew.core.containers.file_listing import FileEntry
from clew.core.results.outcomes import Results
from clew.core.values.cluster_ids import original_id

_MAX_MANIFEST_BYTES = 32 * 2**20


class SavedFile(Struct, frozen=True):
    entry: FileEntry
    offset: int
    """Where its bytes begin in the tar file."""


class Manifest(Struct, frozen=True):
    output: dict[str, SavedFile] = {}
    """By "stdout" and "stderr". An empty stream is left out."""
    files: dict[str, SavedFile] = {}
    """By path in the working directory. Only regular files are saved."""
    cut: dict[str, int] = {}
    """The whole size of each stream of which the size limit left only the start, or nothing."""


def store_id_key(cluster_id: str) -> str:
    return f"{original_id(cluster_id)}/store-id"


def application_folder(cluster_id: str, application_id: str) -> str:
    return f"{original_id(cluster_id)}/results/{application_id}"


def container_key(cluster_id: str, container_id: str) -> str:
    return f"{application_folder(cluster_id, ids.application_of(container_id) or '')}/{container_id}.tar"


@lru_cache(maxsize=8)
def read_manifest(store: Store, results: Results) -> Manifest:
    """The contents of results that are SAVED or PARTIAL. Raises `NotInStoreError` if they have been deleted."""
    if not results.key:
        return Manifest()
    text = store.read(results.key, results.manifest_offset, _MAX_MANIFEST_BYTES)
    try:
        return msgspec.json.decode(text.rstrip(b"\0"), type=Manifest)
    except msgspec.DecodeError:
        raise _damaged(store, results) from None


def read_file(
    store: Store, results: Results, file: SavedFile, offset: int = 0, length: int | None = None
) -> Generator[bytes, None, None]:
    """Yield up to `length` bytes of a saved file, from `offset`."""
    remaining = max(file.entry.size - offset, 0)
    if remaining := remaining if length is None else min(remaining, length):
        for chunk in store.get(results.key, file.offset + offset, remaining):
            remaining -= len(chunk)
            yield chunk
    if remaining:
        raise _damaged(store, results)


def _damaged(store: Store, results: Results) -> StoreError:
    return StoreError(f"{results.key} in the store at {store.url} is damaged: it is not what its node saved.")
