"""Copies containers' files to a folder: it lists what a path selects in each, and then downloads several at once."""

import errno
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from clew.adapters.client.results import FileListing
from clew.adapters.client.target_folder import TargetFolder
from clew.adapters.progress import ProgressCallback
from clew.core.containers.file_listing import FileEntry, FileKind, Parts, is_pattern, selects, split_path
from clew.core.errors import (
    AuthenticationError,
    ClewError,
    InvalidRequestError,
    NotFoundError,
    ResultsUnavailableError,
    UnavailableError,
    UpgradeRequiredError,
)
from clew.core.values.units import format_bytes, plural

T = TypeVar("T")

_THREADS = 8
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)


class FileSource(Protocol):
    def list_files(self, container_id: str, path: str = "", *, recursive: bool = False) -> FileListing: ...

    def read_file(self, container_id: str, path: str) -> Iterator[bytes]: ...


class SelectedFile(NamedTuple):
    container_id: str
    entry: FileEntry
    names: Parts
    """Its path beneath the target folder."""
    is_named: bool = False
    """Whether the path names this very file, and not a folder or a pattern."""


class Fetch:
    """One container's or file's failure is recorded, and the others go on. A full disk or a lost server stops all."""

    def __init__(
        self, source: FileSource, progress: ProgressCallback | None = None, *, skip_existing: bool = False
    ) -> None:
        self.written: list[Path] = []
        self.skipped: list[Path] = []
        self.bytes_read = 0
        self.failures: list[ClewError] = []
        self.left_out: list[SelectedFile] = []
        """Links, pipes and the like."""
        self.notes: set[str] = set()
        self._source, self._progress, self._skip_existing = source, progress, skip_existing
        self._stage, self._done, self._total = "", 0, 0
        self._stopped, self._lock = threading.Event(), threading.Lock()

    def select(self, folders: Mapping[str, Parts], path: str) -> list[SelectedFile]:
        """The files and folders to copy. `folders` gives each container's own folder beneath the target."""
        split_path(path)
        found: dict[str, list[SelectedFile]] = {container_id: [] for container_id in folders}

        def select_one(container_id: str) -> None:
            self._advance(1)
            folder = folders[container_id]
            try:
                found[container_id] = self._select(container_id, path, folder)
            except NotFoundError as error:
                raise NotFoundError(f"{folder[-1]}: {error}") if folder else error from None

        self._stage, self._done, self._total = "Listing", 0, len(folders)
        self._for_each(select_one, list(folders))
        selected: list[SelectedFile] = []
        for file in chain.from_iterable(found.values()):
            copied = file.is_named or file.entry.kind in (FileKind.FILE, FileKind.FOLDER)
            (selected if copied else self.left_out).append(file)
        sizes = [each.entry.size for each in selected if each.entry.kind is FileKind.FILE]
        self._stage = f"Fetching {plural(len(sizes), 'file')}, {format_bytes(sum(sizes))}"
        self._done, self._total = 0, sum(sizes)
        return selected

    def save(self, files: Sequence[SelectedFile], folder: Path) -> None:
        target = TargetFolder(folder)

        def save_one(file: SelectedFile) -> None:
            path = target.path_of(file.names)
            try:
                if file.entry.kind is FileKind.FOLDER:
                    target.make_folder(file.names)
                elif not self.skips(file, path):
                    target.write(file.names, self.read(file), file.entry.executable)
                    self.written.append(path)
            except OSError as error:
                if error.errno in _FULL_DISK:
                    raise
                raise ClewError(f"Cannot write {path}: {error.strerror}.") from None

        self._for_each(save_one, files)

    def skips(self, file: SelectedFile, target: Path) -> bool:
        if not (self._skip_existing and os.path.lexists(target)):
            return False
        self.skipped.append(target)
        self._advance(file.entry.size)
        return True

    def read(self, file: SelectedFile) -> Iterator[bytes]:
        """This reads the first piece at once, so a file that cannot be read fails before anything is written."""
        pieces = self._source.read_file(file.container_id, file.entry.path)
        return self._counted(chain([next(pieces, b"")], pieces))

    def _counted(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if self._stopped.is_set():
                raise CancelledError
            yield piece
            self._advance(len(piece), read=True)

    def _select(self, container_id: str, path: str, folder: Parts) -> list[SelectedFile]:
        parts = split_path(path)
        try:
            listing = self._source.list_files(container_id, path, recursive=True)
        except UpgradeRequiredError as cannot_list:
            try:
                next(self._source.read_file(container_id, path), None)
            except NotFoundError as error:
                raise NotFoundError(f"{error} {cannot_list}") from None
            listing = FileListing([FileEntry("/".join(parts))], exists=True, note="")
        if listing.note:
            self.notes.add(listing.note)
        if not (listing.exists or listing.entries):
            raise NotFoundError(f'{container_id} has no file that matches "{path}".')
        # As with `cp -r`, the folders above what is named are left out. So are those above a pattern's first wildcard.
        base = parts[:-1] if listing.exists else tuple(takewhile(lambda part: not is_pattern(part), parts))
        selected = []
        for entry in listing.entries:
            names = tuple(entry.path.split("/"))
            if not selects(parts, names):
                raise InvalidRequestError(f'The listing of {container_id} has "{entry.path}", which was not asked for.')
            is_named = listing.exists and names == parts
            selected.append(SelectedFile(container_id, entry, folder + names[len(base) :], is_named))
        return selected or [SelectedFile(container_id, FileEntry(path, FileKind.FOLDER), folder + parts[-1:])]

    def _advance(self, amount: int, *, read: bool = False) -> None:
        with self._lock:
            self._done += amount
            self.bytes_read += amount if read else 0
            if self._progress:
                self._progress(self._stage, self._done, self._total or None)

    def _for_each(self, work: Callable[[T], None], items: Sequence[T]) -> None:
        remaining = iter(items)

        def take_turns() -> None:
            try:
                for item in takewhile(lambda _: not self._stopped.is_set(), remaining):
                    self._attempt(work, item)
            except CancelledError:
                return
            except BaseException:
                self._stopped.set()
                raise

        with ThreadPoolExecutor(_THREADS) as threads:
            try:
                for each in [threads.submit(take_turns) for _ in items[:_THREADS]]:
                    each.result()
            except BaseException:
                # After Ctrl-C too, each thread deletes its partial file before the command exits.
                self._stopped.set()
                raise

    def _attempt(self, work: Callable[[T], None], item: T) -> None:
        try:
            work(item)
        except ClewError as error:
            server_is_lost = isinstance(error, UnavailableError | AuthenticationError)
            if server_is_lost and not isinstance(error, ResultsUnavailableError):
                raise
            self.failures.append(error.with_traceback(None))
