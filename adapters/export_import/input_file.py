"""Reads a file that a user names. It may be plain or gzipped, and any damage is reported with its location."""

import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from clew.adapters.progress import ProgressCallback, no_progress
from clew.core.errors import InvalidRequestError

MAX_LINE = 2**23
"""In characters. The largest event fits, even with all its text escaped."""
_GZIP_MAGIC = b"\x1f\x8b"
_LINES_BETWEEN_REPORTS = 2_000


class FileError(InvalidRequestError):
    """A file cannot be read or written, is damaged, or is not in the format that it should be."""


class InputFile:
    def __init__(self, path: Path, progress: ProgressCallback = no_progress) -> None:
        self.path = path
        self._progress = progress
        self._raw: io.BufferedReader | None = None
        if path.exists() and not path.is_file():
            raise FileError(f"{path} is a folder or a pipe. Name a file.")

    def error(self, location: str, problem: str) -> FileError:
        return FileError(f"{self.path}, {location}: {problem}")

    def digest(self) -> str:
        """The SHA-256 of the uncompressed content."""
        with self.opened() as file:
            return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        try:
            self._raw = raw = self.path.open("rb")
        except OSError as error:
            raise FileError(f"{self.path} cannot be read: {error.strerror}.") from None
        with raw:
            try:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise self.error(f"byte {raw.tell():,}", _bad_gzip(error)) from None

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line's number and its text, including the line ending."""
        with self.opened() as file, io.TextIOWrapper(file, "utf-8-sig", "replace") as text:
            number = 0
            try:
                while line := text.readline(MAX_LINE):
                    number += 1
                    if len(line) == MAX_LINE:
                        raise self.error(f"line {number:,}", f"it is longer than the limit of {MAX_LINE:,} characters.")
                    if number % _LINES_BETWEEN_REPORTS == 0:
                        self.report_progress()
                    yield number, line
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise self.error(f"after line {number:,}", _bad_gzip(error)) from None

    def report_progress(self) -> None:
        if self._raw:
            self._progress(f"Reading {self.path.name}", self._raw.tell(), self.path.stat().st_size)


def _bad_gzip(error: Exception) -> str:
    problem = "is cut short" if isinstance(error, EOFError) else f"is damaged ({error})"
    return f"the compressed data {problem}. Get another copy of the file."
