"""Divide the input among the workers, cutting only at the starts of lines."""

import bz2
import codecs
import gzip
import lzma
import os
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any

from msgspec import Struct

from clew import InvalidRequestError

BLOCK_BYTES = 128 * 2**20
MAX_WORKERS = 1_000

_COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NEVER_CUT = {*_COMPRESSED, ".parquet", ".npy", ".npz"}


class Split(Struct, frozen=True):
    """Whole lines of a file: `length` bytes from `offset`. A compressed file is always whole."""

    path: str
    offset: int
    length: int

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, each with its number counted from the start of the split."""
        end = float("inf") if _suffix(self.path) in _COMPRESSED else self.offset + self.length
        for number, (offset, data) in enumerate(_lines(self.path, self.offset), 1):
            if offset >= end:
                return
            if _is_text(data):
                try:
                    line = data.decode().removeprefix("\ufeff").rstrip("\r\n")
                except UnicodeDecodeError:
                    raise InvalidRequestError(f"{self.place(number)} is not UTF-8. Save the file as UTF-8.") from None
                yield number, line

    def place(self, number: int) -> str:
        return f"{self.path}, line {number:,}" + (f" after byte {self.offset:,}" if self.offset else "")


Share = tuple[Split, ...]
"""One worker's part of the input."""


def divide(
    paths: Iterable[str | os.PathLike[str]], workers: int | None = None, block: int = BLOCK_BYTES
) -> list[Share]:
    """Divide the input into `workers` shares of about equal size, none of them empty.

    Without `workers`, there is one share for each file, or for each block of a large file. Reading the shares in order
    gives the lines in order.
    """
    files = [file for path in paths for file in _files(os.fspath(path))]
    if workers == len(files):
        return [(file,) for file in files]
    if workers:
        return _ConcatenatedFiles(files).cut(workers)
    # A file that is only a little over a block is not worth a second worker.
    return [
        share
        for file in files
        for share in _ConcatenatedFiles([file]).cut_near(range(block, file.length - block // 10, block))
    ]


class _ConcatenatedFiles:
    """Files treated as one sequence of bytes. A position counts from the start of the first."""

    def __init__(self, files: list[Split]) -> None:
        self._files = files
        self._starts = [0, *accumulate(file.length for file in files)]

    def cut_near(self, positions: Iterable[int]) -> list[Share]:
        return self._shares(self._edges(positions))

    def cut(self, count: int) -> list[Share]:
        edges = self._edges(self._starts[-1] * number // count for number in range(1, count))
        # Long lines and uncuttable files can put two cuts in one place. Split the largest shares to make up the count.
        uncut = set(pairwise(edges))
        while len(edges) <= count:
            if not uncut:
                raise InvalidRequestError(
                    f"The input has too few lines for {count:,} workers. Use {len(edges) - 1:,} at most. "
                    "(A compressed or binary file counts as one line.)"
                )
            start, end = max(uncut, key=lambda share: (share[1] - share[0], share))
            uncut.remove((start, end))
            tries = (self._line_start(position) for position in ((start + end + 1) // 2, start + 1))
            if edge := next((each for each in tries if each < end), None):
                edges.append(edge)
                uncut |= {(start, edge), (edge, end)}
        return self._shares(edges)

    def _edges(self, positions: Iterable[int]) -> list[int]:
        return sorted({0, self._starts[-1], *(self._line_start(position) for position in positions)})

    def _line_start(self, position: int) -> int:
        """The next start of a file, or of a line that is neither blank nor its file's first."""
        index = bisect_right(self._starts, position) - 1
        if position == (start := self._starts[index]):
            return position
        path, offset = self._files[index].path, None
        if _suffix(path) not in _NEVER_CUT:
            after = islice(_lines(path, max(position - start - 1, _first_text(_lines(path)) or 0)), 1, None)
            offset = _first_text(after)
        return start + offset if offset else self._starts[index + 1]

    def _shares(self, edges: list[int]) -> list[Share]:
        return [
            tuple(
                Split(file.path, max(start, first) - first, min(end, last) - max(start, first))
                for file, (first, last) in zip(self._files, pairwise(self._starts), strict=True)
                if first < end and start < last
            )
            for start, end in pairwise(sorted(edges))
        ]


def _files(given: str) -> list[Split]:
    """A file, or those beneath a folder in name order. As in Hadoop, names that start with . or _ are left out."""
    path = Path(given).expanduser()
    if not given or not path.exists():
        raise InvalidRequestError(f'The input "{given}" does not exist. Name a file, or a folder of files.')
    if files := [Split(name, 0, os.path.getsize(name)) for name in _walk(os.path.abspath(path)) if _has_text(name)]:
        return files
    raise InvalidRequestError(f'The input "{given}" is empty. Name a file that has data, or a folder of such files.')


def _walk(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
        return
    try:
        names = sorted(os.listdir(path))
    except OSError as error:
        raise InvalidRequestError(f"The input {path} is not a file or folder that can be read ({error}).") from None
    for name in names:
        if not name.startswith((".", "_")):
            yield from _walk(os.path.join(path, name))


def _has_text(path: str) -> bool:
    return _first_text(_lines(path)) is not None


def _first_text(lines: Iterable[tuple[int, bytes]]) -> int | None:
    return next((offset for offset, data in lines if _is_text(data)), None)


def _is_text(line: bytes) -> bool:
    return bool(line.removeprefix(codecs.BOM_UTF8).strip())


def _lines(path: str, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    """From `offset` on, each line with the offset at which it starts."""
    try:
        # Text mode finds every kind of line ending, and in Latin-1 a character is a byte.
        with _COMPRESSED.get(_suffix(path), open)(path, "rt", encoding="latin-1", newline="") as file:
            file.seek(offset)
            for line in file:
                yield offset, line.encode("latin-1")
                offset += len(line)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InvalidRequestError(
            f"The input {path} cannot be read: {getattr(error, 'strerror', 0) or error}."
        ) from None


def _suffix(path: str) -> str:
    return Path(path).suffix.lower()
