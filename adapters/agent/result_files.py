"""Chooses which of an ended container's files to save, and streams them as the tar file that the store holds.

`store/saved_results.py` describes that file. `work_files.py` decides what may be read.
"""

import os
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from clew.adapters.agent.retained_files import removal_note
from clew.adapters.agent.supervision.messages import ContainerPaths
from clew.adapters.agent.work_files import MAX_FOLDER_ENTRIES, WorkFiles
from clew.adapters.api_contract.results import LOG_FOLDER
from clew.adapters.file_names import from_text
from clew.adapters.store.interface import CHUNK_BYTES
from clew.adapters.store.saved_results import Manifest, SavedFile
from clew.core.containers.file_listing import MAX_DEPTH, FileEntry, FileKind, FileSelection, FileTree, Parts, list_page
from clew.core.errors import InvalidRequestError
from clew.core.results.outcomes import MAX_NOTE_LENGTH, Results, ResultsState
from clew.core.values.units import format_bytes, format_size, plural

MAX_FILES = 20_000
_MAX_PATH_CHARACTERS = 1_000_000
"""For all of a container's files together. It bounds the size of the manifest."""
_MAX_PAGES = 60
"""A page looks at up to 5,000 entries."""
_FIXED_BYTES = 3072
"""More than the manifest's header and the end of the tar file take, and more than any member's headers and padding."""


class Selection(NamedTuple):
    output: list[FileEntry]
    files: list[FileEntry]
    problems: list[str]
    """Why something that should have been saved is not among them."""
    remarks: list[str]
    cut: dict[str, int]
    """The whole size of each stream that is not all among them."""

    @property
    def max_bytes(self) -> int:
        """The most that its tar file can take. 0 if there is nothing to save."""
        return _FIXED_BYTES + sum(map(_cost, self.output + self.files)) if self.output or self.files else 0

    def within(self, available: int, limit: int) -> "Selection":
        """As much as fits: first the output, which may be cut short, and then each file that fits whole."""
        available -= _FIXED_BYTES
        output, files, left_out, cut = [], [], [], {}
        # The shorter stream goes first, since that is usually the one with the error message.
        for stream in sorted(self.output, key=lambda each: each.size):
            kept = replace(stream, size=min(stream.size, available - _cost(replace(stream, size=0))))
            if kept.size > 0:
                output.append(kept)
                available -= _cost(kept)
            if kept != stream:
                cut[stream.path] = stream.size
                left_out.append(f"the rest of {stream.path}" if kept.size > 0 else stream.path)
        for file in self.files:
            if _cost(file) <= available:
                files.append(file)
                available -= _cost(file)
            else:
                left_out.append(f'"{file.path}" ({format_bytes(file.size)})')
        problem = f"Left out {_some(left_out)}: a job may save {format_size(limit >> 20)} (the servers' --max-results)."
        return Selection(output, files, [problem, *self.problems], self.remarks, cut)


def select(paths: ContainerPaths, keep: Sequence[str]) -> Selection:
    """The output, the log folder, and what the patterns name."""
    selection = Selection([], [], [], [], {})
    for stream in ("stdout", "stderr"):
        with suppress(FileNotFoundError):
            if (found := os.stat(paths.output(stream))).st_size:
                selection.output.append(FileEntry(stream, size=found.st_size, modified_time=int(found.st_mtime * 1e3)))
    if note := removal_note(paths):
        selection.problems.append(note)
    elif not os.path.isdir(paths.work):
        selection.problems.append("The container's directory was removed from the node.")
    else:
        tree = _ListableFiles(WorkFiles(paths.work))
        _add_files(selection, tree, keep)
        if tree.unlisted:
            selection.problems.append(f"Could not list {_some(list(tree.unlisted))}.")
    return selection


class _ListableFiles:
    """A `FileTree` that leaves out what cannot be listed, so that one such folder does not cost the job the others."""

    def __init__(self, tree: WorkFiles) -> None:
        self._tree = tree
        self.unlisted: dict[str, None] = {}
        """Each folder, with the reason."""

    def entry(self, parts: Parts) -> FileEntry | None:
        try:
            entry = self._tree.entry(parts)
        except PermissionError:
            self._skip(parts[:-1], "permission denied")
            return None
        if entry and entry.kind is FileKind.FOLDER and len(parts) >= MAX_DEPTH:
            self._skip(parts[:1], f"folders nested over {MAX_DEPTH} deep")
            return None
        return entry

    def names(self, folder: Parts) -> list[str]:
        try:
            return self._tree.names(folder)
        except PermissionError:
            self._skip(folder, "permission denied")
        except InvalidRequestError:
            self._skip(folder, f"over {MAX_FOLDER_ENTRIES:,} entries")
        return []

    def _skip(self, folder: Parts, reason: str) -> None:
        self.unlisted[f'"{"/".join(folder) or "."}" ({reason})'] = None


