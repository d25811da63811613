"""Prints results to standard output, and messages to standard error.

Control characters in users' text are escaped, so that they never reach a terminal.
"""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TypeVar

T = TypeVar("T")
Columns = Mapping[str, Callable[[T], object]]

# Control characters, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_CELL_WIDTH = 60
_SUBSTITUTE = "backslashreplace"


def prepare_streams() -> None:
    """Print an escape such as `\\u6f22` for a character that the locale's encoding lacks, where Python would raise."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=_SUBSTITUTE)


def safe(value: object) -> str:
    """The value as one line of text, with control characters escaped."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))


def safe_lines(text: str) -> str:
    return "\n".join(safe(line.expandtabs()) for line in text.split("\n"))


def show_message(message: str) -> None:
    """Print to standard error."""
    print(safe_lines(message), file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    """Print JSON in UTF-8, whatever the locale."""
    import msgspec

    from clew.adapters.serialization import to_json, to_plain

    try:
        data = to_json(value)
    except UnicodeEncodeError:
        # A file's name that is not UTF-8 holds lone surrogates, which JSON can give only as escapes.
        data = json.dumps(msgspec.to_builtins(to_plain(value))).encode()
    sys.stdout.buffer.write(data + b"\n")


def show_csv(rows: Iterable[Iterable[str]]) -> None:
    """Print CSV in UTF-8, whatever the locale, since a program will read it and no character may be lost."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    sys.stdout.buffer.write(text.getvalue().encode())


def show_list(records: Sequence[T], columns: Columns[T], *, as_json: bool, empty: str) -> None:
    """Print a table or JSON. `empty` is the message for an empty table, and should say what to do next."""
    if as_json:
        show_json(records)
    elif records:
        show_table(list(columns), ([cell(record) for cell in columns.values()] for record in records))
    else:
        show_message(empty)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[heading.upper() for heading in headings], *([_cell(value) for value in row] for row in rows)]
    widths = [max(_width(line[column]) for line in lines) for column in range(len(headings))]
    for line in lines:
        print("  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True)).rstrip())


def show_record(record: object, fields: Mapping[str, object], *, as_json: bool) -> None:
    """Print the fields, leaving out empty ones, or the whole record as JSON."""
    if as_json:
        show_json(record)
        return
    width = max(map(len, fields)) + 2
    for name, value in fields.items():
        if value not in (None, ""):
            print(f"{name:{width}}" + safe_lines(str(value)).replace("\n", "\n" + " " * width))


def local_time(milliseconds: int | None) -> str:
    return datetime.fromtimestamp(milliseconds / 1000).strftime("%Y-%m-%d %H:%M:%S") if milliseconds else ""


def _cell(value: object) -> str:
    text = "-" if value in (None, "") else safe(value)
    if not text.isascii():
        # Substitute now, so that the columns line up.
        encoding = sys.stdout.encoding or "utf-8"
        text = text.encode(encoding, _SUBSTITUTE).decode(encoding)
    return text if len(text) <= _MAX_CELL_WIDTH else f"{text[: _MAX_CELL_WIDTH - 3]}..."


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
