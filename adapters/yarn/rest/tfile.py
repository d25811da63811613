"""Lays out containers' logs as the TFile into which a NodeManager would have aggregated them.

Nothing is compressed, so the layout follows from the logs' sizes, and any part can be read without building the rest.
A TFile is a block of records, two blocks that describe it, an index of blocks, an index of those three, and a trailer.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from clew.adapters.yarn.container_logs import Log
from clew.core.values.steps import Steps

_MAGIC = bytes.fromhex("d111d36891b5d7b639df414092bae150")
_VERSION = bytes([0, 1, 0, 0])
_MAX_CHUNK = 2**30


class LogRange(NamedTuple):
    log: Log
    start: int
    end: int


Part = bytes | LogRange


class Layout:
    def __init__(self) -> None:
        self.size = 0
        self._parts: list[bytearray | LogRange] = []
        self._offsets: list[int] = []

    def add(self, part: Part) -> None:
        if isinstance(part, bytes) and self._parts and isinstance(last := self._parts[-1], bytearray):
            last += part
        else:
            self._parts.append(bytearray(part) if isinstance(part, bytes) else part)
            self._offsets.append(self.size)
        self.size += len(part) if isinstance(part, bytes) else part.end - part.start

    def parts_from(self, offset: int) -> Iterator[Part]:
        for number in range(bisect_right(self._offsets, offset) - 1, len(self._parts)):
            part, skip = self._parts[number], max(offset - self._offsets[number], 0)
            yield bytes(part[skip:]) if isinstance(part, bytearray) else part._replace(start=part.start + skip)


def lay_out(containers: Mapping[str, Sequence[Log]]) -> Steps[Layout]:
    """There must be at least one container."""
    layout, head, keys = Layout(), _MAGIC + _VERSION, []
    layout.add(head)
    for container_id, logs in containers.items():
        keys.append(_counted(_java_text(container_id)))
        for part in (keys[-1], *_value(logs)):
            layout.add(part)
        yield
    offset = layout.size
    blocks = {
        b"TFile.meta": _VERSION + _number(len(keys)) + _counted(b""),
        b"TFile.index": _counted(keys[0]) + _counted(keys[-1] + _number(len(keys))),
        b"BCFile.index": _counted(b"none") + _number(1) + _region(len(head), offset - len(head)),
    }
    index = _number(len(blocks))
    for name, block in blocks.items():
        index += _counted(b"data:" + name) + _counted(b"none") + _region(offset, len(block))
        offset += len(block)
    layout.add(b"".join(blocks.values()) + index + offset.to_bytes(8) + _VERSION + _MAGIC)
    return layout


def _value(logs: Sequence[Log]) -> Iterator[Part]:
    """A value is a series of chunks. Each starts with its size, which is negated in all but the last."""
    for log in logs:
        heading = _java_text(log.name) + _java_text(str(log.size))
        yield _number(-len(heading)) + heading
        for start in range(0, log.size, _MAX_CHUNK):
            end = min(start + _MAX_CHUNK, log.size)
            yield from (_number(start - end), LogRange(log, start, end))
    yield _number(0)


def _region(offset: int, size: int) -> bytes:
    return _number(offset) + _number(size) * 2


def _number(value: int) -> bytes:
    """The longest form of a TFile's variable-length integer, which holds any value."""
    return b"\x87" + value.to_bytes(8, signed=True)


def _counted(data: bytes) -> bytes:
    return _number(len(data)) + data


def _java_text(text: str) -> bytes:
    """As `writeUTF` encodes it. That is UTF-8, apart from the characters that are replaced here."""
    data = re.sub("[^\x01-\uffff]", "?", text).encode()
    return len(data).to_bytes(2) + data
