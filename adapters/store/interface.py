"""What every store provides. `tests/adapters/store/test_contract.py` checks it on each kind."""

import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from clew.core.errors import InvalidRequestError, NotFoundError, UnavailableError

CHUNK_BYTES = 2**20
"""The largest chunk that `Store.get` yields."""
_KEY = re.compile(r"\w[\w.-]{0,199}(/\w[\w.-]{0,199})*", re.ASCII)


class StoreError(UnavailableError):
    """The store cannot be reached, or refused the call. The message holds no credentials, so users may see it."""


class NotInStoreError(NotFoundError):
    """The store answered, and has no object with this key."""


class StoredObject(NamedTuple):
    key: str
    size: int
    modified: int
    """Epoch milliseconds, by the store's clock."""


class Store(ABC):
    """Objects by key. Every call blocks, is safe from any thread, and raises `StoreError` if the store fails.

    A key is names joined by "/". Each name has ASCII letters, digits, "_", "." and "-", and starts with neither of the
    last two. No key may be a folder of another. Start each with the cluster's id, since clusters may share a store.
    """

    url: str

    @abstractmethod
    def put(self, key: str, chunks: Iterable[bytes]) -> None:
        """Create or replace an object, durably. Readers see all of it or none. If `chunks` raises, so does this."""

    @abstractmethod
    def get(self, key: str, offset: int = 0, length: int | None = None) -> Generator[bytes, None, None]:
        """Yield up to `length` bytes from `offset`. Errors, such as `NotInStoreError`, come when it is iterated."""

    @abstractmethod
    def size(self, key: str) -> int | None:
        """None if there is no such object."""

    @abstractmethod
    def list(self, folder: str) -> Iterator[StoredObject]:
        """Every object whose key starts with `folder` and "/", in no particular order."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Delete those of the objects that exist."""

    def clear(self, folder: str) -> int:
        """Delete all that `list` gives, and return its size. A `put` into the folder that is under way may fail."""
        sizes = {each.key: each.size for each in self.list(folder)}
        self.delete(sizes)
        return sum(sizes.values())

    def read(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        """`get`, for a range that fits in memory."""
        return b"".join(self.get(key, offset, length))


def checked(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise InvalidRequestError(f"{key!r} is not a valid key in a store.")
    return key