def _add_files(selection: Selection, tree: FileTree, keep: Sequence[str]) -> None:
    seen: set[str] = set()
    special: list[str] = []
    pages = characters = 0
    for pattern in dict.fromkeys((LOG_FOLDER, *keep)):
        after: str | None = ""
        matched = False
        while after is not None:
            page = list_page(tree, FileSelection(pattern, recursive=True, after=after))
            matched |= page.exists or bool(page.entries)
            for entry in page.entries:
                if entry.path in seen or entry.kind is FileKind.FOLDER:
                    continue
                seen.add(entry.path)
                characters += len(entry.path)
                if len(seen) > MAX_FILES or characters > _MAX_PATH_CHARACTERS:
                    selection.problems.append(_too_many(pattern))
                    return
                if entry.kind is FileKind.FILE:
                    selection.files.append(entry)
                else:
                    special.append(f'"{entry.path}"')
            after = page.more_after
            if after is not None and (pages := pages + 1) >= _MAX_PAGES:
                selection.problems.append(_too_many(pattern))
                return
        if not matched and pattern in keep:
            selection.remarks.append(f'Nothing matched "{pattern}".')
    if special:
        selection.remarks.append(f"Only the job's own regular files are saved, so not {_some(special)}.")


def _too_many(pattern: str) -> str:
    return (
        f'There are too many files at "{pattern}". A container may keep {MAX_FILES:,}, '
        "or fewer if their paths are very long. Have the job write an archive."
    )


class ResultArchive:
    """Read `chunks` to its end, and then ask for `results`."""

    def __init__(self, paths: ContainerPaths, selection: Selection) -> None:
        self._paths, self._selection = paths, selection
        self._manifest = Manifest(cut=selection.cut)
        self._unread: list[str] = []
        self._size = self._manifest_offset = 0

    def chunks(self) -> Iterator[bytes]:
        for chunk in self._members():
            self._size += len(chunk)
            yield chunk

    def results(self, key: str) -> Results:
        problems = self._selection.problems + ([f"Could not read {_some(self._unread)}."] if self._unread else [])
        note = " ".join(problems + self._selection.remarks)[:MAX_NOTE_LENGTH]
        if not self._size:
            return Results(ResultsState.NOT_SAVED if problems else ResultsState.SAVED, note)
        state = ResultsState.PARTIAL if problems else ResultsState.SAVED
        return Results(state, note, key, self._size, len(self._manifest.files), self._manifest_offset)

    def _members(self) -> Iterator[bytes]:
        for stream in self._selection.output:
            with open(self._paths.output(stream.path), "rb", buffering=0) as file:
                yield from self._member(stream.path, stream, file.fileno(), self._manifest.output)
        tree = WorkFiles(self._paths.work)
        for entry in self._selection.files:
            try:
                descriptor = tree.open(entry.path)
            except (InvalidRequestError, FileNotFoundError, PermissionError):
                self._unread.append(f'"{entry.path}"')
                continue
            try:
                yield from self._member(f"work/{entry.path}", entry, descriptor, self._manifest.files)
            finally:
                os.close(descriptor)
        text = msgspec.json.encode(self._manifest)
        yield _header("manifest.json", FileEntry("", size=len(text)))
        self._manifest_offset = self._size
        yield text + bytes(-len(text) % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE)

    def _member(self, name: str, entry: FileEntry, descriptor: int, index: dict[str, SavedFile]) -> Iterator[bytes]:
        yield _header(name, entry)
        index[entry.path], remaining = SavedFile(entry, self._size), entry.size
        while remaining:
            if not (chunk := os.read(descriptor, min(remaining, CHUNK_BYTES))):
                raise OSError(f'"{entry.path}" shrank while it was read')
            remaining -= len(chunk)
            yield chunk
        yield bytes(-entry.size % tarfile.BLOCKSIZE)


def _header(name: str, entry: FileEntry) -> bytes:
    member = tarfile.TarInfo(from_text(name))
    member.size, member.mtime, member.mode = (
        entry.size,
        entry.modified_time // 1000,
        0o755 if entry.executable else 0o644,
    )
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _cost(entry: FileEntry) -> int:
    """A character of the path takes up to 4 bytes in the header, and up to 6 each of the two times in the manifest."""
    return entry.size + _FIXED_BYTES + 16 * len(entry.path)


def _some(names: Sequence[str]) -> str:
    shown = [name if len(name) <= 120 else f"{name[:60]}…{name[-59:]}" for name in names[:3]]
    return ", ".join(shown) + (f" and {plural(len(names) - 3, 'other')}" if len(names) > 3 else "")
