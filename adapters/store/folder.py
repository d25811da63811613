"""A store in a folder that every server and agent has mounted.

An object is a file. Whatever is created takes the top folder's permissions for its owner and group, and gives none to
other users. If root creates it, it takes that folder's owner too, so a server need not be root to read it.
"""

import os
import secrets
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clew.adapters.store.interface import CHUNK_BYTES, NotInStoreError, Store, StoredObject, StoreError, checked

_PARTIAL = ".partial"
"""Ends the name of a file that is being written. Such a name starts with a dot, so it is no key."""
_CREATE_ATTEMPTS = 5


class FolderStore(Store):
    def __init__(self, root: Path, *, create: bool = False) -> None:
        self._root, self.url = root, f"file://{root}"
        if create:
            with self._errors():
                root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def put(self, key: str, chunks: Iterable[bytes]) -> None:
        path = self._root / checked(key)
        partial = path.with_name(f".{path.name}.{secrets.token_hex(8)}{_PARTIAL}")
        with self._errors():
            descriptor = self._create(partial)
        try:
            for chunk in chunks:
                with self._errors(), open(descriptor, "wb", closefd=False) as file:
                    file.write(chunk)
            with self._errors():
                os.fsync(descriptor)
                partial.replace(path)
                _sync_folder(path.parent)
        except BaseException:
            with suppress(OSError):
                partial.unlink()
            raise
        finally:
            with suppress(OSError):  # Any failure to write has been raised by `fsync`.
                os.close(descriptor)

    def get(self, key: str, offset: int = 0, length: int | None = None) -> Generator[bytes, None, None]:
        if (size := self.size(key)) is None:
            raise NotInStoreError(f"The store at {self.url} has no {key}.")
        remaining = size if length is None else length
        with self._errors(), open(self._root / key, "rb") as file:
            file.seek(min(offset, size))
            while chunk := file.read(min(remaining, CHUNK_BYTES)):
                remaining -= len(chunk)
                yield chunk

    def size(self, key: str) -> int | None:
        with self._errors():
            try:
                found = (self._root / checked(key)).stat()
            except FileNotFoundError:
                self._root.stat()
                return None
        return found.st_size if stat.S_ISREG(found.st_mode) else None

    def list(self, folder: str) -> Iterator[StoredObject]:
        with self._errors():
            self._root.stat()
            for parent, _, names in os.walk(self._root / checked(folder), onerror=_raise_unless_absent):
                for path in (Path(parent, name) for name in names if not name.startswith(".")):
                    try:
                        found = path.stat()
                    except FileNotFoundError:
                        continue
                    yield StoredObject(
                        path.relative_to(self._root).as_posix(), found.st_size, int(found.st_mtime * 1e3)
                    )

    def delete(self, keys: Iterable[str]) -> None:
        with self._errors():
            self._root.stat()
            for key in keys:
                self._remove(self._root / checked(key))

    def clear(self, folder: str) -> int:
        """This also deletes the partial files of writers that were killed."""
        with self._errors():
            for partial in list((self._root / checked(folder)).rglob(f".*{_PARTIAL}")):
                self._remove(partial)
        return super().clear(folder)

    def _remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # Stops at the first folder that is not empty.
            for folder in path.relative_to(self._root).parents[:-1]:
                (self._root / folder).rmdir()

    def _create(self, path: Path) -> int:
        """Open a new file for writing, and make the folders above it."""
        top = self._root.stat()
        attempts = _CREATE_ATTEMPTS
        while True:
            try:
                for folder in reversed(path.relative_to(self._root).parents[:-1]):
                    with suppress(FileExistsError):
                        (self._root / folder).mkdir(mode=0o700)
                        _inherit(self._root / folder, top, 0o2770)
                        _sync_folder((self._root / folder).parent)
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                break
            except FileNotFoundError:  # A `delete` has just removed a folder, because it was empty.
                if not (attempts := attempts - 1):
                    raise
        try:
            _inherit(descriptor, top, 0o660)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"The store at {self.url} cannot be used: {error.strerror}.") from None


def _inherit(target: Path | int, top: os.stat_result, bits: int) -> None:
    # A network file system may treat root as another user, or have no owners and modes at all.
    with suppress(PermissionError):
        os.chown(target, top.st_uid if os.geteuid() == 0 else -1, top.st_gid)
    with suppress(PermissionError):
        os.chmod(target, top.st_mode & bits)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error
