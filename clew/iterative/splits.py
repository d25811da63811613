"""Divides the input among the workers, at the starts of lines."""

import bz2
import codecs
import gzip
import lzma
import os
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from itertools import accumulate, pairwise
from pathlib import Path

from msgspec import Struct

from clew import InvalidRequestError

BLOCK_BYTES = 128 * 2**20
MAX_WORKERS = 1_000

_COMPRESSED: dict[str, Callable[[str], BufferedIOBase]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NEVER_CUT = {*_COMPRESSED, ".parquet", ".npy", ".npz"}


class Split(Struct, frozen=True):
    """Whole lines of a file: `length` bytes from `offset`. A compressed file is always whole."""

    path: str
    offset: int
    length: int

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Those that are not blank, numbered from the split's start."""
        with _opened(self.path) as file:
            file.seek(self.offset)
            left, number = float("inf") if _suffix(self.path) in _COMPRESSED else self.length, 0
            for chunk in file:
                for data in chunk.splitlines():
                    number += 1
                    try:
                        line = data.decode().removeprefix("\ufeff")
                    except UnicodeDecodeError:
                        raise InvalidRequestError(f"{self.place(number)} is not UTF-8. Save it as that.") from None
                    if line.strip():
                        yield number, line
                if (left := left - len(chunk)) <= 0:
                    return

    def place(self, number: int) -> str:
        return f"{self.path}, line {number:,}" + (f" after byte {self.offset:,}" if self.offset else "")


Share = tuple[Split, ...]
"""One worker's part of the input."""


def divide(
    paths: Iterable[str | os.PathLike[str]], workers: int | None = None, block: int = BLOCK_BYTES
) -> list[Share]:
    """A share for each file, or block of a large one, or else `workers` shares of about one size. None is empty.

    Read in order, the shares give the lines in order.
    """
    files = [file for path in paths for file in _files(os.fspath(path))]
    if workers == len(files):
        return [(file,) for file in files]
    if workers:
        return _Span(files).cut(workers)
    # A file that is only a little over a block is not worth a second worker.
    return [share for file in files for share in _Span([file]).cut_near(range(block, file.length - block // 10, block))]


class _Span:
    """Files laid end to end. A position counts bytes from the start of the first."""

    def __init__(self, files: list[Split]) -> None:
        self._files = files
        self._starts = [0, *accumulate(file.length for file in files)]

    def cut_near(self, positions: Iterable[int]) -> list[Share]:
        return self._shares(self._edges(positions))

    def cut(self, count: int) -> list[Share]:
        edges = self._edges(self._starts[-1] * number // count for number in range(1, count))
        # Long lines and whole files can make two positions fall on one edge. Make up for them in the largest shares.
        uncut = set(pairwise(edges))
        while len(edges) <= count:
            if not uncut:
                raise InvalidRequestError(
                    f"The input has too few lines for {count:,} workers, as a compressed or binary file is never cut. "
                    f"Use {len(edges) - 1:,} at most."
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
            with _opened(path) as file:
                file.seek(max(position - start - 1, _next_text(file) or 0))
                file.readline()
                offset = _next_text(file)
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
    if files := [Split(name, 0, os.path.getsize(name)) for name in _beneath(os.path.abspath(path)) if _has_text(name)]:
        return files
    raise InvalidRequestError(f'The input "{given}" is empty. Name a file that has data, or a folder of such files.')


def _beneath(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
        return
    try:
        names = sorted(os.listdir(path))
    except OSError as error:
        raise InvalidRequestError(f"The input {path} is not a file or folder that can be read ({error}).") from None
    for name in names:
        if not name.startswith((".", "_")):
            yield from _beneath(os.path.join(path, name))


def _has_text(path: str) -> bool:
    with _opened(path) as file:
        return _next_text(file) is not None


def _next_text(file: BufferedIOBase) -> int | None:
    """Where the next line that is not blank starts."""
    while line := file.readline():
        if line.removeprefix(codecs.BOM_UTF8).strip():
            return file.tell() - len(line)
    return None


@contextmanager
def _opened(path: str) -> Iterator[BufferedIOBase]:
    try:
        with _COMPRESSED[_suffix(path)](path) if _suffix(path) in _COMPRESSED else open(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InvalidRequestError(
            f"The input {path} cannot be read: {getattr(error, 'strerror', 0) or error}."
        ) from None


def _suffix(path: str) -> str:
    return Path(path).suffix.lower()
