"""Lists a container's files a page at a time, by path or by pattern. The same code lists a node's and the store's.

Patterns are the shell's: `*`, `?` and `[a-z]` match within one name, and `**` matches any number of folders. A path
that exists is never read as a pattern.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Protocol

from msgspec import Struct

from clew.core.errors import InvalidRequestError
from clew.core.values import limits

MAX_PAGE_ENTRIES = 5_000
MAX_DEPTH = 100
_PAGE_PATH_CHARACTERS = 200_000
"""JSON may take six bytes for a character, and an agent's answer may have 2 MiB."""
_ANY_FOLDERS = "**"

Parts = tuple[str, ...]


class FileKind(StrEnum):
    FILE = "FILE"
    FOLDER = "FOLDER"
    LINK = "LINK"
    OTHER = "OTHER"


class FileEntry(Struct, frozen=True):
    """A file or folder of a container. Only a `FILE` can be read: links are not followed."""

    path: str
    """From the container's working directory. A byte that is not UTF-8 is given as U+EF00 plus the byte."""
    kind: FileKind = FileKind.FILE
    """`OTHER` is a pipe, a socket, a device, or something that belongs to another account."""
    size: int = 0
    modified_time: int = 0
    executable: bool = False


class FileSelection(Struct, frozen=True):
    path: str = ""
    """A file, a folder whose entries to list, or a pattern."""
    recursive: bool = False
    after: str = ""
    limit: int = MAX_PAGE_ENTRIES

    def require_valid(self) -> None:
        limits.require_length(self.path, "The path", limits.MAX_URL)
        limits.require_range(self.limit, "The page's size", 1, MAX_PAGE_ENTRIES)
        if len(split_path(self.path)) > MAX_DEPTH:
            raise InvalidRequestError(f"A path may have {MAX_DEPTH} parts. Give a shorter one.")


class FilePage(Struct, frozen=True):
    entries: list[FileEntry] = []
    """In order of name, each folder before what it holds."""
    more_after: str | None = None
    """If set, there may be more, even if this page is empty. Send it as `after` in the next call."""
    exists: bool = False
    """Whether the path itself names a file or a folder. If not, it was read as a pattern."""
    note: str = ""
    """Set if these are only the files in the store. It says why the node's are not listed."""


class FileTree(Protocol):
    def entry(self, parts: Parts) -> FileEntry | None: ...

    def names(self, folder: Parts) -> Iterable[str]: ...


class KnownFiles:
    """The tree that a list of files implies."""

    def __init__(self, files: Iterable[FileEntry]) -> None:
        self._entries: dict[Parts, FileEntry] = {(): FileEntry("", FileKind.FOLDER)}
        self._names: dict[Parts, set[str]] = {}
        for file in files:
            parts = split_path(file.path)
            for depth, name in enumerate(parts):
                folder = parts[:depth]
                self._names.setdefault(folder, set()).add(name)
                if folder not in self._entries:
                    self._entries[folder] = FileEntry("/".join(folder), FileKind.FOLDER)
            self._entries[parts] = file

    def entry(self, parts: Parts) -> FileEntry | None:
        return self._entries.get(parts)

    def names(self, folder: Parts) -> Iterable[str]:
        return self._names.get(folder, ())


def split_path(path: str) -> Parts:
    parts = tuple(name for name in path.split("/") if name not in ("", "."))
    if path.startswith("/") or ".." in parts or "\0" in path:
        raise InvalidRequestError(f'"{path}" is not inside the container\'s working directory. Give a relative path.')
    return parts


def is_pattern(path: str) -> bool:
    return any(character in path for character in "*?[")


def selects(pattern: Parts, parts: Parts) -> bool:
    """Whether the pattern matches the path, or a folder above it."""
    positions = _expand(pattern, [0])
    for name in parts:
        positions = _step(pattern, positions, name, recursive=True)
    return len(pattern) in positions


def list_page(tree: FileTree, selection: FileSelection) -> FilePage:
    """A page also ends once it has looked at `MAX_PAGE_ENTRIES` entries, so a pattern that matches few is quick too."""
    parts, after = split_path(selection.path), split_path(selection.after)
    named = tree.entry(parts)
    if named and named.kind is not FileKind.FOLDER:
        return FilePage([] if after else [named], exists=True)
    start, pattern = (parts, ("*",)) if named else ((), parts)
    entries: list[FileEntry] = []
    characters = 0
    walk = _Walk(tree, pattern, selection.recursive, after)
    for count, (entry, matches) in enumerate(walk.beneath(start, _expand(pattern, [0])), 1):
        if matches:
            entries.append(entry)
            characters += len(entry.path)
        if len(entries) >= selection.limit or count >= MAX_PAGE_ENTRIES or characters >= _PAGE_PATH_CHARACTERS:
            return FilePage(entries, entry.path, exists=bool(named))
    return FilePage(entries, exists=bool(named))


class _Walk:
    """Visits only the folders that can hold a match."""

    def __init__(self, tree: FileTree, pattern: Parts, recursive: bool, after: Parts) -> None:
        self._tree, self._pattern, self._recursive, self._after = tree, pattern, recursive, after

    def beneath(self, folder: Parts, positions: set[int]) -> Iterator[tuple[FileEntry, bool]]:
        """Each entry that is looked at, and whether it matches."""
        if len(folder) >= MAX_DEPTH:
            raise InvalidRequestError(f'"{folder[0]}" has folders nested over {MAX_DEPTH} deep, which are not listed.')
        end = len(self._pattern)
        for name in self._names(folder, positions):
            parts = (*folder, name)
            if entry := self._tree.entry(parts):
                reached = _step(self._pattern, positions, name, self._recursive)
                if parts > self._after:
                    yield entry, end in reached
                if entry.kind is FileKind.FOLDER and (reached if self._recursive else reached - {end}):
                    yield from self.beneath(parts, reached)

    def _names(self, folder: Parts, positions: set[int]) -> Sequence[str]:
        wanted = {self._pattern[each] if each < len(self._pattern) else "*" for each in positions}
        names = sorted(self._tree.names(folder) if any(map(is_pattern, wanted)) else wanted)
        if len(self._after) > len(folder) and self._after[: len(folder)] == folder:
            return names[bisect_left(names, self._after[len(folder)]) :]
        return names


def _step(pattern: Parts, positions: set[int], name: str, recursive: bool) -> set[int]:
    """The positions after one more name of a path. A position counts the parts of the pattern that have matched."""
    reached = []
    for position in positions:
        if position == len(pattern):
            reached += [position] if recursive else []
        elif pattern[position] == _ANY_FOLDERS:
            reached.append(position)
        elif name == pattern[position] or fnmatchcase(name, pattern[position]):
            reached.append(position + 1)
    return _expand(pattern, reached)


def _expand(pattern: Parts, positions: Iterable[int]) -> set[int]:
    """Add the positions at which a `**` has matched no folder."""
    found = set(positions)
    for position, part in enumerate(pattern):
        if position in found and part == _ANY_FOLDERS:
            found.add(position + 1)
    return found
